#pragma once

#include "cpu/formula/loss_formula.hpp"
#include "cpu/stage/gradients.hpp"
#include "cpu/stage/runner.hpp"

namespace gvi::fused {

/// The loss's part in a fused step: by its formula if it has one, and else under autograd.
class LossStage {
 public:
  /// `y` is `[rows, targets]`. The rows' `weights` may be undefined. There are `draws` of each row.
  LossStage(const ObjectiveImpl& objective, std::optional<LossFormula> formula, Tensor y,
            Tensor weights, std::int64_t draws);

  /// Whether it can take a batch a part at a time.
  bool takes_parts() const { return formula_ && formula_->mean.draws() == 1; }
  /// The formula for one thread, which adds its parameters' gradients to `gradients`.
  std::optional<Formula> formula_for(Gradients& gradients) const;

  /// Whether a formula that was traced from tensor code gives what the loss now does, on some rows.
  /// The code may mix rows, draw numbers or read a member that changes.
  bool trace_holds(const loops::Loops& loops, bool with_gradients) const;
  void drop_formula();

  /// Gathers the batch's targets, and draws what the formula needs.
  void begin(const loops::Loops& loops, std::span<const std::int64_t> batch);
  /// Returns a part's share of the batch's weighted mean loss, and writes its outputs' gradients.
  double run(const loops::Loops& loops, Formula& formula, const Outputs& outputs,
             const Part& part) const;
  /// The whole batch's loss under autograd. `slopes` gets its gradient in `output`.
  double run(const Latent& output, const Latent& slopes, Gradients& gradients);

 private:
  /// As run(), for a loss that is the mean over draws. Only evaluate() is under autograd.
  double run_on_draws(const Latent& output, const Latent& slopes, Gradients& gradients);
  /// The weighted mean of `losses`, `[..., rows]`, and its gradient in each of the `leaves`.
  std::pair<double, std::vector<Tensor>> differentiate(const Tensor& losses,
                                                       const std::vector<Tensor>& leaves,
                                                       Gradients& gradients) const;

  Loss loss_;
  double loss_weight_;
  std::optional<LossFormula> formula_;
  Tensor all_targets_;
  Tensor all_weights_;
  std::int64_t width_;   // of the targets
  std::int64_t passes_;  // the times that the formula runs on each row
  std::optional<bool> takes_draws_;

  std::int64_t rows_ = 0;  // in the batch
  std::vector<float> targets_;
  std::vector<float> weights_;
  std::vector<std::vector<float>> noises_;
};

}  // namespace gvi::fused
