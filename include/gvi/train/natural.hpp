#pragma once

#include <torch/optim/optimizer.h>

#include "gvi/objective.hpp"
#include "gvi/train/optimiser.hpp"

namespace gvi {

/// Natural gradients for mean-field and full posteriors, under any divergence, as
/// FitOptions::optimiser. Each variance goes to where the data puts it, wherever it starts. At a
/// learning rate of 0.01, each mean takes a tenth of a Newton step. Point estimates, such as the
/// noise, take Adam's steps. docs/maths.md has the rule; under KL it is that of IVON (Shen et al.
/// 2024).
OptimiserFactory natural_gradient();

struct NaturalGradientOptions {
  double learning_rate = 0.003;
  /// In the whole run, which sets the variances' pace. If it is not known, leave it at 0, and the
  /// pace falls as the steps go by.
  std::int64_t steps = 0;
};

/// The same, for your own loop, in place of torch::optim::AdamW. It trains all of the objective's
/// parameters, and calls its project(). The gradient must be that of a mean loss plus the
/// objective's divergence, as in Terms::total.
class NaturalGradient final : public torch::optim::Optimizer {
 public:
  explicit NaturalGradient(Objective objective, const NaturalGradientOptions& options = {});

  Tensor step(LossClosure closure = nullptr) override;
  void save(torch::serialize::OutputArchive& archive) const override;
  void load(torch::serialize::InputArchive& archive) override;

  /// What save() writes, as plain tensors, and the way to take it back.
  NamedTensors named_state() const;
  void restore(const NamedTensors& state);

 private:
  void restore(std::int64_t taken, std::int64_t steps, double rate,
               const std::vector<Tensor>& tensors);
  /// Gives the parameters the gradients that the rule reads, and makes the rule at first use.
  void attach();

  Objective objective_;
  std::int64_t steps_;
  std::int64_t taken_ = 0;
  NamedTensors trained_;
  std::vector<Tensor> gradients_;
  std::unique_ptr<Optimiser> rule_;
};

}  // namespace gvi
