#pragma once

#include "base/simd/instruction_set.hpp"

// The vector loop behind gvi::normal, compiled once for each instruction set.
namespace gvi::loops {

constexpr std::int64_t normal_run = 2 * widest_vector;

template <InstructionSet>
void normal_loop(std::uint64_t seed, float* out, std::int64_t count, std::int64_t start);

#ifndef GVI_ISA
/// Standard normal draws, a function of `seed` and position alone. The first position, `start`, is
/// a multiple of `normal_run`.
inline void normal(std::uint64_t seed, float* out, std::int64_t count,
                   InstructionSet set = instruction_sets().front(), std::int64_t start = 0) {
  with_instruction_set(set,
                       [&]<InstructionSet Set>() { normal_loop<Set>(seed, out, count, start); });
}
#endif

}  // namespace gvi::loops
