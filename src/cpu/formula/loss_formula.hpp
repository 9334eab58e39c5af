#pragma once

#include <algorithm>

#include "cpu/formula/match.hpp"

/// A loss as a formula for the vector loops, or the reason why it has none.
namespace gvi::fused {

/// What a loss's formula is to take, for one row.
struct LossInputs {
  std::int64_t outputs;
  std::int64_t targets;
  bool moments;  // whether the outputs are independent Gaussians, rather than drawn
  std::int64_t draws = 1;
  bool weighted = false;
  bool once = false;  // as for a Tape
};

/// A row's expected loss, with the symbols that stand for its inputs.
struct LossFormula {
  static Attempt<LossFormula> of(const Loss& loss, const LossInputs& inputs) {
    detail::Tape tape(inputs.once ? detail::Tape::Use::once : detail::Tape::Use::each_row);
    const auto output = [&] { return tape.input(inputs.outputs, inputs.draws); };
    const detail::SymbolicLatent f{output(), inputs.moments ? output() : Symbol()};
    const Symbol target = tape.input(inputs.targets);
    const Symbol weight = inputs.weighted ? tape.input(1) : Symbol(1);
    const Symbol observed = target.eq(target);  // a missing one is NaN
    const Symbol value =
        weight * loss->symbolic(f, {apply(detail::Operation::where, target, observed), observed});
    if (tape.full()) return Declined{"its formula is too long"};
    if (value.cells().size() != 1) return Declined{"it has no formula for the fused step"};
    for (const auto& parameter : tape.parameters()) {
      if (!is_flat_float(parameter.tensor)) return not_flat_float;
      if (!inputs.once && !holds(*loss.ptr(), parameter.tensor))
        return Declined{"its formula reads a tensor that is not its parameter or buffer"};
    }
    return LossFormula{.formula = Formula::compile(tape, value, {f.mean, f.covariance}),
                       .mean = f.mean,
                       .variance = f.covariance,
                       .target = target,
                       .weight = inputs.weighted ? weight : Symbol(),
                       .parameters = tape.parameters(),
                       .noises = tape.noises(),
                       .is_traced = tape.is_traced};
  }

  Formula formula;
  Symbol mean;
  Symbol variance;  // undefined if the outputs are drawn
  Symbol target;
  Symbol weight;  // undefined if the rows have none
  std::vector<detail::Tape::Parameter> parameters;
  std::vector<detail::Tape::Noise> noises;
  bool is_traced;

 private:
  /// Any other tensor may have been computed from these, and would go stale after one step.
  static bool holds(const torch::nn::Module& module, const Tensor& tensor) {
    const auto same = [&](const Tensor& held) { return held.is_same(tensor); };
    return std::ranges::any_of(module.parameters(), same) ||
           std::ranges::any_of(module.buffers(), same);
  }
};

/// Whether `loss` takes this many outputs and targets.
inline bool suits(const Loss& loss, std::int64_t outputs, std::int64_t targets) {
  const Likelihood& likelihood = loss->likelihood();
  return (!likelihood || likelihood->targets() == targets) && loss->outputs(targets) == outputs;
}

}  // namespace gvi::fused
