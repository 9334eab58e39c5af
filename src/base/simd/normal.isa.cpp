#include "base/simd/normal.hpp"
#include "base/simd/vector.hpp"

namespace gvi::loops::GVI_ISA {

/// MurmurHash3's finaliser, a bijection in which every input bit flips half of the output bits.
inline Bits scramble(Bits x) {
  x = (x ^ (x >> 16U)) * 0x85ebca6bU;
  x = (x ^ (x >> 13U)) * 0xc2b2ae35U;
  return x ^ (x >> 16U);
}

/// Box-Muller on a keyed hash of the position. Each run of 32 outputs is 16 cosines and then their
/// 16 sines, whatever the vector width.
inline void normal(std::uint64_t seed, float* out, std::int64_t count, std::int64_t start) {
  const auto low = static_cast<std::uint32_t>(seed + start);
  const auto high = static_cast<std::uint32_t>(seed >> 32U);
  const auto uniform = [](Bits bits) {  // in (0, 1]
    return (__builtin_convertvector(__builtin_bit_cast(Ints, bits >> 1U), Vec) + 0.5F) * 0x1p-31F;
  };
  for (std::int64_t run = 0; run < count; run += normal_run) {
    for (std::int64_t i = run; i < run + widest_vector && i < count; i += lanes) {
      const Bits position =
          __builtin_bit_cast(Bits, lane_numbers()) + static_cast<std::uint32_t>(i);
      const Bits first = scramble(scramble(position + low) ^ high);
      const Bits second =
          scramble(scramble(position + (low + std::uint32_t{widest_vector})) ^ high);
      const Vec square = at_least(-2.0F * log(uniform(first)), 1e-30F);
      const Vec length = square * inverse_sqrt(square);
      // The angle covers half a turn, and the spare bit picks the half.
      const Vec radius = (second & 1U) != 0U ? length : -length;
      const Vec a = (uniform(second) - 0.5F) * 3.14159265F;
      const Vec t = a * a;
      const Vec cosine =
          1.0F +
          t * (-1 / 2.0F +
               t * (1 / 24.0F + t * (-1 / 720.0F + t * (1 / 40320.0F - t * (1 / 3628800.0F)))));
      const Vec sine =
          a +
          a * t *
              (-1 / 6.0F +
               t * (1 / 120.0F + t * (-1 / 5040.0F + t * (1 / 362880.0F - t * (1 / 39916800.0F)))));
      store(out + i, radius * cosine, count - i);
      if (count > i + widest_vector) {
        store(out + i + widest_vector, radius * sine, count - i - widest_vector);
      }
    }
  }
}

}  // namespace gvi::loops::GVI_ISA

template <>
void gvi::loops::normal_loop<gvi::loops::InstructionSet::GVI_ISA>(std::uint64_t seed, float* out,
                                                                  std::int64_t count,
                                                                  std::int64_t start) {
  GVI_ISA::normal(seed, out, count, start);
}
