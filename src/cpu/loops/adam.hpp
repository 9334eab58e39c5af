#pragma once

#include "base/simd/vector.hpp"
#include "cpu/loops/loops.hpp"

/// Adam's update, in place and in one pass over the parameters.
namespace gvi::loops::GVI_ISA {

inline void adam(const AdamUpdate& update, std::int64_t size, float* value, const float* gradient,
                 float* first, float* second) {
  [[maybe_unused]] const FlushSubnormals flush;
  const auto rate = static_cast<float>(update.rate);
  const auto epsilon = static_cast<float>(update.epsilon);
  const auto beta1 = static_cast<float>(update.beta1);
  const auto beta2 = static_cast<float>(update.beta2);
  for (std::int64_t i = 0; i < size; i += lanes) {
    const std::int64_t left = size - i;
    const Vec g = load(gradient + i, left);
    const Vec m = beta1 * load(first + i, left) + (1 - beta1) * g;
    const Vec v = beta2 * load(second + i, left) + (1 - beta2) * g * g;
    store(first + i, m, left);
    store(second + i, v, left);
    add_to(value + i, -rate * m * reciprocal(sqrt(v) + epsilon), left);
  }
}

inline void adam_float64(const AdamUpdate& update, std::int64_t size, double* value,
                         const double* gradient, double* first, double* second) {
  const AdamUpdate u = update;
#pragma omp simd
  for (std::int64_t i = 0; i < size; ++i) {
    first[i] = u.beta1 * first[i] + (1 - u.beta1) * gradient[i];
    second[i] = u.beta2 * second[i] + (1 - u.beta2) * gradient[i] * gradient[i];
    value[i] -= u.rate * first[i] / (__builtin_sqrt(second[i]) + u.epsilon);
  }
}

}  // namespace gvi::loops::GVI_ISA
