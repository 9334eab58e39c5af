#pragma once

#include "cpu/formula/formula.hpp"
#include "gvi/divergence/divergence.hpp"

/// VariationalAdam's step as one pass over all the weights, on LibTorch's threads.
namespace gvi::fused {

/// Parameters of one dtype on one device, whose state lies side by side in flat tensors.
struct FlatWeights {
  struct Part {
    Tensor parameter;
    std::int64_t offset;
    Tensor prior_sd;  // a float64 scalar on the CPU; 0 for a point

    bool is_point() const { return *prior_sd.const_data_ptr<double>() == 0; }
    bool has_gradient() const { return parameter.requires_grad() && parameter.grad().defined(); }
    Tensor of(const Tensor& flat) const {
      return flat.narrow(0, offset, parameter.numel()).view(parameter.sizes());
    }
  };

  std::vector<Part> parts;
  Tensor mean, prior_mean;
  Tensor curvature;      // of one row's loss, so that the divergence's weight may change
  Tensor first, second;  // Adam's moments
};

/// A divergence's slopes at any coordinate.
struct CoordinateFormula {
  /// Empty unless the divergence is a sum of one formula over coordinates.
  static std::optional<CoordinateFormula> of(const Divergence& divergence);

  Formula formula;
  Symbol shift, log_ratio, prior_log_scale;
};

/// Whether pass_over() can take them as they now stand.
bool is_fusable(const FlatWeights& weights);

/// Whether no value is infinite or NaN.
bool is_finite(const Tensor& gradient);

/// With `updates`, takes a step on each part that has a gradient. With `draws`, it then leaves a
/// draw from the innermost RandomScope in each trainable parameter, and else the mean. `formula` is
/// null under KL.
loops::WeightSums pass_over(const FlatWeights& weights, const loops::WeightUpdate& update,
                            const CoordinateFormula* formula, bool updates, bool draws);

}  // namespace gvi::fused
