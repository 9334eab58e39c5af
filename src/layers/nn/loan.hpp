#pragma once

#include <torch/csrc/autograd/edge.h>

#include <functional>
#include <vector>

#include "gvi/nn/bayesian.hpp"

namespace gvi::detail {

/// Makes a module's parameter stand for another tensor: it has that tensor's values, and passes its
/// gradient on to it.
class Loan {
 public:
  Loan(Tensor parameter, const Tensor& value);

  /// Starts the loan, or ends it.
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

/// Lends each slot's parameter the value that `draw` gives for its block.
std::vector<Loan> loans_of(const std::vector<BayesianModule::Slot>& slots,
                           const std::function<Tensor(const RandomTensor&)>& draw);

/// Runs `work` under the loans. It returns its results, whose backward passes then see the same
/// values, however many other loans come between.
void run_on_loan(std::vector<Loan> loans, const std::function<std::vector<Tensor>()>& work);

/// Makes a leaf of a parameter whose loan an exception in a backward pass left open.
void end_open_loan(const Tensor& parameter);

}  // namespace gvi::detail
