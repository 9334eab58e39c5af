#pragma once

#include "base/simd/instruction_set.hpp"

// The vector loop behind a sampled model's intervals, compiled once for each instruction set.
namespace gvi::loops {

/// One Gaussian of each draw's mixture. Each is `[draws, cells]`.
struct NormalPart {
  const double* log_weight;
  const double* mean;
  const double* sd;
};

/// For each cell, a quantile of the equal mixture over the draws, to a float's precision.
struct MixtureQuantile {
  const NormalPart* parts;
  std::int64_t count;
  std::int64_t draws;
  std::int64_t cells;
  double level;
  double z;        // the standard normal's quantile at that level
  float* scratch;  // three of the widest vectors for each part of each draw
  double* out;
  double* density;  // near that quantile
};

template <InstructionSet>
void mixture_quantile_loop(const MixtureQuantile& job);

#ifndef GVI_ISA
inline void mixture_quantile(const MixtureQuantile& job,
                             InstructionSet set = instruction_sets().front()) {
  with_instruction_set(set, [&]<InstructionSet Set>() { mixture_quantile_loop<Set>(job); });
}
#endif

}  // namespace gvi::loops
