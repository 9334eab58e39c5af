// A new likelihood, from public headers alone.

#include "test.hpp"

namespace gvi::test {
namespace {

/// A waiting time, whose mean is exp(f).
struct ExponentialLikelihood : LikelihoodModule<ExponentialLikelihood> {
  struct Waits : Forecast {
    explicit Waits(Tensor f) : f(std::move(f)) {}
    Tensor log_density(const Tensor& y) const override { return -f - y * (-f).exp(); }
    Tensor mean() const override { return f.exp(); }
    Tensor variance() const override { return (2 * f).exp(); }
    Tensor cdf(const Tensor& y) const override { return -(-y.clamp_min(0) * (-f).exp()).expm1(); }
    Tensor quantile(double level) const override { return -std::log1p(-level) * f.exp(); }
    Tensor f;
  };

  ForecastPtr forecast(const Tensor& f) const override { return std::make_shared<Waits>(f); }
  std::int64_t targets() const override { return 1; }
  Tensor start(const TargetFacts& facts) override { return facts.median.log(); }
  void check(const Targets& y) const override {
    if ((y.values < 0).any().item<bool>()) throw std::invalid_argument("a wait is negative");
  }
};

}  // namespace

TEST_CASE("A new likelihood fits a table's model, and survives its file", "[extend]") {
  register_likelihood(
      {"own-exponential",
       "waiting times",
       [](const LikelihoodSetup&, double) { return std::make_shared<ExponentialLikelihood>(); },
       {},
       {.outcome = Outcome::amounts}});
  const Tensor x = torch::arange(600, f64).remainder(2).unsqueeze(1);
  const Tensor y = -torch::special_log_ndtr(randn({600})) * (5 + 10 * x.flatten());
  const Settings settings{
      .model = "linear", .likelihood = "own-exponential", .prior = "gaussian:10"};
  const Model model = Model::fit(table_of(x, y), {}, settings);
  const Predictive p = model.predict(x.slice(0, 0, 2));
  CHECK(gap(p.mean().flatten() / y.view({-1, 2}).mean(0), values({1})) < 0.03);

  const Folder folder;
  model.save(folder / "m.gvi");
  CHECK(
      Model::load(folder / "m.gvi").predict(x.slice(0, 0, 2)).quantile(0.9).equal(p.quantile(0.9)));

  y[411] = -1;
  CHECK_THROWS_WITH(Model::fit(table_of(x, y), {}, settings),
                    ContainsSubstring("line 413: a wait is negative"));
}

}  // namespace gvi::test
