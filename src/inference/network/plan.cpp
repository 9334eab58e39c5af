#include "inference/network/plan.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "layers/nn/network_traits.hpp"

namespace gvi {
namespace {

std::int64_t default_batch_size(std::int64_t rows, const detail::Workload& work) {
  std::int64_t size = work.covariances > 0 ? 256 : 32;
  while (size < 256 && size * 128 < rows) size *= 2;
  return size;
}

/// Each dense covariance adds a large fixed cost to a step. A model that has them takes fewer steps
/// of more rows, and fewer still if it has many.
std::int64_t default_steps(std::int64_t per_epoch, const detail::NetworkTraits& traits) {
  if (traits.wraps_module) return std::clamp<std::int64_t>(30 * per_epoch, 2'000, 40'000);
  const detail::Workload& work = traits.workload;
  if (work.covariances == 0) return std::clamp<std::int64_t>(400 * per_epoch, 4'000, 40'000);
  const auto least = std::clamp<std::int64_t>(30'000 / (1 + work.covariances), 1'000, 3'000);
  return std::clamp<std::int64_t>(150 * per_epoch, least, 8'000);
}

const char* estimator_name(Estimator estimator) {
  if (estimator == Estimator::moments) return "moments";
  if (estimator == Estimator::mean) return "mean";
  return estimator == Estimator::local ? "local" : "weights";
}

}  // namespace

Plan detail::plan_sizes(const Network& network, Estimator estimator, const Loss& loss,
                        std::int64_t rows, const FitOptions& options, Stepping stepping) {
  const NetworkTraits traits(network);
  const Workload& work = traits.workload;
  Plan plan{.estimator = estimator,
            .draws = options.draws,
            .batch_size = options.batch_size,
            .epochs = options.epochs};
  if (plan.batch_size == 0)
    plan.batch_size =
        stepping == Stepping::exact && rows <= 2000 ? rows : default_batch_size(rows, work);
  plan.batch_size = std::min(positive("gvi::fit", "batch_size", plan.batch_size), rows);
  while (traits.needs_two_rows && rows % plan.batch_size == 1) ++plan.batch_size;
  const std::int64_t per_epoch = (rows + plan.batch_size - 1) / plan.batch_size;
  if (plan.epochs == 0) {
    const std::int64_t steps =
        default_steps(per_epoch, traits) * (stepping == Stepping::ordinary ? 20 : 9) / 20;
    const std::int64_t exact_steps = loss->can_collapse() || work.covariances == 0 ? 300 : 100;
    plan.epochs = stepping == Stepping::exact && per_epoch == 1
                      ? exact_steps
                      : std::max<std::int64_t>(steps / per_epoch, 2);
  }
  if (plan.draws == 0) plan.draws = loss->preferred_draws();
  if (plan.draws == 0) plan.draws = estimator == Estimator::weights && !traits.wraps_module ? 8 : 1;
  positive("gvi::fit", "draws", plan.draws);
  plan.cost = work.per_step + work.per_row * static_cast<double>(plan.batch_size * plan.draws);
  // A parameter has a gradient, Adam's two moments, and a copy of all but the gradient for retries.
  // A layer's output has a mean, a variance, a draw, and their gradients.
  double element = 4;
  for (const Tensor& parameter : network.ptr()->parameters()) {
    plan.memory += 6 * static_cast<double>(parameter.nbytes());
    element = static_cast<double>(parameter.element_size());
  }
  plan.memory += 6 * element * work.outputs * static_cast<double>(plan.batch_size * plan.draws);
  return plan;
}

std::string Plan::describe() const {
  std::string line = detail::text("estimator ", estimator_name(estimator));
  if (fused()) {
    line += ", fused";
    for (const Decision& decision : decisions) {
      if (!decision.fused())
        line += "; under autograd: " + decision.part + ", because " + decision.reason;
    }
    return line;
  }
  for (const Decision& decision : decisions) {
    if (&decision == &decisions.front()) {
      line += ", under autograd because " + decision.reason;
    } else if (decision.fused()) {
      line += "; fused: " + decision.part;
    } else if (decision.reason != decisions.front().reason) {
      line += "; plain: " + decision.part + ", because " + decision.reason;
    }
  }
  return line;
}

}  // namespace gvi
