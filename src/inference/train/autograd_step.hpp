#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "cpu/loops/loops.hpp"
#include "gvi/train/fit.hpp"

namespace gvi::detail {

using StepValue = Epoch;

/// An objective as the trainer sees it.
class Step {
 public:
  explicit Step(std::vector<Tensor> trainable);
  virtual ~Step() = default;
  Step(const Step&) = delete;
  Step& operator=(const Step&) = delete;

  /// Evaluates the objective on these rows, and adds its gradient to `gradients`.
  virtual StepValue gradient(std::span<const std::int64_t> batch) = 0;
  virtual void project() = 0;

  std::vector<Tensor> parameters;
  std::vector<Tensor> gradients;
  std::vector<Tensor> buffers;  // other state that a step changes
};

/// A step by autograd, which is the definition.
class AutogradStep final : public Step {
 public:
  AutogradStep(std::vector<Tensor> trainable, Data data, std::function<Terms(const Data&)> terms,
               std::function<void()> project);
  ~AutogradStep() override;

  StepValue gradient(std::span<const std::int64_t> batch) override;
  void project() override { project_(); }

 private:
  Data data_;
  std::function<Terms(const Data&)> terms_;
  std::function<void()> project_;
};

/// For this many rows, and a network with or without a GP layer.
std::int64_t default_batch_size(std::int64_t rows, bool gp);

/// Runs the epochs. `options` has its epochs and batch size filled in.
FitSummary train(Step& step, std::int64_t rows, const FitOptions& options);

}  // namespace gvi::detail
