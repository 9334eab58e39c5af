#pragma once

#include "base/error.hpp"
#include "gvi/blackbox/model.hpp"

namespace gvi::detail {

inline std::int64_t rows_of(const Data& data) {
  if (data.x.defined() && data.y.defined() && data.x.size(0) != data.y.size(0)) {
    refuse("gvi::BlackBoxModel: x is ", data.x.sizes(), " but y is ", data.y.sizes());
  }
  const Tensor& any = data.y.defined() ? data.y : data.x;
  return any.defined() ? positive("gvi::BlackBoxModel", "the number of rows", any.size(0)) : 1;
}

/// The rows, on the model's device.
inline Data rows_beside(const BlackBoxModel& model, const Data& data) {
  const auto moved = [&](const Tensor& t) { return t.defined() ? t.to(model.start.device()) : t; };
  return {.x = moved(data.x), .y = moved(data.y)};
}

inline void check_model(const BlackBoxModel& model) {
  if (!model.start.defined() || model.start.dim() != 1 || !model.loss) {
    refuse("gvi::BlackBoxModel: it needs a start of shape [size] and a loss");
  }
  positive("gvi::BlackBoxModel", "loss_weight", model.loss_weight);
}

/// The weighted losses, [draws, rows].
inline Tensor losses_of(const BlackBoxModel& model, const Tensor& theta, const Data& batch) {
  const Tensor losses = model.loss(theta, batch);
  const std::vector<std::int64_t> shape{theta.size(0), rows_of(batch)};
  if (losses.sizes() != shape) {
    refuse("gvi::BlackBoxModel: the loss's shape is ", losses.sizes(), ", but must be ",
           at::IntArrayRef(shape), " (draws, rows)");
  }
  if (theta.requires_grad() && !losses.requires_grad()) {
    refuse("gvi::BlackBoxModel: the loss has no derivative; fit it with Gradient::score_function");
  }
  return model.loss_weight == 1 ? losses : model.loss_weight * losses;
}

}  // namespace gvi::detail
