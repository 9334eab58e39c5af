#include "test.hpp"

namespace gvi::test {

TEST_CASE("The predictive is a mixture, not an average of logs", "[predictive]") {
  const std::int64_t draws = GENERATE(1, 2, 200);
  const Tensor centres = draws == 2 ? values({-1, 2}) : randn({draws});
  const Predictive p = Predictive(*GaussianLikelihood(), centres.view({-1, 1, 1}))
                           .rescaled(values({10}), values({3}));
  constexpr double step = 0.01;
  const Tensor t = step * torch::arange(-3000, 5000, f64);
  const Tensor density = (-0.5 * ((t.unsqueeze(1) - 10) / 3 - centres).square()).exp().mean(1) /
                         (3 * std::sqrt(2 * M_PI));
  const Tensor cdf = step * (density.cumsum(0) - density / 2);
  const double mean = step * number((t * density).sum());
  CHECK_THAT(number(p.mean()), WithinAbs(mean, 1e-8));
  CHECK_THAT(number(p.variance()),
             WithinAbs(step * number(((t - mean).square() * density).sum()), 1e-7));
  CHECK_THAT(number(p.noise_variance()), WithinAbs(9, 1e-10));
  CHECK_THAT(number(p.log_density(values({12}))), WithinAbs(number(density[4200].log()), 1e-10));
  CHECK_THAT(number(p.cdf(values({12}))), WithinAbs(number(cdf[4200]), 1e-6));
  CHECK_THAT(number(p.cdf(p.interval(0.9).second)), WithinAbs(0.95, 1e-10));
  const double tolerance = draws == 200 ? 0.04 : 1e-4;
  CHECK_THAT(number(p.crps(values({12.005}))),
             WithinRel(step * number((cdf - (t > 12.005).to(f64)).square().sum()), tolerance));
  CHECK_THAT(number(p.square_integral()),
             WithinRel(step * number(density.square().sum()), tolerance));
}

TEST_CASE("A mixture's quantiles invert its cdf, however uneven its draws", "[predictive]") {
  const double level = GENERATE(1e-6, 0.025, 0.5, 0.9, 0.9999);
  const Tensor spreads = torch::logspace(-3, 0.7, 9, 10, f64).repeat({6}).view({1, -1, 1});
  const Tensor centres = values({-8, -1, 0, 2, 6, 14}).repeat_interleave(9).view({1, -1, 1});
  const Tensor f = centres + spreads * randn({5, 54, 1}).clamp(-2, 2);

  const Predictive counts(*PoissonLikelihood(), f);
  const Tensor whole = counts.quantile(level);
  CHECK(whole.equal(whole.floor()));
  CHECK(number(counts.cdf(whole).min()) >= level);
  CHECK(number(counts.cdf(whole - 1).max()) < level);

  for (const Likelihood& noise :
       std::vector<Likelihood>{GaussianLikelihood(NoiseOptions{.scale = 0.05}),
                               StudentTLikelihood(3), LaplaceLikelihood()}) {
    const Predictive p(*noise, f);
    CHECK(number((p.cdf(p.quantile(level)) - level).abs().max()) < 2e-11);
  }
}

TEST_CASE("A user's discrete forecast is asked only about its own values", "[predictive]") {
  struct Coins final : Forecast {  // the heads in two tosses
    explicit Coins(const Tensor& p)
        : p(p), masses(torch::cat({(1 - p).square(), 2 * p * (1 - p), p.square()}, -1)) {}
    static Tensor at(const Tensor& table, const Tensor& y) {
      return table.gather(-1, y.to(torch::kLong).expand({table.size(0), -1, -1}));
    }
    bool discrete() const override { return true; }
    Tensor log_density(const Tensor& y) const override { return at(masses, y).log(); }
    Tensor cdf(const Tensor& y) const override { return at(masses.cumsum(-1), y); }
    Tensor mean() const override { return 2 * p; }
    Tensor variance() const override { return 2 * p * (1 - p); }
    Tensor quantile(double level) const override {
      return masses.cumsum(-1).lt(level).sum(-1, true).to(f64);
    }
    Tensor p;
    Tensor masses;
  };
  struct Tosses final : LikelihoodModule<Tosses> {
    ForecastPtr forecast(const Tensor& f) const override { return std::make_shared<Coins>(f); }
    std::int64_t targets() const override { return 1; }
  };
  const Predictive p(Tosses(), values({0.01, 0.3, 0.95, 0.5, 0.6, 0.999}).view({2, 3, 1}));
  CHECK(p.quantile(0.025).flatten().equal(values({0, 0, 1})));
  CHECK(p.quantile(0.5).flatten().equal(values({0, 1, 2})));
  CHECK(p.quantile(0.975).flatten().equal(values({2, 2, 2})));
}

TEST_CASE("A mixture of counts has whole quantiles", "[predictive]") {
  const Predictive p(*PoissonLikelihood(), values({2, 20}).log().view({2, 1, 1}));
  const Tensor q = p.quantile(0.7);
  CHECK(number(p.cdf(q)) >= 0.7);
  CHECK(number(p.cdf(q - 1)) < 0.7);
}

TEST_CASE("Class uncertainty and metrics follow their definitions", "[predictive]") {
  const Predictive disagreeing(*BernoulliLikelihood(), values({-40, 40}).view({2, 1, 1}));
  CHECK_THAT(number(disagreeing.mutual_information()), WithinAbs(M_LN2, 1e-12));
  CHECK_THAT(
      number(Predictive(*BernoulliLikelihood(), torch::zeros({2, 1, 1}, f64)).mutual_information()),
      WithinAbs(0, 1e-12));
  const ClassificationMetrics m = classification_metrics(
      values({0.9, 0.1, 0.7, 0.3, 0.5, 0.5}).view({3, 2}), values({0, 1, NAN}));
  CHECK(m.rows == 2);
  CHECK(m.accuracy == 0.5);
  CHECK_THAT(m.nll, WithinAbs(-std::log(0.27) / 2, 1e-12));
  CHECK_THAT(m.brier, WithinAbs((0.02 + 0.98) / 2, 1e-12));
  CHECK_THAT(m.ece, WithinAbs((0.1 + 0.7) / 2, 1e-12));
}

TEST_CASE("The 95% band holds the noise, and the two variances add up", "[predictive][pitfall]") {
  const auto rows = [](std::int64_t count) -> Data {
    const Tensor x = randn({count, 3});
    return {.x = x, .y = x.mv(values({1, -2, 0.5})) + 2 * randn({count})};
  };
  const Data test = rows(3000);
  Settings settings{
      .model = GENERATE("linear", "bnn", "dgp"), .layers = 1, .inducing = 10, .epochs = 150};
  if (settings.model == "bnn") settings.family = "mean-field";
  const Predictive p = Model::fit(rows(500), settings).predict(test.x);
  CHECK_THAT(regression_metrics(p, test.y).coverage, WithinAbs(0.95, 0.03));
  CHECK(number(p.model_variance().min()) > 0);
  const auto [lower, upper] = p.interval();
  CHECK(gap((upper - lower) / (2 * 1.959963985), (p.model_variance() + p.noise_variance()).sqrt()) <
        1e-6);
}

TEST_CASE("Predictions do not depend on the batch", "[predictive][pitfall]") {
  const Data data = toy(70);
  const Settings settings =
      GENERATE(Settings{}, Settings{.hidden = {5, 5}}, Settings{.likelihood = "student-t"},
               Settings{.family = "flow:2"},
               Settings{.model = "dgp", .inducing = 6, .likelihood = "heteroscedastic"},
               Settings{.ensemble = 3, .calibrate = true});
  Settings brief = settings;
  brief.epochs = 20;
  const Model model = Model::fit(data, brief);
  const auto upper = [&](std::int64_t size) {
    std::vector<Tensor> parts;
    for (const Tensor& x : data.x.split(size)) parts.push_back(model.predict(x).quantile(0.9));
    return torch::cat(parts);
  };
  CHECK(gap(upper(1), upper(70)) < 1e-5);
  CHECK(gap(upper(7), upper(70)) < 1e-5);
}

TEST_CASE("Metrics are in the target's units", "[predictive][pitfall]") {
  const Data data = toy(100);
  const std::string scaling = GENERATE("standard", "robust");
  const auto metrics = [&](double factor) {
    return regression_metrics(
        Model::fit({data.x, factor * data.y}, {.scaling = scaling, .epochs = 30}).predict(data.x),
        factor * data.y);
  };
  CHECK_THAT(metrics(1000).rmse, WithinRel(1000 * metrics(1).rmse, 1e-4));
  CHECK_THAT(metrics(1000).crps, WithinRel(1000 * metrics(1).crps, 1e-4));
  CHECK_THAT(metrics(1000).nll, WithinAbs(metrics(1).nll + std::log(1000), 1e-4));
}

}  // namespace gvi::test
