#include "test.hpp"

namespace gvi::test {
namespace {

/// y ~ N(μ, 0.49) with μ ~ N(0.5, 4), as a one-weight layer.
struct MeanProblem {
  explicit MeanProblem(std::int64_t rows, const std::string& divergence = "kl", double weight = 1)
      : data{.x = torch::ones({rows, 1}, f64), .y = 1.5 + 0.7 * randn({rows})},
        exact(data.y, {.prior_mean = 0.5,
                       .prior_precision = 0.25,
                       .noise_variance = 0.49,
                       .loss_weight = weight}),
        layer(torch::nn::LinearOptions(1, 1).bias(false),
              BlockOptions{.prior = GaussianPrior(2, 0.5), .initial_scale = 0.1}) {
    layer->to(f64);
    objective =
        Objective(layer, NllLoss(GaussianLikelihood(NoiseOptions{.scale = 0.7, .learn = false})),
                  make_divergence(divergence), {.rows = rows, .loss_weight = weight});
  }

  Tensor summed_objective(double mean, double variance) {
    layer->block->family()->assign({.mean = values({mean}).view({1, 1}),
                                    .log_scale = values({variance}).log().view({1, 1}) / 2});
    return objective(forward(layer, data.x), data.y).total * data.y.size(0);
  }
  void train() const {
    for (const double rate : {0.2, 0.05}) {
      fit(layer, objective, data,
          {.epochs = 400, .batch_size = data.y.size(0), .learning_rate = rate});
    }
  }

  Data data;
  oracle::GaussianMean exact;
  BayesLinear layer;
  Objective objective = nullptr;
};

}  // namespace

TEST_CASE("Autograd's value and gradient are the oracle's at random points", "[oracle]") {
  MeanProblem problem(30, "kl", GENERATE(1.0, 0.3));
  for (int trial = 0; trial < 20; ++trial) {
    const double mean = 2 * number(randn({}));
    const double variance = std::exp(number(randn({})) - 1);
    const Tensor value = problem.summed_objective(mean, variance);
    const Tensor gradient = flat_gradient(value, problem.objective->parameters());
    const auto [d_mean, d_variance] = problem.exact.gradient(mean, variance);
    CHECK_THAT(number(value), WithinAbs(problem.exact.objective(mean, variance), 1e-10));
    CHECK_THAT(number(gradient[0]), WithinAbs(d_mean, 1e-10));
    CHECK_THAT(number(gradient[1]) / variance, WithinAbs(d_variance, 1e-10));
  }
}

TEST_CASE("At the optimum the objective is minus the log evidence", "[oracle]") {
  MeanProblem problem(12);
  const Tensor covariance = 0.49 * torch::eye(12, f64) + 4;
  const Tensor r = problem.data.y - 0.5;
  const double evidence =
      -0.5 * number(r.dot(covariance.inverse().mv(r)) + (2 * M_PI * covariance).logdet());
  CHECK_THAT(problem.exact.log_evidence(), WithinAbs(evidence, 1e-10));
  CHECK_THAT(number(problem.summed_objective(problem.exact.mean(), problem.exact.variance())),
             WithinAbs(-evidence, 1e-10));
}

TEST_CASE("Adam recovers the exact mean and variance", "[oracle]") {
  const MeanProblem problem(25);
  problem.train();
  CHECK_THAT(number(problem.layer->weight_mean()), WithinRel(problem.exact.mean(), 1e-6));
  CHECK_THAT(number(problem.layer->weight_variance()), WithinRel(problem.exact.variance(), 1e-5));
}

TEST_CASE("With many rows the divergence changes the spread and leaves the location", "[oracle]") {
  const auto [name, variance_ratio] = GENERATE(
      std::pair("renyi:0.5", 2.0), std::pair("renyi:2", 0.5), std::pair("gamma:1.5", 1 / 1.5));
  const MeanProblem problem(2000, name);
  problem.train();
  CHECK_THAT(number(problem.layer->weight_mean()),
             WithinAbs(problem.exact.mean(), 0.02 * problem.exact.standard_error()));
  CHECK_THAT(number(problem.layer->weight_variance()) / problem.exact.variance(),
             WithinRel(variance_ratio, 0.01));
}

TEST_CASE("The oracle's summaries follow their formulas", "[oracle]") {
  const Tensor y = values({1, 2, 6});
  const oracle::GaussianMean flat(y, {.prior_precision = 0});
  CHECK_THAT(flat.noise_variance(), WithinRel(14.0 / 3, 1e-14));
  CHECK(flat.map() == 3);
  CHECK_THAT(flat.standard_error(), WithinRel(std::sqrt(14.0) / 3, 1e-14));
  CHECK_THAT(flat.credible_interval().second,
             WithinRel(3 + 1.959963985 * flat.standard_error(), 1e-9));
  CHECK_THROWS_WITH(flat.log_evidence(), ContainsSubstring("prior_precision"));

  const oracle::GaussianMean one(values({4}),
                                 {.prior_mean = 1, .prior_precision = 3, .noise_variance = 1});
  CHECK(one.precision() == 4);
  CHECK(one.shrinkage() == 0.75);
  CHECK(one.mean() == 1.75);
  CHECK_THROWS_WITH(oracle::GaussianMean(values({4})), ContainsSubstring("plug-in variance is 0"));
}

TEST_CASE("Gaussian families recover conjugate regression on inputs that are not centred",
          "[oracle]") {
  const Tensor x = randn({40, 2}) + values({2, -1});
  const Data data{.x = x, .y = x.mv(values({1, -2})) + 0.5 + randn({40})};
  const oracle::LinearRegression exact(torch::cat({x, torch::ones({40, 1}, f64)}, 1), data.y);
  const std::string family = GENERATE("full", "low-rank:3", "mean-field");
  torch::nn::Sequential net =
      bayesian_network({2, 1}, {.family = make_family(family), .initial_scale = 0.3});
  net->to(f64);
  const Objective objective(net, NllLoss(GaussianLikelihood(NoiseOptions{.learn = false})),
                            KlDivergence(), {.rows = 40});
  const FitSummary summary =
      fit(net, objective, data, {.epochs = 1200, .batch_size = 40, .learning_rate = 0.1});
  const Gaussian q = objective->blocks()[0].tensor->family()->gaussian().value_or(Gaussian{});
  CHECK(gap(q.mean[0], exact.mean()) < 1e-4);
  if (family == "mean-field") {
    CHECK(gap(q.variance()[0], exact.mean_field_variance()) < 1e-6);
  } else {
    CHECK(gap(q.covariance()[0], exact.covariance()) < 1e-4);
    CHECK_THAT(40 * summary.history.back().total(), WithinAbs(-exact.log_evidence(), 1e-4));
  }
}

}  // namespace gvi::test
