#include "test.hpp"

namespace gvi::test {
namespace {

/// Poisson counts, and their rates.
std::pair<Data, Tensor> counts_near(double level, std::int64_t rows) {
  const Tensor x = randn({rows, 2});
  const Tensor rate = level * (0.5 * x.select(1, 0)).exp();
  return {{x, torch::poisson(rate)}, rate};
}

}  // namespace

TEST_CASE("A quantile loss gives that quantile, in any units", "[defaults]") {
  const auto [level, unit] = GENERATE(std::pair(0.9, 1.0), std::pair(0.2, 1e4));
  const Data data = toy(600);
  const Data test = toy(2000);
  const Model model = Model::fit({data.x, unit * data.y}, {.hidden = {10},
                                                           .loss = c10::str("quantile:", level),
                                                           .epochs = 150,
                                                           .batch_size = 100,
                                                           .learning_rate = 0.03});
  const Tensor below = unit * test.y < model.predict(test.x).mean().squeeze(1);
  CHECK_THAT(number(below.to(f64).mean()), WithinAbs(level, 0.06));
}

TEST_CASE("Counts of any size are fitted, under robust losses too", "[defaults]") {
  const double level = GENERATE(2.0, 150.0, 1e6);
  const std::string loss = GENERATE("nll", "gamma:1.25");
  const Data data = counts_near(level, 300).first;
  if (loss != "nll") data.y.slice(0, 0, 15).mul_(20).add_(50);
  const Model model = Model::fit(data, {.model = "linear",
                                        .likelihood = "poisson",
                                        .loss = loss,
                                        .epochs = 300,
                                        .batch_size = 150,
                                        .learning_rate = 0.03});
  const auto [test, rate] = counts_near(level, 200);
  const Predictive p = model.predict(test.x);
  INFO(level << " " << loss);
  CHECK(number(((p.mean().squeeze(1) - rate).square() / rate).mean()) < 0.2);
  CHECK_THAT(regression_metrics(p, test.y).coverage, WithinAbs(0.96, 0.045));
}

TEST_CASE("An update remembers what earlier rows said of the noise", "[update]") {
  const auto line = [](std::int64_t rows) {
    const Tensor x = randn({rows, 1});
    return Data{x, 2 * x.squeeze(1) + randn({rows})};
  };
  const Data all = line(139);
  const Data test = line(3000);
  const auto part = [&](std::int64_t from, std::int64_t to) {
    return Data{all.x.slice(0, from, to), all.y.slice(0, from, to)};
  };
  const Settings settings{.model = "linear", .epochs = 100, .learning_rate = 0.03};
  Model model = Model::fit(part(0, 100), settings);
  for (std::int64_t update = 0, from = 100; update < 20; from += 1 + update++ % 3)
    model = Model::fit(part(from, from + 1 + update % 3), settings, {.prior_from = &model});
  const auto coverage = [&](const Model& m) {
    return regression_metrics(m.predict(test.x), test.y).coverage;
  };
  CHECK_THAT(coverage(model), WithinAbs(coverage(Model::fit(all, settings)), 0.02));
}

TEST_CASE("An update on tensors may lack the top class", "[update]") {
  const Tensor x = randn({90, 2});
  const Tensor y = torch::bucketize(x.select(1, 0).contiguous(), values({-0.5, 0.5}));
  const Settings settings{.hidden = {8}, .likelihood = "categorical", .epochs = 100};
  const Model first = Model::fit({x, y}, settings);
  const Tensor lower = (y < 2).nonzero().squeeze(1).slice(0, 0, 10);
  const Model second =
      Model::fit({x.index({lower}), y.index({lower})}, settings, {.prior_from = &first});
  CHECK(classification_metrics(second.predict(x), y).accuracy > 0.75);
}

}  // namespace gvi::test
