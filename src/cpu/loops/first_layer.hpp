#pragma once

#include "base/simd/vector.hpp"
#include "cpu/loops/loops.hpp"

/// A tail's first layer: the means and variances of its pre-activations, and their gradients.
namespace gvi::loops::GVI_ISA {

/// `Lines` by `Vectors` entries of a matrix product, kept in registers.
template <int Lines, int Vectors, class Emit>
void product_tile(const float* a, std::int64_t line_step, std::int64_t inner_step, const float* b,
                  std::int64_t stride, std::int64_t inner, std::int64_t line, std::int64_t unit,
                  Emit emit) {
  Vec total[Lines][Vectors] = {};
  a += line * line_step;
  b += unit;
  for (std::int64_t k = 0; k < inner; ++k, a += inner_step, b += stride) {
#pragma GCC unroll 8
    for (int i = 0; i < Lines; ++i) {
#pragma GCC unroll 4
      for (std::int64_t j = 0; j < Vectors; ++j) {
        total[i][j] += a[i * line_step] * load(b + j * lanes);
      }
    }
  }
#pragma GCC unroll 8
  for (int i = 0; i < Lines; ++i) {
#pragma GCC unroll 4
    for (std::int64_t j = 0; j < Vectors; ++j) emit(line + i, unit + j * lanes, total[i][j]);
  }
}

/// Calls emit(line, unit, vector) over a[lines, inner] times b[inner, units].
template <class Emit>
void product(const float* a, std::int64_t line_step, std::int64_t inner_step, const float* b,
             std::int64_t stride, std::int64_t lines, std::int64_t inner, std::int64_t units,
             Emit emit) {
  const auto strip = [&]<int Vectors>(std::int64_t unit) {
    std::int64_t line = 0;
    for (; line + 4 <= lines; line += 4) {
      product_tile<4, Vectors>(a, line_step, inner_step, b, stride, inner, line, unit, emit);
    }
    if (line + 2 <= lines) {
      product_tile<2, Vectors>(a, line_step, inner_step, b, stride, inner, line, unit, emit);
      line += 2;
    }
    if (line < lines) {
      product_tile<1, Vectors>(a, line_step, inner_step, b, stride, inner, line, unit, emit);
    }
  };
  constexpr std::int64_t wide = lanes == 16 ? 4 : 2;  // what the registers hold
  std::int64_t unit = 0;
  for (; unit + (wide - 1) * lanes < units; unit += wide * lanes) {
    strip.template operator()<wide>(unit);
  }
  for (; unit < units; unit += lanes) strip.template operator()<1>(unit);
}

inline void unpack(const Tail& tail, const TailScratch& s, std::int64_t rows) {
  for (std::int64_t i = 0; i <= s.width; ++i) {  // the last line suits a one-output layer
    const Block& block = i < s.width ? tail.first : tail.last;
    const std::int64_t start = i < s.width ? i * tail.hidden : 0;
    for (std::int64_t j = 0; j < tail.hidden; j += lanes) {
      const std::int64_t left = tail.hidden - j;
      const Vec variance = exp(load(block.log_variance + start + j, left));
      store(s.mean + i * s.stride + j, load(block.mean + start + j, left));
      store(s.variance + i * s.stride + j, first_lanes(left) ? variance : Vec{});
    }
  }
  for (std::int64_t r = 0; r < rows; ++r) {
    const float* row = tail.x + (tail.chosen != nullptr ? tail.chosen[r] : r) * tail.inputs;
    for (std::int64_t i = 0; i < s.width; i += lanes) {
      const Vec x = first_lanes(tail.inputs - i) ? load(row + i, tail.inputs - i) : all(1);
      store(s.x + r * s.width + i, x, s.width - i);
      store(s.x_squared + r * s.width + i, x * x, s.width - i);
    }
  }
}

inline void first_forward(const Tail& tail, const TailScratch& s, std::int64_t rows) {
  unpack(tail, s, rows);
  const auto into = [stride = s.stride](float* out) {
    return [=](std::int64_t r, std::int64_t j, Vec v) { store(out + r * stride + j, v); };
  };
  product(s.x, s.width, 1, s.mean, s.stride, rows, s.width, tail.hidden, into(s.pre_mean));
  product(s.x_squared, s.width, 1, s.variance, s.stride, rows, s.width, tail.hidden,
          into(s.pre_variance));
}

/// `pre_mean` and `pre_variance` now hold their own gradients.
inline void first_backward(const Tail& tail, const TailScratch& s, std::int64_t rows) {
  const std::int64_t hidden = tail.hidden;
  product(s.x, 1, s.width, s.pre_mean, s.stride, s.width, rows, hidden,
          [out = tail.first.d_mean, hidden](std::int64_t i, std::int64_t j, Vec v) {
            add_to(out + i * hidden + j, v, hidden - j);
          });
  product(s.x_squared, 1, s.width, s.pre_variance, s.stride, s.width, rows, hidden,
          [out = tail.first.d_log_variance, hidden, variance = s.variance, stride = s.stride](
              std::int64_t i, std::int64_t j, Vec v) {
            add_to(out + i * hidden + j, v * load(variance + i * stride + j), hidden - j);
          });
}

}  // namespace gvi::loops::GVI_ISA
