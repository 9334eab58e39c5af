#pragma once

#include <functional>

#include "gvi/objective.hpp"
#include "layers/step.hpp"

namespace gvi::detail {

/// While it lives, each of a step's parameters has the step's gradient as its grad().
class AttachedGradients {
 public:
  explicit AttachedGradients(const Step& step);
  ~AttachedGradients();
  AttachedGradients(const AttachedGradients&) = delete;
  AttachedGradients& operator=(const AttachedGradients&) = delete;

  void zero() const;

 private:
  const Step& step_;
  std::vector<std::span<std::byte>> bytes_;  // on the CPU, where dispatch would slow a fused step
  std::vector<Tensor> elsewhere_;
};

/// A step by autograd, which is the definition. Its gradients must be attached.
class AutogradStep final : public Step {
 public:
  /// The objective on a batch. Its rows' weights may be undefined.
  using Evaluate = std::function<Terms(const Data& batch, const Tensor& weights)>;

  AutogradStep(NamedTensors trainable, Data data, Evaluate terms, std::function<void()> project);

  StepValue gradient(std::span<const std::int64_t> batch) override;
  void project() override { project_(); }

  Data data;       // the rows that batches are taken from
  Tensor weights;  // theirs, if they have any

 private:
  Evaluate terms_;
  std::function<void()> project_;
};

}  // namespace gvi::detail
