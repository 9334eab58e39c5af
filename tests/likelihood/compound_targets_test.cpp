// Ordered classes, trials and censored times, against sums and quadrature.

#include <nlohmann/json.hpp>

#include "test.hpp"

namespace gvi::test {
namespace {

Tensor one_output(double f) { return torch::full({1, 1, 1}, f, f64); }

Likelihood times(bool is_weibull, bool censored) {
  const TimeOptions options{.censored = censored, .scale = 0.6};
  return is_weibull ? Likelihood(WeibullLikelihood(options))
                    : Likelihood(LogNormalLikelihood(options));
}

}  // namespace

TEST_CASE("Ordered classes have proportional odds", "[likelihood]") {
  const OrderedLikelihood ordered(GENERATE(2, 5));
  shake(*ordered, 0.5);
  for (const double f : {-40.0, 0.3, 40.0}) {
    const Tensor p = ordered->forecast(one_output(f))->probabilities().flatten();
    CHECK(gap(p.cumsum(0).slice(0, 0, -1), (ordered->cutpoints().to(f64) - f).sigmoid()) < 1e-12);
    CHECK(number(p.min()) > 0);
  }
}

TEST_CASE("The binomial's mass and power sum are right for any number of trials", "[likelihood]") {
  const double trials = GENERATE(1, 7, 60, 100'000);
  const double f = GENERATE(-6.0, 0.4);
  const Tensor counts = torch::arange(trials + 1, f64);
  const Tensor y = torch::stack({counts, torch::full_like(counts, trials)}, 1);
  const ForecastPtr p = BinomialLikelihood()->forecast(one_output(f));
  const Tensor mass = p->log_density(y).select(2, 0).exp().flatten();
  CHECK_THAT(number(mass.sum()), WithinAbs(1, 1e-8));
  CHECK_THAT(number(mass.dot(counts)), WithinRel(trials / (1 + std::exp(-f)), 1e-8));
  CHECK_THAT(number(p->power_terms(y.slice(0, 0, 1), 1.25).second.sum()),
             WithinAbs(number(mass.pow(1.25).sum().log()), 1e-6));
}

TEST_CASE("Under a robust loss, a censored row has the mean gradient of its possible times",
          "[likelihood]") {
  const bool is_weibull = GENERATE(false, true);
  const bool is_gamma = GENERATE(false, true);
  const auto [lower, upper] = GENERATE(table<double, double>({{0, 2}, {0.8, 3}, {2.5, NAN}}));
  const auto gradient = [&](bool censored, const Tensor& y, const Tensor& shares) {
    const Likelihood likelihood = times(is_weibull, censored);
    const Loss loss = is_gamma ? Loss(GammaLoss(likelihood, 1.3)) : Loss(BetaLoss(likelihood, 1.3));
    const Tensor f = one_output(0.5).requires_grad_();
    const Tensor rows = loss->evaluate(f.expand({1, y.size(0), 1}), {y, f64}).flatten();
    const auto found =
        torch::autograd::grad({rows.dot(shares)}, {f, likelihood.ptr()->parameters()[0]});
    return torch::cat({found[0].flatten(), found[1]});
  };
  const Tensor edges =
      torch::linspace(std::log(lower + 1e-9), std::log(std::fmin(upper, 500)), 20'001, f64);
  const Tensor t = ((edges.slice(0, 1) + edges.slice(0, 0, -1)) / 2).exp().unsqueeze(1);
  const Tensor mass =
      (times(is_weibull, false)->forecast(one_output(0.5))->log_density(t).exp() * t)
          .detach()
          .flatten();
  CHECK(gap(gradient(true, values({lower, upper}).view({1, 2}), values({1})),
            gradient(false, t, mass / mass.sum())) < 1e-5);
}

TEST_CASE("A time's forecast and its censored rows agree with quadrature", "[likelihood]") {
  const bool is_weibull = GENERATE(false, true);
  const Tensor t = torch::linspace(-14, 6, 40'001, f64).exp();
  const ForecastPtr p = times(is_weibull, false)->forecast(one_output(0.5));
  const Tensor mass = p->log_density(t.unsqueeze(1)).exp().flatten() * t * (20.0 / 40'000);
  const Tensor below = mass.cumsum(0) - mass / 2;
  CHECK_THAT(number(mass.sum()), WithinAbs(1, 1e-6));
  CHECK(gap(p->mean(), mass.dot(t)) < 1e-6);
  CHECK(gap(p->variance(), mass.dot((t - mass.dot(t)).square())) < 1e-6);
  CHECK(gap(p->cdf(t.unsqueeze(1)).flatten(), below) < 1e-6);
  CHECK(gap(p->cdf(p->quantile(0.3)), values({0.3})) < 1e-9);
  CHECK(gap(p->distance(values({2}).view({1, 1})), mass.dot((t - 2).abs())) < 1e-6);
  CHECK(gap(p->spread(), 2 * mass.dot(t * (2 * below - 1))) < 1e-6);
  CHECK(gap(times(is_weibull, false)
                ->forecast(one_output(0.5).expand({20'000, 1, 1}))
                ->sample()
                .mean(),
            p->mean()) < 0.04);

  const auto cdf = [&](double time) { return number(p->cdf(values({time}).view({1, 1}))); };
  const Tensor bounds = values({2, 2, 2, NAN, 0, 2, 0.5, 1, 3, 5}).view({5, 2});
  const Tensor wanted = values({number(p->log_density(values({2}).view({1, 1})).exp()), 1 - cdf(2),
                                cdf(2), cdf(1) - cdf(0.5), cdf(5) - cdf(3)});
  const NllLoss loss(times(is_weibull, true));
  CHECK(gap(loss->per_row(torch::full({5}, 0.5, f64), bounds), -wanted.log()) < 1e-9);
  for (const double far : {-50.0, 50.0}) {  // the loss still pulls a wild output back
    const Tensor f = torch::full({5}, far).requires_grad_();
    const Tensor slopes = flat_gradient(loss->per_row(f, bounds).sum(), {f});
    CHECK(slopes.isfinite().all().item<bool>());
    CHECK(number(far * slopes[0]) > 0);
  }
}

TEST_CASE("Each such target recovers its slope, in a linear model and in a network",
          "[likelihood]") {
  const std::string likelihood = GENERATE("ordered", "binomial", "log-normal", "weibull");
  const std::string loss = GENERATE("nll", "gamma:1.25");
  constexpr std::int64_t rows = 3000;
  const Tensor x = randn({rows, 1});
  const Tensor f = 0.3 + 0.8 * x;
  const Tensor uniform = torch::special_ndtr(randn({rows, 12}));
  Tensor y = (f + uniform.slice(1, 0, 1).logit() > values({-1, 0, 2})).sum(1);
  if (likelihood == "binomial") {
    y = torch::stack({(uniform < f.sigmoid()).sum(1), torch::full({rows}, 12)}, 1).to(f64);
  } else if (likelihood != "ordered") {
    const Tensor time =
        times(likelihood == "weibull", false)->forecast(f.unsqueeze(0))->sample()[0].detach();
    const Tensor end = 6 * uniform.slice(1, 0, 1);
    y = torch::cat({time.minimum(end), time.masked_fill(time > end, NAN)}, 1);
  }
  if (loss != "nll" && y.dim() == 2)
    y.slice(0, 0, 100) = likelihood == "binomial" ? values({0, 40}) : values({1e-4, 1e-4});
  CAPTURE(likelihood, loss);
  const Model linear =
      Model::fit({x, y}, {.model = "linear", .likelihood = likelihood, .loss = loss});
  CHECK_THAT(nlohmann::json::parse(linear.describe())["posterior"][0]["mean"].get<double>(),
             WithinAbs(0.8, likelihood == "ordered" ? 0.1 : 0.05));
  const Model network = Model::fit({x, y}, {.hidden = {4},
                                            .likelihood = likelihood,
                                            .loss = loss,
                                            .family = "mean-field",
                                            .epochs = 30,
                                            .batch_size = 200});
  const auto score = [&](const Model& model) {
    return number(model.predict(x.slice(0, 100)).log_density(y.slice(0, 100)).mean());
  };
  CHECK_THAT(score(network), WithinAbs(score(linear), 0.04));
}

}  // namespace gvi::test
