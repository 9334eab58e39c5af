#pragma once

#include "base/error.hpp"
#include "gvi/loss/loss.hpp"

namespace gvi::detail {

/// What a likelihood's targets are, as its forecasts show.
struct TargetKind {
  bool discrete = false;
  std::int64_t classes = 0;  // of each target; 0 for numbers and counts
};

inline TargetKind kind_of(const Likelihood& likelihood) {
  if (!likelihood) return {};
  const torch::NoGradGuard no_grad;
  const std::vector<Tensor> parameters = likelihood.ptr()->parameters();
  const auto options = parameters.empty() ? torch::TensorOptions() : parameters[0].options();
  const ForecastPtr forecast =
      likelihood->forecast(torch::zeros({1, 1, likelihood->outputs()}, options));
  if (!forecast->discrete()) return {};
  try {
    return {.discrete = true, .classes = forecast->probabilities().size(-1)};
  } catch (const std::invalid_argument&) {
    return {.discrete = true};
  }
}

/// Whether several columns of y make one observation.
inline bool has_compound_rows(const Likelihood& likelihood) {
  return likelihood && likelihood->predicted() != likelihood->targets();
}

/// Whether a loss's gradient is not that of its values, as for censored rows under a robust one.
inline bool has_only_slopes(const Loss& loss) {
  return loss->can_collapse() && has_compound_rows(loss->likelihood()) &&
         !kind_of(loss->likelihood()).discrete;
}

inline void require_values(const Loss& loss, const char* what) {
  if (has_only_slopes(loss))
    refuse(what, " needs the loss's values, and a robust loss of censored times has only slopes");
}

/// Whether calibration multiplies the logits, and not the spread. Counts have neither.
inline bool calibrates_logits(const Likelihood& likelihood) {
  const TargetKind kind = kind_of(likelihood);
  if (kind.discrete && kind.classes == 0)
    refuse(
        "the spread of a predictive of counts follows from its mean, so it cannot be calibrated");
  return kind.discrete;
}

}  // namespace gvi::detail
