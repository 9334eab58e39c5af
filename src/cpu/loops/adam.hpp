#pragma once

#include "cpu/loops/simd.hpp"

namespace gvi::loops::GVI_ISA {

inline void adam(const AdamUpdate& update, std::int64_t size, float* value, float* gradient,
                 float* first, float* second) {
  [[maybe_unused]] const FlushSubnormals flush;
  const auto [rate, epsilon, beta1, beta2] = update;
  for (std::int64_t i = 0; i < size; i += lanes) {
    const std::int64_t left = size - i;
    const Vec g = load(gradient + i, left);
    const Vec m = beta1 * load(first + i, left) + (1 - beta1) * g;
    const Vec v = beta2 * load(second + i, left) + (1 - beta2) * g * g;
    store(first + i, m, left);
    store(second + i, v, left);
    store(gradient + i, Vec{}, left);
    add_to(value + i, -rate * m / (sqrt(v) + epsilon), left);
  }
}

}  // namespace gvi::loops::GVI_ISA
