#pragma once

#include "base/simd/vector.hpp"

/// Vectors of doubles, and their elementary functions, good to a few units in the last place.
/// Subnormals count as zero.
namespace gvi::loops::GVI_ISA {

constexpr int double_lanes = lanes / 2;

using Doubles = double __attribute__((vector_size(4 * lanes)));
using Words = std::uint64_t __attribute__((vector_size(4 * lanes)));

inline Doubles load(const double* from) {
  Doubles v;
  std::memcpy(&v, from, sizeof v);
  return v;
}

inline void store(double* to, Doubles v) { std::memcpy(to, &v, sizeof v); }

inline Doubles abs(Doubles x) {
  return __builtin_bit_cast(Doubles, __builtin_bit_cast(Words, x) & 0x7fff'ffff'ffff'ffffULL);
}

inline Doubles sqrt(Doubles x) {
  for (int i = 0; i < double_lanes; ++i) x[i] = __builtin_sqrt(x[i]);
  return x;
}

/// exp(x) less `less`, which is 0 or 1.
inline Doubles exp_less(Doubles x, double less) {
  constexpr double round_to_integer = 6755399441055744.0;  // 1.5 * 2^52
  const Doubles shifted = x * 1.4426950408889634 + round_to_integer;
  const Doubles n = shifted - round_to_integer;
  const Doubles r = x - n * 0.693147180369123816490 - n * 1.90821492927058770002e-10;
  const Doubles s = r * r;
  const Doubles even =
      1 / 2.0 +
      s * (1 / 24.0 +
           s * (1 / 720.0 + s * (1 / 40320.0 + s * (1 / 3628800.0 + s * (1 / 479001600.0)))));
  const Doubles odd =
      1 / 6.0 + s * (1 / 120.0 + s * (1 / 5040.0 + s * (1 / 362880.0 + s * (1 / 39916800.0))));
  const auto scale = __builtin_bit_cast(Doubles, (__builtin_bit_cast(Words, shifted) + 1023) << 52);
  const Doubles result = (scale - less) + scale * (r + s * (even + r * odd));
  return x > 709.0 ? Doubles{} + __builtin_inf() : (x < -708.0 ? Doubles{} - less : result);
}

inline Doubles log(Doubles x) {
  constexpr std::uint64_t root_half = 0x3fe6'a09e'667f'3bcdULL;
  constexpr std::uint64_t one = 0x3ff0'0000'0000'0000ULL;
  const Words exponent = (__builtin_bit_cast(Words, x) + (one - root_half)) >> 52;  // plus 1023
  const auto m = __builtin_bit_cast(Doubles, __builtin_bit_cast(Words, x) - (exponent << 52) + one);
  const Doubles n =
      __builtin_bit_cast(Doubles, exponent | 0x4330'0000'0000'0000ULL) - (0x1p52 + 1023);
  const Doubles s = (m - 1.0) / (m + 1.0);
  const Doubles t = s * s;
  const Doubles u = t * t;
  const Doubles even = 2 + u * (2 / 5.0 + u * (2 / 9.0 + u * (2 / 13.0 + u * (2 / 17.0))));
  const Doubles odd = 2 / 3.0 + u * (2 / 7.0 + u * (2 / 11.0 + u * (2 / 15.0 + u * (2 / 19.0))));
  const Doubles result = n * 0.6931471805599453 + s * (even + t * odd);
  const Doubles outside = x == 0.0 ? Doubles{} - __builtin_inf() : Doubles{} + __builtin_nan("");
  return x > 0.0 ? (x < __builtin_inf() ? result : x) : outside;
}

inline Doubles log1p(Doubles x) {
  const Doubles u = x + 1.0;
  const Doubles correction = (x - (u - 1.0)) / u;
  return log(u) + (abs(correction) < 1.0 ? correction : Doubles{});
}

}  // namespace gvi::loops::GVI_ISA
