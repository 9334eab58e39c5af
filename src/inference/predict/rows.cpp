#include "inference/predict/rows.hpp"

#include "base/error.hpp"
#include "base/numerics.hpp"
#include "layers/nn/mode.hpp"

namespace gvi::detail {
namespace {

Tensor checked_weights(const Tensor& weights, std::int64_t rows, std::string_view what) {
  require(weights.dim() == 1 && weights.size(0) == rows, what, "the weights' shape",
          weights.sizes(), text("[", rows, "]"));
  const Tensor bad = (~(weights.isfinite() & (weights >= 0))).nonzero();
  if (bad.numel() > 0) {
    const auto row = bad[0].item<std::int64_t>();
    require(false, what, text("the weight of row ", row, " (from 0)"), weights[row].item<double>(),
            "finite and at least 0");
  }
  if (!weights.any().item<bool>()) refuse(what, ": every weight is 0");
  return weights.contiguous();
}

/// Only targets that a loss could not take as they are can belong to positions.
Positions positions_in(const Network& network, const Loss& loss, const Data& data,
                       std::int64_t output_dim) {
  const Likelihood& likelihood = loss->likelihood();
  if (!likelihood && data.y.dim() < 3) return {};
  const std::int64_t targets = likelihood ? likelihood->targets() : 1;
  if (likelihood && data.y[0].numel() == targets) return {};
  return Positions::of(network, data.x, data.y, loss->outputs(targets), targets, output_dim);
}

}  // namespace

Rows checked_rows(const Network& network, const ObjectiveImpl& objective, const Data& data,
                  const Tensor& weights, std::int64_t output_dim, std::string_view what) {
  if (!data.x.defined() || !data.y.defined() || data.x.dim() == 0 || data.y.dim() == 0 ||
      data.x.size(0) == 0) {
    refuse(what, ": the data needs rows of both x and y");
  }
  const std::int64_t count = data.x.size(0);
  require(data.y.size(0) == count, what, "y's shape", data.y.sizes(),
          text("as long as x's ", data.x.sizes()));

  const Tensor x = input_for(*objective.network(), data.x.detach()).contiguous();
  const Tensor like = objective.blocks().back().tensor->mean();
  const Tensor y = data.y.detach().to(like.scalar_type()).to(like.device());
  // A sum is finite only if every term is, and needs no copy of a large table.
  if (!x.sum().isfinite().item<bool>() || y.isinf().any().item<bool>()) {
    const Tensor bad = x.isfinite().logical_not().reshape({count, -1}).any(1) |
                       y.isinf().reshape({count, -1}).any(1);
    if (bad.any().item<bool>()) {
      refuse(what, ": row ", bad.nonzero()[0].item<std::int64_t>(),
             " (from 0) holds a value that is not finite in the model's dtype");
    }
  }
  Rows rows{.data = {}, .positions = positions_in(network, objective.loss(), {x, y}, output_dim)};
  rows.data = {.x = x, .y = rows.positions.in_order(y).contiguous()};
  if (const Likelihood& likelihood = objective.loss()->likelihood())
    likelihood->check(Targets(Rows::targets(rows.data.y, rows.positions), y.options()));
  if (weights.defined())
    rows.weights = checked_weights(beside(like, weights.detach()), count, what);
  return rows;
}

Tensor rows_by_weight(const Tensor& weights, std::int64_t wanted) {
  const Tensor reach = on_host(weights).cumsum(0);
  const std::int64_t count = std::min<std::int64_t>(wanted, 20'000);
  const Tensor marks = (torch::arange(count, reach.options()) + 0.5) / static_cast<double>(count);
  return torch::searchsorted(reach, marks * reach[-1]);
}

Data by_weight(const Data& data, const Tensor& weights) {
  if (!weights.defined()) return data;
  // Whole weights count copies, and a short table of counts needs more rows to show its rare ones.
  const auto copies =
      weights.equal(weights.round()) ? weights.sum().clamp_max(1e6).item<std::int64_t>() : 0;
  const Tensor rows =
      rows_by_weight(weights, std::max(weights.size(0), std::min(copies, std::int64_t{2000})))
          .to(data.x.device());
  return {.x = data.x.index_select(0, rows), .y = data.y.index_select(0, rows)};
}

}  // namespace gvi::detail
