#include "contaminate.hpp"
#include "test.hpp"

namespace gvi::test {

TEST_CASE("Tuning on dirty rows finds a robust, calibrated fit and the outliers", "[tune]") {
  const Data clean = toy(1500);  // enough to calibrate to within 0.6%
  const Data test = toy(2000);
  const auto [y, planted] = experiments::contaminate(clean.y, 0.1, 1);
  Heard heard;
  const Tuned tuned = tune({clean.x, y}, {.settings = {.hidden = {16}, .epochs = 60}},
                           {.workers = 2, .on_message = heard.listener()});
  CHECK(tuned.ranking.size() == 17);
  CHECK_THAT(heard.text("tails-errors"), ContainsSubstring("--tails real"));
  CHECK(tuned.model.settings().loss != "nll");
  const RegressionMetrics metrics = regression_metrics(tuned.model.predict(test.x), test.y);
  CHECK(metrics.rmse < 0.15);
  CHECK_THAT(metrics.coverage, WithinAbs(0.95, 0.03));
  double found = 0;
  for (const DiscountedRow& row : tuned.model.discounted_rows())
    found += number(planted[row.line - 1]);
  CHECK(found > 0.9 * number(planted.sum()));
  CHECK(found > 0.9 * static_cast<double>(tuned.model.discounted_rows().size()));
  CHECK(Model::fit({clean.x, y}, tuned.model.settings())
            .predict(test.x)
            .variance()
            .equal(tuned.model.predict(test.x).variance()));
}

TEST_CASE("Tuning holds what is fixed, for classes and deep GPs too", "[tune]") {
  const Data data = toy(60);
  const Settings settings{.model = GENERATE("bnn", "dgp"),
                          .inducing = 5,
                          .likelihood = "categorical",
                          .divergence = {"renyi:0.5"},
                          .ensemble = 2,
                          .epochs = 60,
                          .learning_rate = 0.05};
  const Tuned tuned = tune({data.x, data.y > 0},
                           {.settings = settings, .fixed = {"divergence_weight", "features"}});
  CHECK(tuned.ranking.size() == 3);
  for (const Candidate& candidate : tuned.ranking)
    CHECK(candidate.settings.divergence == settings.divergence);
  CHECK(tuned.model.settings().ensemble == 2);
  CHECK(classification_metrics(tuned.model.predict(data.x), data.y > 0).accuracy > 0.8);
}

TEST_CASE("Tuning discards candidates whose noise collapsed", "[tune]") {
  const Data data = toy(300);
  const Tuned tuned =
      tune({data.x, torch::where(randn({300}) < 0.7, 0, 3 + data.y)},
           {.settings = {.hidden = {8}},
            .fixed = {"likelihood", "divergence", "divergence_weight", "ensemble"}});
  CHECK(tuned.ranking.front().failure.empty());
  CHECK_THAT(tuned.ranking.back().failure, ContainsSubstring("collapsed"));
}

TEST_CASE("Tuning models a real tail, says so, and repeats", "[tune]") {
  const auto rows = [](std::int64_t count) {
    const Tensor x = randn({count, 1});
    return Data{.x = x, .y = (0.7 * x.flatten() + 1.5 * randn({count})).exp()};
  };
  const Data data = rows(150);
  const Data test = rows(1000);
  Heard heard;
  const Tuned tuned = tune(data, {}, {.workers = 2, .on_message = heard.listener()});
  CHECK_THAT(heard.text("tails-real"), ContainsSubstring("--tails errors"));
  CHECK(tuned.model.settings().family.starts_with("unrestricted"));
  const RegressionMetrics metrics = regression_metrics(tuned.model.predict(test.x), test.y);
  CHECK(metrics.nll < 2.3);  // the truth's is 1.82
  CHECK(metrics.coverage > 0.93);
  // The model is the mix of its fits, by their members.
  std::vector<Settings> fits = tuned.model.partners();
  fits.push_back(tuned.model.settings());
  Tensor total = torch::zeros({}, f64);
  double members = 0;
  for (const Settings& settings : fits) {
    total = total + settings.ensemble * Model::fit(data, settings).predict(test.x).mean();
    members += static_cast<double>(settings.ensemble);
  }
  CHECK(gap(total / members, tuned.model.predict(test.x).mean()) < 1e-9);
}

TEST_CASE("Tuning counts the copies of a row once", "[tune]") {
  const Data data = toy(40);
  const Tuned tuned =
      tune({.x = data.x.repeat({4, 1}), .y = data.y.repeat({4})},
           {.settings = {.hidden = {4}, .likelihood = "gaussian", .family = "unrestricted:2"}});
  CHECK(tuned.model.settings().loss_weight == 0.25);
}

TEST_CASE("Tuning takes the user's word on a tail", "[tune]") {
  Data data = toy(200);
  data.y.slice(0, 0, 20).add_(6);
  const auto upper = [&](const char* tails) {
    const Model model =
        tune(data,
             {.settings = {.model = "linear", .ensemble = 2, .epochs = 100, .learning_rate = 0.05},
              .fixed = {"divergence", "divergence_weight"},
              .tails = tails})
            .model;
    return number(model.predict(torch::zeros({1, 3})).quantile(0.97));
  };
  CHECK(upper("real") > 3);
  CHECK(upper("errors") < 1.5);
  CHECK_THROWS_WITH(upper("heavy"), ContainsSubstring("errors"));
  CHECK_THROWS_WITH(tune(data, {.fixed = {"loss"}, .tails = "errors"}),
                    ContainsSubstring("robust loss"));
}

TEST_CASE("An ensemble's members differ, and their number of workers does not matter", "[tune]") {
  const Data data = toy(50);
  const Model model = Model::fit(data, {.ensemble = 3, .epochs = 5});
  CHECK(gap(model.network(0)->parameters()[0], model.network(1)->parameters()[0]) > 0.01);
  CHECK(Model::fit(data, model.settings(), {.workers = 3})
            .predict(data.x)
            .mean()
            .equal(model.predict(data.x).mean()));
}

}  // namespace gvi::test
