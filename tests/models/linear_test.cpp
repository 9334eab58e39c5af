// The deterministic algorithm, against least squares, refits and quadrature.

#include <nlohmann/json.hpp>

#include "test.hpp"

namespace gvi::test {
namespace {

/// A figure of each coefficient, after a trip through the model's file.
Tensor figures(const Model& model, const std::string& key) {
  const Folder folder;
  model.save(folder / "m");
  const auto facts = nlohmann::json::parse(Model::load(folder / "m").describe());
  std::vector<double> found;
  for (const auto& entry : facts.at("posterior")) found.push_back(entry.at(key));
  return values(found);
}

Tensor with_intercept(const Tensor& x) { return torch::constant_pad_nd(x, {0, 1}, 1); }

Tensor least_squares(const Tensor& x, const Tensor& y, const Tensor& weights) {
  const Tensor weighted = with_intercept(x).t() * weights;
  return torch::linalg_solve(weighted.mm(with_intercept(x)), weighted.mv(y));
}

/// The jackknife's sds, from a refit without each group.
Tensor refitted_sds(const Tensor& x, const Tensor& y, const Tensor& weights, const Tensor& groups) {
  std::vector<Tensor> moves;
  for (int group = 0; group <= number(groups.max()); ++group)
    moves.push_back(least_squares(x, y, weights * (groups != group)) -
                    least_squares(x, y, weights));
  return torch::stack(moves).norm(2, 0);
}

/// Maximum likelihood for classes against the first: the coefficients by class, and their sds.
std::pair<Tensor, Tensor> multinomial(const Tensor& x, const Tensor& y, std::int64_t classes) {
  const Tensor design = with_intercept(x);
  const Tensor seen = torch::one_hot(y.to(torch::kLong), classes).slice(1, 1);
  Tensor best = x.new_zeros({classes - 1, design.size(1)});
  Tensor covariance;
  for (int step = 0; step < 10; ++step) {
    const Tensor p = torch::constant_pad_nd(design.mm(best.t()), {1, 0}).softmax(1).slice(1, 1);
    const Tensor curvature = p.diag_embed() - p.unsqueeze(1) * p.unsqueeze(2);
    covariance = torch::einsum("nkl,ni,nj->kilj", {curvature, design, design})
                     .reshape({best.numel(), -1})
                     .inverse();
    best += covariance.mv((seen - p).t().mm(design).flatten()).view_as(best);
  }
  return {best.flatten(), covariance.diag().sqrt()};
}

double worst_ratio(const Tensor& a, const Tensor& b) { return number((a / b - 1).abs().max()); }

}  // namespace

TEST_CASE("A linear model is least squares, with the jackknife's intervals", "[linear]") {
  const Tensor a = randn({23});
  const Tensor x = torch::stack({2000 + a, a + 0.01 * randn({23})}, 1);
  const Tensor y = x.mv(values({-500, 600})) + a * randn({23});
  const Tensor ones = torch::ones_like(y);
  Heard heard;
  const Model model = Model::fit({x, y}, {.model = "linear"}, heard.run());
  CHECK(heard.warnings().empty());

  const Tensor best = least_squares(x - x.mean(0), y, ones).slice(0, 0, 2);
  const Tensor sds = refitted_sds(x - x.mean(0), y, ones, torch::arange(23)).slice(0, 0, 2);
  const auto slopes = [&](const char* key) { return figures(model, key).slice(0, 0, 2); };
  CHECK(worst_ratio(slopes("mean"), best) < 1e-6);
  CHECK(worst_ratio(slopes("sd"), sds) < 1e-4);
  CHECK(worst_ratio(slopes("upper") - best, 2.085963 * sds) < 1e-4);  // Student's t, 20 degrees
  const Tensor centred = x - x.mean(0);
  const Tensor variance = (y - y.mean() - centred.mv(best)).square().sum() / 20;
  CHECK(worst_ratio(slopes("posterior_sd"),
                    (variance * centred.t().mm(centred).inverse().diag()).sqrt()) < 1e-3);

  const Tensor draws = model.coefficient_draws(40'000);
  const Tensor below = (draws < figures(model, "lower")).to(f64).mean(0);
  CHECK(gap(below, torch::full({3}, 0.025)) < 0.003);
  CHECK(number(torch::corrcoef(draws.t())[0][1]) < -0.99);
}

TEST_CASE("The jackknife leaves out a weighted row, a copy of one, or a group", "[linear]") {
  const Tensor x = randn({40, 2});
  const Tensor y = x.sum(1) + randn({40});
  const auto fitted = [&](const Tensor& extra, const EncodingOptions& columns) {
    return figures(Model::fit(table_of(torch::cat({x, extra.unsqueeze(1)}, 1), y), columns,
                              {.model = "linear"}),
                   "sd");
  };
  const Tensor weights = 100 * randn({40}).exp();
  CHECK(worst_ratio(fitted(weights, {.weight = "c"}),
                    refitted_sds(x, y, weights, torch::arange(40))) < 1e-3);

  const Tensor counts = 1 + torch::arange(40) % 3;
  const Tensor copies = torch::repeat_interleave(counts);
  CHECK(worst_ratio(fitted(counts.to(f64), {.weight = "c"}),
                    refitted_sds(x.index({copies}), y.index({copies}),
                                 torch::ones_like(copies, f64), torch::arange(copies.size(0)))) <
        1e-3);

  const Tensor groups = torch::arange(40, f64).sqrt().floor();
  CHECK(worst_ratio(fitted(groups, {.group = "c"}),
                    std::sqrt(6.0 / 7) * refitted_sds(x, y, torch::ones_like(y), groups)) < 1e-3);
}

TEST_CASE("An update keeps its groups, even with the noise set", "[linear]") {
  const Tensor x = torch::stack({randn({60}), torch::arange(60, f64) % 10}, 1);
  const Table table = table_of(x, x.select(1, 0) + randn({60}));
  const Settings settings{.model = "linear", .noise = 1};
  const Model earlier = Model::fit(table, {.group = "b"}, settings);
  Heard heard;
  Model::fit(table, {}, settings, heard.run(&earlier));
  CHECK_THAT(heard.text("intervals"), ContainsSubstring("over 10 groups"));
}

TEST_CASE("A level of one row keeps the posterior's spread", "[linear]") {
  const Tensor x = torch::stack({randn({30}), (torch::arange(30) == 0).to(f64)}, 1);
  const Model model = Model::fit({x, x.sum(1) + randn({30})}, {.model = "linear"});
  CHECK(worst_ratio(figures(model, "sd")[1], figures(model, "posterior_sd")[1]) < 0.1);
}

TEST_CASE("A classifier's coefficients are those of maximum likelihood", "[linear]") {
  const std::int64_t classes = GENERATE(2, 3);
  const Tensor x = randn({1500, 2});
  const Tensor y = (x.mm(0.5 * randn({2, classes})) + randn({1500, classes})).argmax(1).to(f64);
  Heard heard;
  const Model model =
      Model::fit({x, y}, {.model = "linear", .likelihood = "categorical"}, heard.run());
  CHECK(heard.warnings().empty());
  const auto [best, sds] = multinomial(x, y, classes);
  CHECK(number(((figures(model, "mean") - best) / sds).abs().max()) < 0.1);
  CHECK(worst_ratio(figures(model, "posterior_sd"), sds) < 0.01);
  CHECK(worst_ratio(figures(model, "sd"), sds) < 0.12);
  CHECK(worst_ratio(figures(model, "ratio"), figures(model, "mean").exp()) < 1e-12);
}

TEST_CASE("An input that separates the classes, or repeats others, is named", "[linear]") {
  const Tensor x = randn({200, 3});
  Heard heard;
  const Model separated = Model::fit(table_of(x, (x.select(1, 1) > 0).to(f64)), {},
                                     {.model = "linear", .likelihood = "bernoulli"}, heard.run());
  CHECK(heard.warnings() == Names{"separated"});
  CHECK_THAT(heard.text("separated"), ContainsSubstring("by \"b\", so"));
  CHECK(number(figures(separated, "lower")[1]) > 0);

  const Tensor more = torch::cat({x, x.slice(1, 0, 1) - x.slice(1, 2)}, 1);
  const Tensor y = x.sum(1) + randn({200});
  const Model repeated = Model::fit(table_of(more, y), {}, {.model = "linear"}, heard.run());
  CHECK_THAT(heard.text("collinear"), ContainsSubstring(R"(: "a", "c", "d".)"));
  CHECK(gap(repeated.predict(more).mean().flatten(),
            with_intercept(x).mv(least_squares(x, y, torch::ones_like(y)))) < 1e-4);
}

TEST_CASE("With few rows for each coefficient, the prior's scale is learned", "[linear]") {
  const Tensor x = randn({1040, 30});
  const Tensor y = x.mv(0.15 * randn({30})) + randn({1040});
  const auto first = [](const Tensor& t) { return t.slice(0, 0, 40); };
  Heard heard;
  const Model model = Model::fit({first(x), first(y)}, {.model = "linear"}, heard.run());
  CHECK_FALSE(heard.text("prior-learned").empty());
  const Tensor plain =
      with_intercept(x).mv(least_squares(first(x), first(y), torch::ones({40}, f64)));
  CHECK(number((model.predict(x).mean().flatten() - y).std()) < 0.8 * number((plain - y).std()));
}

TEST_CASE("A robust linear fit writes off bad rows, and keeps a real group", "[linear]") {
  const Tensor row = torch::arange(300);
  const Tensor hinge = (randn({300}) - 1.3).relu().pow(3);
  const Tensor x = torch::stack({randn({300}), (row >= 292).to(f64), hinge}, 1);
  const Tensor truth = values({2, 25, 3, 0});
  const Tensor y = with_intercept(x).mv(truth) + randn({300});
  x.select(1, 0).slice(0, 0, 30).add_(GENERATE(10.0, 1e9));
  y.slice(0, 30, 50).add_(20);
  Heard heard;
  const Model model = Model::fit({x, y}, {.model = "linear", .loss = "gamma:1.25"}, heard.run());
  CHECK(heard.warnings().empty());
  const Tensor sound = (row >= 50).to(f64);
  const Tensor clean = least_squares(x * sound.unsqueeze(1), y, sound);
  CHECK(number(((figures(model, "mean") - clean) / figures(model, "sd")).abs().max()) < 1);
  CHECK(gap(figures(model, "mean"), truth) < 1.2);
  CHECK(std::ranges::count_if(model.discounted_rows(), [](auto r) { return r.line <= 50; }) == 50);
  CHECK(model.discounted_rows().size() == 50);
}

TEST_CASE("Newton's steps end where the objective's gradient is 0", "[linear]") {
  const auto [loss, likelihood, divergence] = GENERATE(
      table<std::string, std::string, std::string>({{"gamma:1.25", "gaussian", "kl"},
                                                    {"beta:1.5", "gaussian", "renyi:0.5"},
                                                    {"crps", "gaussian", "renyi:2.5"},
                                                    {"quantile:0.8", "gaussian", "beta:1.5"},
                                                    {"huber", "gaussian", "jeffreys"},
                                                    {"nll", "poisson", "kl"},
                                                    {"nll", "negative-binomial", "wasserstein"}}));
  CAPTURE(loss, likelihood, divergence);
  const Tensor x = randn({80, 2});
  const Tensor y = (x.sum(1) / 2 + 0.7 * randn({80})).exp().floor() +
                   (likelihood == "gaussian" ? randn({80}) : torch::zeros({80}));
  torch::nn::Sequential network(BayesLinear(2, 1, BlockOptions{.family = full_covariance()}));
  network->to(f64);
  const Objective objective(network, make_loss(loss, make_likelihood(likelihood, {})),
                            make_divergence(divergence), {.rows = 80});
  CHECK(run(*make_problem(network, objective, {x, y}), deterministic()).messages.empty());
  const Tensor total =
      objective->forward(forward(network, x, {.estimator = Estimator::moments}), y).total;
  CHECK(number(80 * flat_gradient(total, objective->parameters()).abs().max()) < 0.02);
}

TEST_CASE("The textbook tables have the answers that R gives", "[linear]") {
  const fs::path folder = source("../shared/data/small");
  if (!fs::exists(folder)) SKIP("the textbook tables are not in " << folder);
  using Lines = std::vector<std::int64_t>;
  // A coefficient's place, its value and standard error under lmrob, and the outlying rows.
  const auto [name, place, value, error, rows] =
      GENERATE(table<std::string, int, double, double, Lines>(
          {{"phones", 0, 1.101, 0.043, {15, 16, 17, 18, 19, 20, 21}},
           {"starscyg", 0, 2.25, 0.77, {11, 20, 30, 34}},
           {"wood", 2, -0.564, 0.02, {4, 6, 8, 19}},
           {"hbk", 2, -0.054, 0.032, {1, 2, 3, 4, 5, 6, 7, 8, 9, 10}}}));
  CAPTURE(name);
  const Model model = Model::fit(read_table(folder / (name + ".csv")), {},
                                 {.model = "linear", .loss = "gamma:1.5"});
  CHECK_THAT(number(figures(model, "mean")[place]), WithinAbs(value, 2 * error));
  for (const std::int64_t row : rows)
    CHECK(std::ranges::count(model.discounted_rows(), row + 1, &DiscountedRow::line) == 1);
  CHECK(model.discounted_rows().size() <= rows.size() + 1);
}

TEST_CASE("An update gives what all the rows together give", "[linear]") {
  const Data all = toy(200);
  const auto part = [&](int first) {
    return Data{all.x.slice(0, first, first + 100), all.y.slice(0, first, first + 100)};
  };
  const Settings settings{.model = "linear", .noise = 0.3};
  const Model earlier = Model::fit(part(0), settings);
  const Model updated = Model::fit(part(100), settings, {.prior_from = &earlier});
  for (const char* key : {"mean", "sd"})
    CHECK(gap(figures(updated, key), figures(Model::fit(all, settings), key)) < 1e-6);
}

TEST_CASE("A deterministic fit resumes bit for bit", "[linear]") {
  const Data data = toy(100);
  const Settings settings{.model = "linear", .loss = "gamma:1.25"};
  const Folder folder;
  int steps = 0;
  CHECK_THROWS_AS(
      Model::fit(data, settings,
                 {.on_progress = [&](double) { return ++steps < 2; }, .checkpoint = folder / "c"}),
      Stopped);
  const Model resumed = Model::fit(data, settings, {.checkpoint = folder / "c", .resume = true});
  CHECK(resumed.describe() == Model::fit(data, settings).describe());
}

TEST_CASE("What Newton's steps cannot fit says so", "[linear]") {
  Heard heard;
  const Model model =
      Model::fit(toy(50), {.model = "linear", .likelihood = "laplace", .epochs = 5}, heard.run());
  CHECK_THAT(heard.text("stochastic-route"), ContainsSubstring("likelihood laplace"));
  CHECK_THROWS_WITH(
      Model::fit(toy(50), {.model = "linear", .batch_size = 8, .algorithm = "deterministic"}),
      ContainsSubstring("--batch-size"));
  CHECK_THROWS_WITH(Model::fit(toy(50), {.algorithm = "deterministic"}),
                    ContainsSubstring("--model linear"));
}

}  // namespace gvi::test
