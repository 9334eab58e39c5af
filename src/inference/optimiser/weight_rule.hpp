#pragma once

#include "cpu/fused/weight_pass.hpp"

/// VariationalAdam's rule in tensor operations, which is its definition.
namespace gvi::detail {

using fused::FlatWeights;

/// The prior's sd unless one is given: that of a usual initialisation.
double usual_prior_sd(at::IntArrayRef shape);

/// The figures of a step that depend on earlier gradients. They are float32 scalars on the weights'
/// device, so that nothing waits for it. loops::WeightUpdate says what each is.
struct StepFigures {
  Tensor data_share, next_data_share, squares_to_curvature, clipping;
};

class WeightRule {
 public:
  /// `prior` is empty if the weights' own Gaussian one applies.
  WeightRule(const Divergence& divergence, Prior prior, bool fuses);

  /// Whether several parameters may share flat tensors. A joint divergence takes each alone.
  bool factorises() const { return formula_.has_value() && !prior_; }

  /// As fused::pass_over, in a number of operations that does not grow with the parts. It returns
  /// the three loops::WeightSums.
  Tensor pass_over(const FlatWeights& weights, loops::WeightUpdate update,
                   const StepFigures& figures, bool updates, bool draws) const;

 private:
  /// The divergence's slopes in the means and in the logs of the sds.
  std::pair<Tensor, Tensor> slopes(const FlatWeights& weights, const Tensor& prior_precision,
                                   const Tensor& log_sd) const;
  Tensor update_all(const FlatWeights& weights, const loops::WeightUpdate& update,
                    const StepFigures& figures, const Tensor& prior_precision,
                    const Tensor& is_random) const;

  Divergence divergence_;
  Prior prior_;
  bool fuses_;
  bool is_kl_;
  std::optional<fused::CoordinateFormula> formula_;
};

}  // namespace gvi::detail
