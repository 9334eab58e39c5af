#pragma once

#include "cpu/loops/simd.hpp"

namespace gvi::loops::GVI_ISA {

/// A vector of values with their derivatives in N inputs: forward-mode differentiation.
template <int N>
struct Dual {
  Vec value;
  Vec slope[N];

  static Dual input(Vec value, int index) {
    Dual x{value, {}};
    x.slope[index] = all(1);
    return x;
  }

  /// f(*this), given f's value and derivative here.
  Dual chain(Vec result, Vec derivative) const {
    Dual y{result, {}};
    for (int i = 0; i < N; ++i) y.slope[i] = derivative * slope[i];
    return y;
  }

  friend Dual operator+(Dual a, const Dual& b) {
    a.value += b.value;
    for (int i = 0; i < N; ++i) a.slope[i] += b.slope[i];
    return a;
  }
  friend Dual operator+(Dual a, double b) {
    a.value += static_cast<float>(b);
    return a;
  }
  friend Dual operator*(const Dual& a, double b) {
    return a.chain(a.value * static_cast<float>(b), all(static_cast<float>(b)));
  }
  friend Dual operator*(const Dual& a, const Dual& b) {
    return a.chain(a.value * b.value, b.value) + b.chain(Vec{}, a.value);
  }
  friend Dual operator/(const Dual& a, const Dual& b) {
    const Vec inverse = 1.0F / b.value;
    const Vec ratio = a.value * inverse;
    return a.chain(ratio, inverse) + b.chain(Vec{}, -ratio * inverse);
  }
  friend Dual operator-(const Dual& a, const Dual& b) { return a + b * -1.0; }
  friend Dual operator-(const Dual& a, double b) { return a + -b; }
};

template <int N>
Dual<N> exp(const Dual<N>& x) {
  const Vec y = exp(x.value);
  return x.chain(y, y);
}

template <int N>
Dual<N> expm1(const Dual<N>& x) {
  return x.chain(expm1(x.value), exp(x.value));
}

template <int N>
Dual<N> log1p(const Dual<N>& x) {
  return x.chain(log1p(x.value), 1.0F / (x.value + 1.0F));
}

}  // namespace gvi::loops::GVI_ISA
