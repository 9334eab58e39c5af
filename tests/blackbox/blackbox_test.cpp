#include "test.hpp"

namespace gvi::test {
namespace {

/// Linear regression with unit noise, on inputs that are not centred.
struct Regression {
  Tensor x = torch::cat({randn({30, 2}) + values({3, -2}), torch::ones({30, 1}, f64)}, 1);
  Data data{.x = x, .y = x.mv(values({1, -1, 0.5})) + randn({30})};
  oracle::LinearRegression exact{data.x, data.y};
  BlackBoxModel model{.start = torch::zeros({3}, f64),
                      .loss = [](const Tensor& theta, const Data& batch) {
                        return 0.5 * (batch.y - theta.mm(batch.x.t())).square();
                      }};

  /// The largest error of the draws' mean and covariance, in units of the exact sds.
  double error(const Tensor& draws) const {
    const Tensor sd = exact.covariance().diagonal().sqrt();
    return std::max(gap(draws.mean(0) / sd, exact.mean() / sd),
                    gap(draws.t().cov() / sd.outer(sd), exact.covariance() / sd.outer(sd)));
  }
};

}  // namespace

TEST_CASE("Black-box GVI recovers conjugate regression, correlations included", "[blackbox]") {
  const Regression r;
  BlackBoxOptions options{.family = full_covariance(),
                          .fit = {.epochs = 1500, .learning_rate = 0.05, .draws = 128}};
  BlackBoxModel model = r.model;
  if (GENERATE(false, true)) {
    model.loss = [&](const Tensor& theta, const Data& batch) {
      return r.model.loss(theta.detach(), batch);
    };
    CHECK_THROWS_WITH(fit(model, KlDivergence(), r.data, options),
                      ContainsSubstring("score_function"));
    options.gradient = Gradient::score_function;
  }
  CHECK(r.error(fit(model, KlDivergence(), r.data, options).posterior->sample(100'000)) < 0.05);
}

TEST_CASE("The sampler recovers conjugate regression, correlations included", "[blackbox]") {
  const Regression r;
  const NutsFit chains = sample_nuts(r.model, r.data, {.chains = 16, .warmup = 300, .draws = 600});
  CHECK(r.error(chains.draws.theta().flatten(0, 1)) < 0.06);
  const Diagnostics diagnostics = diagnose(chains.draws.theta());
  CHECK(number(diagnostics.r_hat.max()) < 1.01);
  CHECK(number(diagnostics.bulk_size.min()) > 2000);
  CHECK(chains.divergent_trajectories == 0);
  const DrawSummary summary = summarise(chains.draws.theta());
  CHECK(gap((summary.upper - r.exact.mean()) / summary.sd, values({1.96})) < 0.12);
}

TEST_CASE("R-hat and the effective sample size match an AR(1) process", "[blackbox]") {
  const Tensor draws = randn({8, 4000, 1});
  for (std::int64_t i = 1; i < 4000; ++i)
    draws.select(1, i).mul_(0.6).add_(draws.select(1, i - 1), 0.8);
  CHECK_THAT(number(diagnose(draws).bulk_size), WithinRel(32'000 * 0.2 / 1.8, 0.12));
  CHECK(number(diagnose(draws).r_hat) < 1.01);
  draws[0] += 2;
  CHECK(number(diagnose(draws).r_hat) > 1.15);
}

TEST_CASE("On a curved posterior the flow reaches a clearly lower objective", "[blackbox]") {
  const BlackBoxModel banana{
      .start = torch::zeros({2}, f64), .loss = [](const Tensor& theta, const Data& /*batch*/) {
        return (0.5 * ((theta.select(1, 1) - theta.select(1, 0).square() + 1) / 0.2).square())
            .unsqueeze(1);
      }};
  const auto objective = [&](const FamilyFactory& family) {
    const RandomTensor q =
        fit(banana, KlDivergence(), {},
            {.family = family, .initial_scale = 0.5, .fit = {.epochs = 1000, .draws = 64}})
            .posterior;
    return number(banana.loss(q->sample(50'000), {}).mean() +
                  Pair(*q->family(), *q->prior(), 50'000).kl());
  };
  CHECK(objective(flow(4)) < objective(full_covariance()) - 0.5);
}

TEST_CASE("The discrepancy baselines aim at the Bayes posterior", "[blackbox]") {
  const Data data{.x = {}, .y = 1 + randn({40})};
  const oracle::GaussianMean exact(data.y, {.noise_variance = 1});
  const BlackBoxModel model{
      .start = torch::zeros({1}, f64),
      .loss = [](const Tensor& theta, const Data& b) { return 0.5 * (b.y - theta).square(); }};
  const BlackBoxOptions options{.initial_scale = 0.5,
                                .fit = {.epochs = 800, .learning_rate = 0.03, .draws = 256}};
  for (const BlackBoxFit& q : {discrepancy_vi::fit_renyi_bound(model, 0.5, data, options),
                               discrepancy_vi::fit_chi_square_bound(model, data, options),
                               discrepancy_vi::fit_black_box_alpha(model, 0.01, data, options)}) {
    const DrawSummary summary = summarise(q.posterior->sample(50'000));
    CHECK_THAT(number(summary.mean), WithinAbs(exact.mean(), 0.1 * exact.standard_error()));
    CHECK_THAT(number(summary.sd), WithinRel(exact.standard_error(), 0.05));
  }
}

TEST_CASE("A fitted posterior as the next prior gives the posterior of all the rows",
          "[blackbox]") {
  const Regression r;
  const BlackBoxOptions options{.family = full_covariance(),
                                .fit = {.epochs = 1200, .learning_rate = 0.05, .draws = 128}};
  BlackBoxModel next = r.model;
  next.prior = FittedPrior(
      fit(r.model, KlDivergence(), {r.data.x.slice(0, 0, 12), r.data.y.slice(0, 0, 12)}, options)
          .posterior->family());
  CHECK(r.error(fit(next, KlDivergence(), {r.data.x.slice(0, 12), r.data.y.slice(0, 12)}, options)
                    .posterior->sample(100'000)) < 0.06);
}

}  // namespace gvi::test
