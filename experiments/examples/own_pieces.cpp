// A loss and a divergence defined outside the library, checked, and then used.

#include <gvi/gvi.hpp>
#include <iostream>

// docs: begin
struct CauchyLossImpl : gvi::LossModule<CauchyLossImpl> {
  // f is [draws, rows, outputs]. y.sum() adds up a row's cells and skips missing targets.
  torch::Tensor evaluate(const torch::Tensor& f, const gvi::Targets& y) const override {
    return y.sum((y.values - f).square().log1p());
  }
};
TORCH_MODULE(CauchyLoss);

struct BhattacharyyaImpl : gvi::DivergenceModule<BhattacharyyaImpl> {
  // -log ∫ sqrt(q prior): exact for Gaussians, and by Monte Carlo for anything else.
  torch::Tensor evaluate(const gvi::Pair& pair) const override {
    return -pair.log_integral(0.5, 0.5);
  }
};
TORCH_MODULE(Bhattacharyya);
// docs: end

int main() {
  const gvi::RandomScope seed(0);
  const auto x = gvi::normal({200, 1});
  const auto y =
      2 * x + 0.1 * torch::special_ndtr(gvi::normal({200, 1})).mul(M_PI).tan();  // Cauchy noise
  const std::string problems = gvi::check_loss(CauchyLoss(), y.slice(0, 0, 4)).report() +
                               gvi::check_divergence(Bhattacharyya()).report();

  const gvi::BayesLinear line(1, 1, gvi::BlockOptions{.family = gvi::full_covariance()});
  gvi::fit(line, gvi::Objective(line, CauchyLoss(), Bhattacharyya(), {.rows = 200}), {x, y},
           {.epochs = 150});
  const auto slope = line->weight_mean().item<double>();
  std::cout << problems << "slope " << slope << " ± "
            << line->weight_variance().sqrt().item<double>() << '\n';
  return problems.empty() && std::abs(slope - 2) < 0.1 ? 0 : 1;
}
