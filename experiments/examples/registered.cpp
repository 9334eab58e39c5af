// A layer and a named loss defined outside the library, used as built-in ones are.

#include <gvi/gvi.hpp>
#include <iostream>

namespace {

struct Gain : gvi::BayesLayer<Gain> {
  explicit Gain(std::int64_t width) : BayesLayer(torch::ones({width})) {}
  torch::Tensor output(const torch::Tensor& x, const torch::Tensor& gain) const override {
    return x * gain;
  }
};

struct SquaredLoss : gvi::FormulaLoss<SquaredLoss> {
  explicit SquaredLoss(double sd) : weight(0.5 / (sd * sd)) {}
  // Each runs on tensors, and on the symbols from which the fused step is compiled.
  auto formula(const auto& f, const auto& y) const {
    return weight * y.sum((y.values - f).square());
  }
  double weight;
};

void register_pieces() {
  gvi::register_loss({.usage = "squared:SD",
                      .help = "least squares",
                      .make = [](const gvi::Likelihood& /*unused*/,
                                 double sd) { return std::make_shared<SquaredLoss>(sd); },
                      .default_parameter = 1,
                      .traits = {.robust = false, .learns_scale = false}});
}

}  // namespace

int main() {
  register_pieces();
  const gvi::RandomScope seed(0);
  const auto x = gvi::normal({300, 2});
  const gvi::Data data{x, x.sin().sum(1) + 0.1 * gvi::normal({300})};
  const gvi::Model model = gvi::Model::fit(data, {.loss = "squared:0.1", .estimator = "weights"});
  const double rmse = gvi::regression_metrics(model.predict(x), data.y).rmse;

  const torch::nn::Sequential net(std::make_shared<Gain>(2), gvi::BayesLinear(2, 8),
                                  torch::nn::ReLU(), gvi::BayesLinear(8, 1));
  const gvi::Objective objective(net, gvi::NllLoss(gvi::GaussianLikelihood()), gvi::KlDivergence(),
                                 {.rows = 300});
  std::cout << "RMSE " << rmse << "\n" << gvi::make_plan(net, objective, data).describe() << '\n';
  return rmse < 0.15 ? 0 : 1;
}
