#pragma once

#include <cstdint>
#include <span>

/// A file named *.isa.cpp is compiled once for each instruction set, with GVI_ISA naming the set.
/// All that it defines is in that namespace or specialised on the set, so the linker cannot mix the
/// sets up. For the same reason it uses no inline code from the standard library.
namespace gvi::loops {

enum class InstructionSet : std::uint8_t { baseline, avx2, avx512 };

/// The floats in the widest set's vector.
constexpr std::int64_t widest_vector = 16;

/// `count`, rounded up to whole vectors.
[[gnu::always_inline]] constexpr std::int64_t padded(std::int64_t count) {
  return (count + widest_vector - 1) / widest_vector * widest_vector;
}

/// The sets that this processor has, widest first.
std::span<const InstructionSet> instruction_sets();

/// Calls `visit` with `set` as its template argument.
template <class Visit>
decltype(auto) with_instruction_set([[maybe_unused]] InstructionSet set, Visit visit) {
#ifdef __x86_64__
  if (set == InstructionSet::avx512) return visit.template operator()<InstructionSet::avx512>();
  if (set == InstructionSet::avx2) return visit.template operator()<InstructionSet::avx2>();
#endif
  return visit.template operator()<InstructionSet::baseline>();
}

}  // namespace gvi::loops
