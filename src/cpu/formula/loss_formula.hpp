#pragma once

#include "cpu/formula/match.hpp"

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
  static Attempt<LossFormula> of(const Loss& loss, const LossInputs& inputs);

  Formula formula;
  Symbol mean;
  Symbol variance;  // undefined if the outputs are drawn
  Symbol target;
  Symbol weight;  // undefined if the rows have none
  std::vector<detail::Tape::Parameter> parameters;
  std::vector<detail::Tape::Noise> noises;
};

/// Whether `loss` takes this many outputs and targets.
bool suits(const Loss& loss, std::int64_t outputs, std::int64_t targets);

}  // namespace gvi::fused
