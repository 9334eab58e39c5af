#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "gvi/piece.hpp"

/// What an algorithm needs of an objective, whether autograd or the fast path evaluates it.
namespace gvi::detail {

/// The objective's terms on one batch, per row.
struct StepValue {
  double loss = 0;
  double divergence = 0;

  double total() const { return loss + divergence; }
};

/// An objective as the trainer sees it: a value and a gradient for any batch of rows.
class Step {
 public:
  explicit Step(NamedTensors trainable) : parameters(std::move(trainable)) {
    gradients.reserve(parameters.size());
    for (const auto& [name, parameter] : parameters) {
      gradients.push_back(torch::zeros_like(parameter));
    }
  }
  virtual ~Step() = default;
  Step(const Step&) = delete;
  Step& operator=(const Step&) = delete;

  /// Says that a caller may have changed the pieces since the last step.
  virtual void begin_epoch() {}
  /// Evaluates the objective on these rows, and adds its gradient to `gradients`.
  virtual StepValue gradient(std::span<const std::int64_t> batch) = 0;
  /// Moves the parameters back inside their bounds.
  virtual void project() = 0;

  NamedTensors parameters;
  std::vector<Tensor> gradients;  // one for each parameter
  NamedTensors buffers;           // other state that a step changes
  double divergence_factor = 1;   // multiplies the divergence in the gradient, but not in the value
  bool loss_only = false;         // a fused step then leaves the divergence out altogether
};

/// The module's trainable parameters, each once even if it is registered twice.
NamedTensors trainable_parameters(const torch::nn::Module& module, bool recurse = true);

}  // namespace gvi::detail
