#pragma once

#include "base/simd/instruction_set.hpp"

namespace gvi::loops {

template <InstructionSet>
void normal_loop(std::uint64_t seed, float* out, std::int64_t count);

#ifndef GVI_ISA
/// Standard normal draws, a function of `seed` and position alone.
inline void normal(std::uint64_t seed, float* out, std::int64_t count,
                   InstructionSet set = instruction_sets().front()) {
  with_instruction_set(set, [&]<InstructionSet Set>() { normal_loop<Set>(seed, out, count); });
}
#endif

}  // namespace gvi::loops
