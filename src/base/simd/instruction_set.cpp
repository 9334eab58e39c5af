#include "base/simd/instruction_set.hpp"

#include <vector>

namespace gvi::loops {

std::span<const InstructionSet> instruction_sets() {
  static const std::vector<InstructionSet> sets = [] {
    std::vector<InstructionSet> found;
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq")) {
      found.push_back(InstructionSet::avx512);
    }
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
      found.push_back(InstructionSet::avx2);
    }
#endif
    found.push_back(InstructionSet::baseline);
    return found;
  }();
  return sets;
}

}  // namespace gvi::loops
