#include "inference/linear/row_losses.hpp"

namespace gvi::detail {
namespace {

std::int64_t rows_for(const LinearModel& model, const Design& design) {
  const std::int64_t outputs = model.objective->loss()->outputs(model.y.size(1));
  return rows_at_once(design.size() * outputs * outputs);
}

}  // namespace

RowLosses::RowLosses(const LinearModel& model, const Design& design)
    : ExpectedLosses(model.objective->loss(), model.y, model.weights,
                     model.objective->options().loss_weight / model.objective->blocks()[0].weight,
                     4 * rows_for(model, design)),
      design_(design),
      stride_(rows_for(model, design)) {}

RowLosses::RowLosses(const ExpectedLosses& losses, const Design& design)
    : ExpectedLosses(losses),
      design_(design),
      stride_(rows_at_once(design.size() * outputs * outputs)) {}

OutputMoments RowLosses::moments(const Estimate& estimate) const {
  const std::int64_t rows = design_.x.size(0);
  const Tensor mean = design_.to_seen.mm(estimate.mean.view({-1, outputs}));
  const Tensor factor = by_output(design_.to_seen, estimate.factor).view({design_.size(), -1});
  OutputMoments at{mean.new_empty({rows, outputs}), mean.new_empty({rows, outputs, outputs})};
  for (std::int64_t first = 0; first < rows; first += stride_) {
    const auto part = [&](const Tensor& all) { return all.slice(0, first, first + stride_); };
    const Tensor x = design_.centred(part(design_.x));
    const Tensor spread = x.mm(factor).view({x.size(0), outputs, -1});
    part(at.mean).copy_(x.mm(mean));
    part(at.covariance)
        .copy_(outputs == 1 ? spread.square_().sum(2, true) : spread.bmm(spread.mT()));
  }
  return at;
}

Tensor RowLosses::gradient(const Tensor& slope) const {
  const Tensor weighted = slope * weights.unsqueeze(1);
  const Tensor intercept = weighted.sum(0, true);
  const Tensor inputs = design_.x.t().mm(weighted) - design_.centre.unsqueeze(1) * intercept;
  return design_.to_seen.t().mm(torch::cat({inputs, intercept})).flatten();
}

Tensor RowLosses::hessian(const Tensor& curvature) const {
  const std::int64_t size = design_.size();
  const Tensor sums = weights.new_zeros({size, outputs * outputs * size});
  for (std::int64_t first = 0; first < weights.size(0); first += stride_) {
    const auto part = [&](const Tensor& all) { return all.slice(0, first, first + stride_); };
    const Tensor x = design_.centred(part(design_.x));
    const Tensor each = part(curvature).flatten(1) * part(weights).unsqueeze(1);
    sums.addmm_(x.t(), (each.unsqueeze(2) * x.unsqueeze(1)).flatten(1));
  }
  const Tensor whitened = design_.to_seen.t().mm(sums).view({-1, size}).mm(design_.to_seen);
  return whitened.view({size, outputs, outputs, size})
      .transpose(2, 3)
      .reshape({size * outputs, -1});
}

}  // namespace gvi::detail
