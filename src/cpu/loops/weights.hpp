#pragma once

#include "cpu/loops/first_layer.hpp"
#include "cpu/loops/program.hpp"

/// Linear-ReLU-Linear with one output, under whole draws of its weights. In the scratch buffer,
/// `mean` holds the weights' sds and `variance` the drawn weights.
namespace gvi::loops::GVI_ISA {

inline void draw_weights(const Tail& tail, const TailScratch& s, const float* first_noise,
                         const float* last_noise) {
  for (std::int64_t i = 0; i <= s.width; ++i) {
    const float* mean = i < s.width ? tail.first.mean + i * tail.hidden : tail.last.mean;
    const float* noise = i < s.width ? first_noise + i * tail.hidden : last_noise;
    const float* sd = s.mean + i * s.stride;
    float* drawn = s.variance + i * s.stride;
    const std::int64_t whole = tail.hidden / lanes * lanes;
    const std::int64_t left = tail.hidden - whole;
#pragma GCC unroll 1
    for (std::int64_t j = 0; j < whole; j += lanes)
      store(drawn + j, load(mean + j) + load(sd + j) * load(noise + j));
    if (left == 0) continue;
    store(drawn + whole, load(mean + whole, left) + load(sd + whole) * load(noise + whole, left));
  }
}

inline double weights_step(const Tail& tail, const WeightDraws& draws, const Rows& rows,
                           const Program& loss, float weight) {
  [[maybe_unused]] const FlushSubnormals flush;
  const TailScratch s(tail, rows.count);
  const std::int64_t hidden = tail.hidden;
  const std::int64_t stride = s.stride;
  unpack(tail, s, rows.count);
  for (std::int64_t i = 0; i <= s.width; ++i) {
    for (std::int64_t j = 0; j < hidden; j += lanes)
      store(s.mean + i * stride + j, sqrt(load(s.variance + i * stride + j)));
  }
  const float bias_sd = exp(all(0.5F * tail.last.log_variance[hidden]))[0];
  const float* out_weights = s.variance + s.width * stride;
  // Passes the gradient of drawn weights, in line i of `block`, on to their means and log
  // variances.
  const auto chain = [hidden, stride](const Block& block, const float* sd, const float* noise) {
    return [=](std::int64_t i, std::int64_t j, Vec gradient) {
      const std::int64_t at = i * hidden + j;
      add_to(block.d_mean + at, gradient, hidden - j);
      add_to(block.d_log_variance + at,
             0.5F * gradient * load(sd + i * stride + j) * load(noise + at, hidden - j),
             hidden - j);
    };
  };

  double total = 0;
  for (std::int64_t draw = 0; draw < draws.count; ++draw) {
    const float* first_noise = draws.first_noise + draw * tail.first.size;
    const float* last_noise = draws.last_noise + draw * tail.last.size;
    draw_weights(tail, s, first_noise, last_noise);
    product(s.x, s.width, 1, s.variance, stride, rows.count, s.width, hidden,
            [out = s.unit_mean, stride](std::int64_t r, std::int64_t j, Vec v) {
              store(out + r * stride + j, at_least(v, 0.0F));
            });
    const float bias_offset = bias_sd * last_noise[hidden];
    for (std::int64_t r = 0; r < rows.count; r += lanes) {
      Vec f[lanes] = {};
      for (std::int64_t j = 0; j < hidden; j += lanes) {
        const Vec w = load(out_weights + j);
#pragma GCC unroll 16
        for (std::int64_t i = 0; i < lanes; ++i) {
          if (r + i < rows.count) f[i] += load(s.unit_mean + (r + i) * stride + j) * w;
        }
      }
      store(rows.mean + r, sums(f) + tail.last.mean[hidden] + bias_offset, rows.count - r);
    }
    total += run_program(loss, rows.count, weight);

    for (std::int64_t j = 0; j < hidden; j += lanes) {
      const Vec w = load(out_weights + j);
      Vec d_w{};
      for (std::int64_t r = 0; r < rows.count; ++r) {
        const Vec h = load(s.unit_mean + r * stride + j);
        d_w += rows.d_mean[r] * h;
        store(s.pre_mean + r * stride + j, h > 0.0F ? rows.d_mean[r] * w : Vec{});
      }
      chain(tail.last, s.mean + s.width * stride, last_noise)(0, j, d_w);
    }
    Vec d_bias{};
    for (std::int64_t r = 0; r < rows.count; r += lanes)
      d_bias += load(rows.d_mean + r, rows.count - r);
    tail.last.d_mean[hidden] += sum(d_bias);
    tail.last.d_log_variance[hidden] += 0.5F * sum(d_bias) * bias_offset;
    product(s.x, 1, s.width, s.pre_mean, stride, s.width, rows.count, hidden,
            chain(tail.first, s.mean, first_noise));
  }
  return total;
}

}  // namespace gvi::loops::GVI_ISA
