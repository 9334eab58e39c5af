#include "inference/train/collapse.hpp"

#include <iomanip>

#include "base/messages.hpp"
#include "gvi/train/predict.hpp"

namespace gvi::detail {
namespace {

/// Minibatch noise can stop the fall short of the floor. The fit has collapsed all the same if its
/// noise is far below its errors, and most of the rows that it still explains are ties.
bool clings_to_ties(const Tensor& y, const Tensor& residual, const Tensor& sd, double noise) {
  if (noise > 0.25 * residual.square().mean().sqrt().item<double>()) return false;
  const Tensor sorted = std::get<0>(y.sort());
  const Tensor copies =
      torch::searchsorted(sorted, y, false, /*right=*/true) - torch::searchsorted(sorted, y);
  const Tensor tied = copies >= std::max<std::int64_t>(5, y.size(0) / 20);
  const Tensor explained = residual.abs() < 4 * sd;
  return 2 * (tied & explained).sum().item<std::int64_t>() > explained.sum().item<std::int64_t>();
}

}  // namespace

Data thinned(const Data& data, std::int64_t count) {
  const std::int64_t stride = (data.x.size(0) + count - 1) / count;
  return {.x = data.x.slice(0, 0, std::nullopt, stride),
          .y = data.y.slice(0, 0, std::nullopt, stride)};
}

std::optional<Message> check_noise(const Network& network, const Loss& loss, const Data& data) {
  const Likelihood& likelihood = loss->likelihood();
  if (!likelihood || likelihood->noise_floor() == 0) return std::nullopt;
  const Data rows = thinned(data, 2000);
  const Predictive predictive = predict(network, likelihood, rows.x, {.draws = 8});
  const Tensor y = rows.y.cpu().to(torch::kFloat64).reshape({rows.y.size(0), -1});
  const Tensor columns =
      torch::stack({y, y - predictive.mean(), predictive.sd(), predictive.noise_sd()});
  for (const Tensor& column : columns.unbind(2)) {
    const std::vector<Tensor> seen =
        column.index_select(1, column[0].isfinite().nonzero().squeeze(1)).unbind();
    if (seen[0].numel() == 0) continue;
    const auto noise = seen[3].median().item<double>();
    const auto error = seen[1].abs().median().item<double>();
    if (error > 5 * (seen[0] - seen[0].mean()).abs().mean().item<double>() && error > 1e-3) {
      return warning("no-better-than-constant",
                     "the fit is far worse than a constant; check the learning rate, the number of "
                     "epochs and the scaling");
    }
    const auto spread = seen[0].std(/*unbiased=*/false).item<double>();
    if (seen[0].numel() >= 5 && spread > 0 && seen[2].median().item<double>() > 1.5 * spread) {
      return warning(
          "intervals-too-wide",
          "the predictive is wider than the targets themselves, so the fit learned "
          "little. With few rows, use fewer weights, a smaller divergence weight, or tuning; else "
          "more epochs");
    }
    // No built-in noise has an sd of more than twice its scale.
    const bool floored = noise <= 2 * likelihood->noise_floor();
    if (loss->can_collapse() && (floored || clings_to_ties(seen[0], seen[1], seen[2], noise))) {
      throw NumericalError(text("gvi::fit: the noise collapsed to ", std::setprecision(2), noise,
                                " under ", loss.describe(),
                                ", which fits tied or exact targets and ignores the other rows. "
                                "Fix the noise, scale robustly, or use the "
                                "log loss"));
    }
    if (floored) {
      return info("noise-floor",
                  "the noise reached its floor, so the data does not set the intervals' width");
    }
  }
  return std::nullopt;
}

}  // namespace gvi::detail
