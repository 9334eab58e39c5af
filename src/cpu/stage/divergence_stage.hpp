#pragma once

#include "cpu/formula/divergence_formula.hpp"
#include "cpu/stage/gradients.hpp"

namespace gvi::fused {

/// One block's part in a fused step: by its formula if it has one, and else under autograd.
class DivergenceStage {
 public:
  /// `gradients` must outlive it.
  DivergenceStage(ObjectiveImpl::Block block, const MeanField& posterior,
                  const ObjectiveOptions& options, std::optional<DivergenceFormula> formula,
                  Gradients& gradients);

  /// Returns the weighted divergence over the rows, and adds `factor` times its gradient.
  double run(const loops::Loops& loops, double factor);
  void project();

 private:
  ObjectiveImpl::Block block_;
  MeanField posterior_;
  double weight_;
  std::int64_t draws_;
  std::optional<DivergenceFormula> formula_;
  Gradients& gradients_;
  loops::Block pointers_;
  bool bounded_;
  Tensor
      most_log_variance_;  // for each coordinate; undefined if the divergence itself must project
};

}  // namespace gvi::fused
