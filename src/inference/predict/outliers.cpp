#include "inference/predict/outliers.hpp"

namespace gvi::detail {

bool is_mostly_tied(const Tensor& y) {
  return 2 * (y == y.median()).sum().item<std::int64_t>() > y.numel();
}

Tensor outliers_among(const Tensor& errors) {
  // The half-width of a 95% interval for the ordinary rows. The search starts from the median,
  // which outliers barely move, and grows to the first fixed point.
  double width = errors.median().item<double>() * (1.959964 / 0.674490);
  for (int round = 0; round < 20; ++round) {
    width = errors.masked_select(errors <= 2.5 * width).quantile(0.95).item<double>();
  }
  const Tensor far = errors > 2.5 * width;
  const auto count = far.sum().item<double>();
  const auto shoulder = ((errors > 1.25 * width) & ~far).sum().item<double>();
  const double few = 0.02 * static_cast<double>(errors.numel());  // also a Gaussian's shoulder
  const bool is_tail = shoulder > 0.5 * count + (count > few ? 0 : few);
  return is_tail ? torch::zeros_like(far) : far;
}

}  // namespace gvi::detail
