#pragma once

#include "base/simd/vector.hpp"
#include "cpu/loops/loops.hpp"

/// Between a block's mean-field parameters and the weights that a layer multiplies by.
namespace gvi::loops::GVI_ISA {

/// Calls visit(start, count) for each vector. All but the last have a constant count.
template <class Visit>
[[gnu::always_inline]] inline void each_vector(std::int64_t size, Visit visit) {
  std::int64_t i = 0;
#pragma GCC unroll 2
  for (; i + lanes <= size; i += lanes) visit(i, lanes);
  if (i < size) visit(i, size - i);
}

inline void exponentiate(std::int64_t size, const float* x, float factor, float* out) {
  each_vector(size, [=](std::int64_t i, std::int64_t count) {
    store(out + i, exp(factor * load(x + i, count)), count);
  });
}

inline void draw_weights(std::int64_t size, const float* mean, const float* sd, const float* noise,
                         float* weights, float* slope) {
  each_vector(size, [=](std::int64_t i, std::int64_t count) {
    const Vec offset = load(sd + i, count) * load(noise + i, count);
    store(weights + i, load(mean + i, count) + offset, count);
    store(slope + i, 0.5F * offset, count);
  });
}

inline void add_gradient(std::int64_t size, const float* gradient, const float* slope,
                         float* d_mean, float* d_log_variance) {
  each_vector(size, [=](std::int64_t i, std::int64_t count) {
    const Vec g = load(gradient + i, count);
    if (d_mean != nullptr) add_to(d_mean + i, g, count);
    add_to(d_log_variance + i, g * load(slope + i, count), count);
  });
}

}  // namespace gvi::loops::GVI_ISA
