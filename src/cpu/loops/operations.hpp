#pragma once

#include <math.h>  // NOLINT(modernize-deprecated-headers): only C's own functions are safe here

#include "base/operation.hpp"
#include "base/simd/doubles.hpp"

/// What each of a tape's operations computes, on a vector of floats or of doubles, or on one
/// double.
namespace gvi::loops::GVI_ISA {

template <class V>
[[gnu::always_inline]] inline V by_lane(V x, auto function) {
  if constexpr (sizeof(V) == sizeof(double)) {
    return function(x);
  } else {
#pragma GCC unroll 1
    for (unsigned i = 0; i < sizeof(V) / sizeof(x[0]); ++i) x[i] = function(x[i]);
    return x;
  }
}

inline double log_gamma(double x) {
  int sign = 0;  // lgamma itself writes a global, which would race
  return lgamma_r(x, &sign);
}

/// By reflection, recurrence, and then Abramowitz and Stegun 6.3.18.
inline double digamma(double x) {
  double shift = x < 0 ? -M_PI / __builtin_tan(M_PI * x) : 0;
  if (x < 0) x = 1 - x;
  while (x < 10) shift -= 1 / x++;
  const double t = 1 / (x * x);
  const double tail = 1 / 252.0 - t * (1 / 240.0 - t * (1 / 132.0 - t * (691 / 32760.0)));
  return shift + __builtin_log(x) - 0.5 / x - t * (1 / 12.0 - t * (1 / 120.0 - t * tail));
}

template <class V>
struct Functions;

/// Unlike the plain ones, these are not finite where a tensor's are not, so that no fault is
/// hidden.
template <>
struct Functions<Vec> {
  static Vec overflowed(Vec x, Vec result) { return x > 88.0F ? all(__builtin_inff()) : result; }
  /// Exactly 0 far out, where a wild row's huge slope would multiply it.
  static Vec exp(Vec x) { return x < -87.0F ? Vec{} : overflowed(x, GVI_ISA::exp(x)); }
  static Vec expm1(Vec x) { return overflowed(x, GVI_ISA::expm1(x)); }
  static Vec log(Vec x) {
    const Vec outside = x == 0.0F ? all(-__builtin_inff()) : all(__builtin_nanf(""));
    return x > 0.0F ? GVI_ISA::log(x) + x * 0.0F : outside;
  }
  static Vec log1p(Vec x) { return GVI_ISA::log1p(x); }
  static Vec sqrt(Vec x) { return GVI_ISA::sqrt(x); }
  static Vec abs(Vec x) { return GVI_ISA::abs(x); }
  static Vec atan(Vec x) { return GVI_ISA::atan(x); }
  static Vec erfc(Vec x) { return GVI_ISA::erfc(x); }
};

template <>
struct Functions<double> {
  static double exp(double x) { return __builtin_exp(x); }
  static double expm1(double x) { return __builtin_expm1(x); }
  static double log(double x) { return __builtin_log(x); }
  static double log1p(double x) { return __builtin_log1p(x); }
  static double sqrt(double x) { return __builtin_sqrt(x); }
  static double abs(double x) { return __builtin_fabs(x); }
  static double atan(double x) { return __builtin_atan(x); }
  static double erfc(double x) { return __builtin_erfc(x); }
};

template <>
struct Functions<Doubles> {
  static Doubles exp(Doubles x) { return exp_less(x, 0); }
  static Doubles expm1(Doubles x) { return exp_less(x, 1); }
  static Doubles log(Doubles x) { return GVI_ISA::log(x); }
  static Doubles log1p(Doubles x) { return GVI_ISA::log1p(x); }
  static Doubles sqrt(Doubles x) { return GVI_ISA::sqrt(x); }
  static Doubles abs(Doubles x) { return GVI_ISA::abs(x); }
  static Doubles atan(Doubles x) { return by_lane(x, Functions<double>::atan); }
  static Doubles erfc(Doubles x) { return by_lane(x, Functions<double>::erfc); }
};

/// Calls `use` with the operation as a function of two values of type V. An operation that is no
/// such function, as a total is not, copies the first.
template <class V>
[[gnu::always_inline]] inline void with_function(detail::Operation operation, const auto& use) {
  using F = Functions<V>;
  using enum detail::Operation;
  switch (operation) {
    case add:
      return use([](V x, V y) { return x + y; });
    case multiply:
      return use([](V x, V y) { return x * y; });
    case divide:
      return use([](V x, V y) { return x / y; });
    case maximum:  // NaN if either is
      return use([](V x, V y) { return x > y ? x : (x <= y ? y : x + y); });
    case greater:
      return use([](V x, V y) { return x > y ? V{} + 1 : V{}; });
    case equal:
      return use([](V x, V y) { return x == y ? V{} + 1 : V{}; });
    case where:
      return use([](V x, V y) { return y != V{} ? x : V{}; });
    case abs:
      return use([](V x, V /*y*/) { return F::abs(x); });
    case sign:
      return use([](V x, V /*y*/) { return x > V{} ? V{} + 1 : (x < V{} ? V{} - 1 : x); });
    case atan:
      return use([](V x, V /*y*/) { return F::atan(x); });
    case erfc:
      return use([](V x, V /*y*/) { return F::erfc(x); });
    case exp:
      return use([](V x, V /*y*/) { return F::exp(x); });
    case expm1:
      return use([](V x, V /*y*/) { return F::expm1(x); });
    case log:
      return use([](V x, V /*y*/) { return F::log(x); });
    case log1p:
      return use([](V x, V /*y*/) { return F::log1p(x); });
    case sqrt:
      return use([](V x, V /*y*/) { return F::sqrt(x); });
    case sigmoid:
      return use([](V x, V /*y*/) { return 1 / (1 + F::exp(-x)); });
    case log_add_exp:
      return use([](V x, V y) {
        return (x > y ? x : y) + F::log1p(F::exp(x == y ? V{} : -F::abs(x - y)));
      });
    case lgamma:
      return use([](V x, V /*y*/) { return by_lane(x, log_gamma); });
    case digamma:
      return use([](V x, V /*y*/) { return by_lane(x, GVI_ISA::digamma); });
    case sin:
      return use(
          [](V x, V /*y*/) { return by_lane(x, [](double a) { return __builtin_sin(a); }); });
    case cos:
      return use(
          [](V x, V /*y*/) { return by_lane(x, [](double a) { return __builtin_cos(a); }); });
    case floor:
      return use(
          [](V x, V /*y*/) { return by_lane(x, [](double a) { return __builtin_floor(a); }); });
    default:
      return use([](V x, V /*y*/) { return x; });
  }
}

}  // namespace gvi::loops::GVI_ISA
