// A user's own model under autograd, with the checks of what it is given and of what it gives.
#pragma once

#include "base/error.hpp"
#include "base/numerics.hpp"
#include "gvi/blackbox/named.hpp"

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

/// The model, with its prior beside its start.
inline BlackBoxModel placed(BlackBoxModel model) {
  check_model(model);
  if (model.prior.ptr()->parameters().empty()) return model;
  model.prior = model.prior.clone();
  move_beside(model.start, *model.prior.ptr());
  return model;
}

inline void check_losses(const Tensor& losses, const Tensor& theta, const Data& batch) {
  const std::vector<std::int64_t> shape{theta.size(0), rows_of(batch)};
  if (losses.sizes() != shape) {
    refuse("gvi::BlackBoxModel: the loss's shape is ", losses.sizes(), ", but must be ",
           at::IntArrayRef(shape), " (draws, rows)");
  }
  if (theta.requires_grad() && !losses.requires_grad()) {
    refuse(
        "gvi::BlackBoxModel: the loss has no derivative; compute it with torch's functions, or in "
        "C++ fit it with Gradient::score_function");
  }
}

/// The weighted losses, [draws, rows].
inline Tensor losses_of(const BlackBoxModel& model, const Tensor& theta, const Data& batch) {
  const Tensor losses = model.loss(theta, batch);
  check_losses(losses, theta, batch);
  return model.loss_weight == 1 ? losses : model.loss_weight * losses;
}

struct Evaluation {
  Tensor losses;              // [draws, rows], before their weight
  Tensor log_prior;           // [draws]
  NamedTensors values = {};   // only for a model of one draw, as is the next
  Tensor log_densities = {};  // [draws, rows]
};

Evaluation evaluate(const BlackBoxModel& model, const Tensor& theta, const Data& data);

bool is_of_one_draw(const BlackBoxModel& model);
bool has_named_prior(const BlackBoxModel& model);
std::vector<FreeCoordinate> coordinates_of(const BlackBoxModel& model);

}  // namespace gvi::detail
