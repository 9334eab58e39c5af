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

struct FastCauchy : gvi::FormulaLoss<FastCauchy> {
  auto formula(const auto& f, const auto& y) const { return y.sum(log1p(square(y.values - f))); }
};

struct FastBhattacharyya : gvi::FormulaDivergence<FastBhattacharyya> {
  // x is one weight: its mean's shift from the prior's in prior sds, and the log ratio of the sds.
  auto formula(const auto& x) const {
    const auto pooled = (exp(2 * x.log_ratio) + 1) / 2;
    return square(x.shift) / (8 * pooled) + (log(pooled) - x.log_ratio) / 2;
  }
};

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

  const gvi::BayesLinear fast(1, 1);
  const gvi::Objective objective(fast, std::make_shared<FastCauchy>(),
                                 std::make_shared<FastBhattacharyya>(), {.rows = 200});
  std::cout << gvi::fit(fast, objective, {x, y}, {.epochs = 150}).plan.describe() << '\n';
  const auto fast_slope = fast->weight_mean().item<double>();
  return problems.empty() && std::abs(slope - 2) < 0.1 && std::abs(fast_slope - 2) < 0.1 ? 0 : 1;
}
