#include "inference/blackbox/gradient_check.hpp"

#include "base/messages.hpp"
#include "gvi/random.hpp"

namespace gvi::detail {
namespace {

constexpr std::int64_t most_checked = 40;  // coordinates

double energy_at(const Evaluator& evaluator, const Tensor& point) {
  return evaluator.under_autograd(Evaluator::Part::density, on_host(point)).item<double>();
}

/// Whether two sizes of step agree on another slope, and none agrees with this one.
bool contradicts(const Evaluator& evaluator, const Tensor& point, std::int64_t j, double slope) {
  bool is_settled = false;
  double last = NAN;
  for (const double step : {1e-5, 1e-4, 1e-3, 1e-2}) {
    const Tensor move = torch::zeros_like(point);
    move[0][j] = step;
    const double found =
        (energy_at(evaluator, point + move) - energy_at(evaluator, point - move)) / (2 * step);
    if (std::abs(found - slope) <= 0.05 * std::abs(slope) + 1e-4) return false;
    is_settled = is_settled || std::abs(found - last) < 0.01 * std::abs(found);
    last = found;
  }
  return is_settled;
}

}  // namespace

bool is_random(const Evaluator& evaluator, const Tensor& point) {
  const double first = energy_at(evaluator, point);
  return std::abs(energy_at(evaluator, point) - first) > 1e-3 + 1e-5 * std::abs(first);
}

std::optional<Message> check_gradient(const Evaluator& evaluator) {
  const RandomScope scope(0);
  const Tensor start = on_host(evaluator.model.start.detach());
  const std::int64_t size = start.size(0);
  const Tensor point = start + 0.3 * normal({1, size}, start.options());
  const Tensor found = evaluator.under_autograd(Evaluator::Part::energy, point)[0];
  if (!found.isfinite().all().item<bool>() || is_random(evaluator, point)) return std::nullopt;
  for (std::int64_t j = 0; j < size; j += 1 + (size - 1) / most_checked) {
    if (!contradicts(evaluator, point, j, found[1 + j].item<double>())) continue;
    return warning("wrong-gradient", "the model's gradient in ",
                   coordinates_of(evaluator.model)[j].name,
                   " is not the slope of its loss, so a fit is wrong and a sampler is slow. Keep "
                   "to torch's operations, with stack() in place of tensor(), and no item()");
  }
  return std::nullopt;
}

}  // namespace gvi::detail
