#include <numeric>

#include "base/error.hpp"
#include "inference/problem/descent.hpp"
#include "inference/problem/linear.hpp"

namespace gvi {

std::pair<Tensor, Tensor> Energy::operator()(const Tensor& points) {
  const Tensor at = points.to(torch::kFloat64).contiguous();
  const Tensor energies = at.new_empty({at.size(0)});
  const Tensor slopes = torch::empty_like(at);
  evaluate_all(at.const_data_ptr<double>(),
               {energies.data_ptr<double>(), energies.data_ptr<double>() + at.size(0)},
               slopes.data_ptr<double>());
  return {energies, slopes};
}

void Energy::evaluate_all(const double* points, std::span<double> energies, double* slopes) {
  std::vector<std::int64_t> all(rows);
  std::iota(all.begin(), all.end(), 0);
  for (std::int64_t k = 0; k < std::ssize(energies); ++k) {
    const std::span slope(slopes + k * size(), unit.size());
    energies[k] = evaluate({points + k * size(), unit.size()}, all, slope).total();
    if (std::isfinite(std::reduce(slope.begin(), slope.end(), energies[k]))) continue;
    energies[k] = HUGE_VAL;
    std::ranges::fill(slope, 0);
  }
}

Tensor Energy::theta_at(const Tensor& points) {
  detail::require(points.dim() > 0 && points.size(-1) == size(), "gvi::Energy", "the points' shape",
                  points.sizes(), detail::text("[..., ", size(), "]"));
  const Tensor result = points.detach().to(torch::kFloat64).clone(torch::MemoryFormat::Contiguous);
  std::vector<double> slope(size());
  const std::vector<std::int64_t> one_row{0};
  for (std::int64_t first = 0; first < result.numel(); first += size()) {
    const std::span point(result.data_ptr<double>() + first, slope.size());
    evaluate(point, one_row, slope);
    std::ranges::copy(theta(), point.begin());
  }
  return result;
}

std::unique_ptr<detail::Descent> Problem::descent(const FitOptions& /*options*/) {
  detail::refuse("gvi::stochastic_vi: this problem has no family to fit");
}

std::unique_ptr<detail::LinearModel> Problem::linear() {
  detail::refuse("gvi::deterministic: this problem is not a linear model");
}

Posterior Problem::fitted() { detail::refuse("gvi::Problem: it has no family"); }

RunControl detail::control_of(const FitOptions& options) {
  return {.on_epoch = options.on_epoch,
          .on_checkpoint = options.on_checkpoint,
          .checkpoint_seconds = options.checkpoint_seconds,
          .resume = options.resume,
          .cluster = options.cluster};
}

}  // namespace gvi
