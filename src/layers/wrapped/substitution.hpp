#pragma once

#include <torch/csrc/autograd/edge.h>

#include <functional>
#include <vector>

#include "gvi/nn/bayesian.hpp"

namespace gvi::detail {

/// Makes a module's parameter stand for another tensor: it has that tensor's values, and passes its
/// gradient on to it.
class Substitution {
 public:
  Substitution(Tensor parameter, const Tensor& value);

  /// Starts the substitution, or ends it.
  void swap();
  /// The node of the graph that the parameter's gradient goes to; null if there is no graph.
  const torch::autograd::Node* receiver() const { return receiver_; }

 private:
  Tensor parameter_;
  const torch::autograd::Node* receiver_;
  // Whichever of the two states the parameter does not have now.
  Tensor data_;
  torch::autograd::Edge edge_;
};

/// Substitutes, for each slot's parameter, the value that `draw` gives for its block.
std::vector<Substitution> substitutions_of(const std::vector<BayesianModule::Slot>& slots,
                                           const std::function<Tensor(const RandomTensor&)>& draw);

/// Runs `work` under the substitutions. The backward passes from the tensors that it returns see
/// the same values, however many other substitutions come between.
void run_substituted(std::vector<Substitution> substitutions,
                     const std::function<std::vector<Tensor>()>& work);

/// Makes the parameter a leaf again, after an exception in a backward pass left it substituted.
void end_substitution(const Tensor& parameter);

}  // namespace gvi::detail
