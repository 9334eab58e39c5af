#pragma once

#include "base/error.hpp"
#include "base/numerics.hpp"
#include "gvi/blackbox/draws.hpp"
#include "gvi/train/problem.hpp"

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

inline Tensor checked_losses(const BlackBoxModel& model, const Tensor& losses, const Tensor& theta,
                             const Data& batch) {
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

/// The weighted losses, [draws, rows].
inline Tensor losses_of(const BlackBoxModel& model, const Tensor& theta, const Data& batch) {
  return checked_losses(model, model.loss(theta, batch), theta, batch);
}

/// The summed loss less the weighted log prior, [draws].
Tensor energy_of(const BlackBoxModel& model, const Tensor& theta, const Data& data,
                 double prior_weight = 1);

/// The posterior of a model, less its draws or its family.
Posterior::Source source_of(const BlackBoxModel& model);

/// A user's own model with its rows, for the algorithms that move points.
class BlackBoxProblem : public Problem {
 public:
  BlackBoxProblem(const BlackBoxModel& given, const Data& data, double prior_weight = 1)
      : model(placed(given)), data(rows_beside(model, data)), prior_weight(prior_weight) {}

  std::unique_ptr<Energy> energy() override;
  Posterior drawn(const Tensor& theta) override {
    return ParameterDraws(model, theta.to(model.start.device(), model.start.scalar_type()));
  }
  void check_draws(FitSummary& summary) override;

  BlackBoxModel model;
  Data data;
  double prior_weight;
};

/// The posterior of a run that was not stopped.
ParameterDraws finished_draws(const FitSummary& summary);

}  // namespace gvi::detail
