#include "base/simd/normal.hpp"
#include "base/simd/vector.hpp"

namespace gvi::loops::GVI_ISA {

/// MurmurHash3's finaliser, a bijection in which every input bit flips half of the output bits.
inline Bits scramble(Bits x) {
  x = (x ^ (x >> 16U)) * 0x85ebca6bU;
  x = (x ^ (x >> 13U)) * 0xc2b2ae35U;
  return x ^ (x >> 16U);
}

/// In (0, 1].
inline Vec uniform(Bits bits) {
  return (__builtin_convertvector(__builtin_bit_cast(Ints, bits >> 1U), Vec) + 0.5F) * 0x1p-31F;
}

/// Box-Muller on a keyed hash of the position. Each run of 32 outputs is 16 cosines and then their
/// 16 sines, whatever the vector width.
///
/// It takes three passes over a few runs, because one long chain of dependent instructions would
/// leave the processor waiting.
inline void normal(std::uint64_t seed, float* out, std::int64_t count, std::int64_t start) {
  const auto low = static_cast<std::uint32_t>(seed + start);
  const auto high = static_cast<std::uint32_t>(seed >> 32U);
  constexpr std::int64_t most = 32;  // pairs of vectors at a time
  constexpr std::int64_t per_run = widest_vector / lanes;
  Bits first[most];
  Bits second[most];
  Vec length[most];
  for (std::int64_t begin = 0; begin < count; begin += most * 2 * lanes) {
    const auto place = [&](std::int64_t k) {
      return begin + k / per_run * normal_run + k % per_run * lanes;
    };
    const std::int64_t left = (count - begin + normal_run - 1) / normal_run * per_run;
    const std::int64_t pairs = left < most ? left : most;
    for (std::int64_t k = 0; k < pairs; ++k) {
      const Bits position =
          __builtin_bit_cast(Bits, lane_numbers()) + (low + static_cast<std::uint32_t>(place(k)));
      first[k] = scramble(scramble(position) ^ high);
      second[k] = scramble(scramble(position + std::uint32_t{widest_vector}) ^ high);
    }
    for (std::int64_t k = 0; k < pairs; ++k) {
      const Vec square = at_least(-2.0F * log(uniform(first[k])), 1e-30F);
      length[k] = square * inverse_sqrt(square);
    }
    for (std::int64_t k = 0; k < pairs; ++k) {
      // The angle covers half a turn, and the spare bit picks the half.
      const Vec radius = (second[k] & 1U) != 0U ? length[k] : -length[k];
      const Vec a = (uniform(second[k]) - 0.5F) * 3.14159265F;
      const Vec t = a * a;
      const Vec cosine =
          polynomial(t, 1.0F, -1 / 2.0F, 1 / 24.0F, -1 / 720.0F, 1 / 40320.0F, -1 / 3628800.0F);
      const Vec sine = a + a * t *
                               polynomial(t, -1 / 6.0F, 1 / 120.0F, -1 / 5040.0F, 1 / 362880.0F,
                                          -1 / 39916800.0F);
      const std::int64_t i = place(k);
      if (count > i) store(out + i, radius * cosine, count - i);
      if (count > i + widest_vector)
        store(out + i + widest_vector, radius * sine, count - i - widest_vector);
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
