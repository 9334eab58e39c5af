#pragma once

#include <cstdint>
#include <cstring>
#include <utility>

#ifdef __SSE2__
#include <immintrin.h>
#endif

#include "base/simd/instruction_set.hpp"
#include "base/simd/subnormals.hpp"

/// Float vectors of the instruction set's width, and their elementary functions, good to a few
/// units in the last place.
namespace gvi::loops::GVI_ISA {

#if defined(__AVX512F__)
constexpr int lanes = 16;
#elif defined(__AVX2__)
constexpr int lanes = 8;
#else
constexpr int lanes = 4;
#endif

using Vec = float __attribute__((vector_size(4 * lanes)));
using Ints = std::int32_t __attribute__((vector_size(4 * lanes)));
using Bits = std::uint32_t __attribute__((vector_size(4 * lanes)));

inline Vec all(float x) { return x - Vec{}; }

inline Ints lane_numbers() {
  Ints numbers{};
  for (int i = 0; i < lanes; ++i) numbers[i] = i;
  return numbers;
}

/// All ones in the first `count` lanes.
inline Ints first_lanes(std::int64_t count) {
  return lane_numbers() < static_cast<std::int32_t>(count < lanes ? count : lanes);
}

inline Vec load(const float* from) {
  Vec v;
  std::memcpy(&v, from, sizeof v);
  return v;
}

inline void store(float* to, Vec v) { std::memcpy(to, &v, sizeof v); }

/// Reads at most `count` floats, and zero-fills the other lanes.
inline Vec load(const float* from, std::int64_t count) {
  if (count >= lanes) return load(from);
#if defined(__AVX512F__)
  return _mm512_maskz_loadu_ps(static_cast<__mmask16>(count > 0 ? (1U << count) - 1 : 0), from);
#elif defined(__AVX2__)
  return _mm256_maskload_ps(from, __builtin_bit_cast(__m256i, first_lanes(count)));
#else
  Vec v{};
  for (int i = 0; i < count; ++i) v[i] = from[i];
  return v;
#endif
}

inline void store(float* to, Vec v, std::int64_t count) {
  if (count >= lanes) return store(to, v);
#ifdef __AVX512F__
  _mm512_mask_storeu_ps(to, static_cast<__mmask16>(count > 0 ? (1U << count) - 1 : 0), v);
#else
  for (int i = 0; i < count; ++i) to[i] = v[i];
#endif
}

inline void add_to(float* to, Vec v, std::int64_t count) { store(to, load(to, count) + v, count); }

inline float sum(Vec v) {
#ifdef __AVX512F__
  return _mm512_reduce_add_ps(v);
#else
  for (int half = lanes / 2; half > 0; half /= 2) {
    for (int i = 0; i < half; ++i) v[i] += v[i + half];
  }
  return v[0];
#endif
}

/// The sums of neighbouring lanes of `a`, and then of `b`.
template <int... I>
Vec pair_sums(Vec a, Vec b, std::integer_sequence<int, I...> /*lanes*/) {
  return __builtin_shufflevector(a, b, (2 * I)...) + __builtin_shufflevector(a, b, (2 * I + 1)...);
}

/// Lane i of the result is the sum of v[i]. It is cheaper than a sum() for each, and spoils `v`.
inline Vec sums(Vec (&v)[lanes]) {
#pragma GCC unroll 4
  for (std::int64_t count = lanes / 2; count > 0; count /= 2) {
#pragma GCC unroll 8
    for (std::int64_t i = 0; i < count; ++i)
      v[i] = pair_sums(v[2 * i], v[2 * i + 1], std::make_integer_sequence<int, lanes>());
  }
  return v[0];
}

// Both keep a NaN in `x`.
inline Vec at_most(Vec x, float limit) { return x > limit ? all(limit) : x; }
inline Vec at_least(Vec x, float limit) { return x < limit ? all(limit) : x; }

inline Vec sqrt(Vec x) {
#if defined(__AVX512F__)
  return _mm512_sqrt_ps(x);
#elif defined(__AVX2__)
  return _mm256_sqrt_ps(x);
#else
  for (int i = 0; i < lanes; ++i) x[i] = __builtin_sqrtf(x[i]);
  return x;
#endif
}

/// 1 / sqrt(x), for positive, normal x.
inline Vec inverse_sqrt(Vec x) {
#ifdef __AVX512F__
  const Vec estimate = _mm512_rsqrt14_ps(x);
  return estimate * (1.5F - 0.5F * x * estimate * estimate);
#else
  return 1.0F / sqrt(x);
#endif
}

/// 1 / x, for finite, normal x.
inline Vec reciprocal(Vec x) {
#ifdef __AVX512F__
  const Vec estimate = _mm512_rcp14_ps(x);
  return estimate + estimate * (1.0F - x * estimate);
#else
  return 1.0F / x;
#endif
}

/// exp(x) = scale * (1 + fraction), with scale a power of two.
struct Exponential {
  Vec scale;
  Vec fraction;
};

inline Exponential split_exp(Vec x) {
  constexpr float round_to_integer = 12582912.0F;  // 1.5 * 2^23
  x = at_least(at_most(x, 88.0F), -87.0F);
  const Vec shifted = x * 1.44269504F + round_to_integer;
  const Vec n = shifted - round_to_integer;
  const Vec r = x - n * 0.693359375F + n * 2.12194440e-4F;
  const Vec series =
      0.5F +
      r * (1 / 6.0F + r * (1 / 24.0F + r * (1 / 120.0F + r * (1 / 720.0F + r * (1 / 5040.0F)))));
  return {.scale = __builtin_bit_cast(Vec, (__builtin_bit_cast(Bits, shifted) + 127U) << 23U),
          .fraction = r + r * r * series};
}

inline Vec exp(Vec x) {
  const auto [scale, fraction] = split_exp(x);
  return scale + scale * fraction;
}

inline Vec expm1(Vec x) {
  const auto [scale, fraction] = split_exp(x);
  return (scale - 1.0F) + scale * fraction;
}

/// For positive, normal x.
inline Vec log(Vec x) {
  constexpr std::int32_t root_half = 0x3f3504f3;
  const Ints exponent = (__builtin_bit_cast(Ints, x) - root_half) >> 23;
  const Vec mantissa = __builtin_bit_cast(Vec, __builtin_bit_cast(Ints, x) - exponent * (1 << 23));
  const Vec s = (mantissa - 1.0F) * reciprocal(mantissa + 1.0F);
  const Vec t = s * s;
  return __builtin_convertvector(exponent, Vec) * 0.693147181F +
         s * (2.0F + t * (2 / 3.0F + t * (2 / 5.0F + t * (2 / 7.0F + t * (2 / 9.0F)))));
}

/// NaN at or below -1.
inline Vec log1p(Vec x) {
  const Vec u = x + 1.0F;
  const Vec correction = u < __builtin_inff() ? (x - (u - 1.0F)) / u : u;
  return u > 0.0F ? log(u) + correction : all(__builtin_nanf(""));
}

inline Vec abs(Vec x) { return __builtin_bit_cast(Vec, __builtin_bit_cast(Bits, x) & 0x7fffffffU); }

/// c0 + c1 x + c2 x² and so on.
template <class... Rest>
Vec polynomial(Vec x, float constant, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return all(constant);
  } else {
    return constant + x * polynomial(x, rest...);
  }
}

/// Abramowitz and Stegun 4.4.49.
inline Vec atan(Vec x) {
  const Ints steep = abs(x) > 1.0F;
  const Vec u = steep ? 1.0F / x : x;
  const Vec angle =
      u * polynomial(u * u, 1.0F, -0.3333314528F, 0.1999355085F, -0.1420889944F, 0.1065626393F,
                     -0.07528964F, 0.0429096138F, -0.0161657367F, 0.0028662257F);
  return steep ? (x > 0.0F ? all(1.57079633F) : all(-1.57079633F)) - angle : angle;
}

/// The fit of Press et al. (1992, section 6.2), which keeps its relative accuracy in the tail.
inline Vec erfc(Vec x) {
  const Vec z = at_most(abs(x), 10.0F);
  const Vec t = reciprocal(1.0F + 0.5F * z);
  const Vec tail =
      t * exp(polynomial(t, -1.26551223F, 1.00002368F, 0.37409196F, 0.09678418F, -0.18628806F,
                         0.27886807F, -1.13520398F, 1.48851587F, -0.82215223F, 0.17087277F) -
              z * z);
  return x < 0.0F ? 2.0F - tail : tail;
}

}  // namespace gvi::loops::GVI_ISA
