#pragma once

#include "cpu/loops/first_layer.hpp"

/// One draw of Linear-ReLU-Linear by local reparameterisation, for any number of outputs.
namespace gvi::loops::GVI_ISA {

/// One output's weights, gathered into lines with the bias last, and its noise over twice its sd.
struct OutputScratch {
  OutputScratch(const Tail& tail, const Draw& draw, std::int64_t output)
      : mean(draw.scratch + output * (2 * padded(tail.hidden + 1) + Draw::stride)),
        variance(mean + padded(tail.hidden + 1)),
        noise_slope(variance + padded(tail.hidden + 1)) {}

  float* mean;
  float* variance;
  float* noise_slope;
};

inline void draw_forward(const Tail& tail, const Draw& draw) {
  [[maybe_unused]] const FlushSubnormals flush;
  const TailScratch s(tail, draw.rows);
  const std::int64_t hidden = tail.hidden;
  first_forward(tail, s, draw.rows);
  for (std::int64_t r = 0; r < draw.rows; ++r) {
    for (std::int64_t j = 0; j < hidden; j += lanes) {
      const std::int64_t at = r * s.stride + j;
      const Vec noise = load(draw.hidden_noise + r * hidden + j, hidden - j);
      const Vec variance = load(s.pre_variance + at) + 1e-24F;
      const Vec noise_over_sd = noise * inverse_sqrt(variance);
      store(s.unit_mean + at, at_least(load(s.pre_mean + at) + variance * noise_over_sd, 0.0F));
      store(s.pdf_over_sd + at, 0.5F * noise_over_sd);
    }
  }
  for (std::int64_t o = 0; o < draw.outputs; ++o) {
    const OutputScratch out(tail, draw, o);
    for (std::int64_t j = 0; j <= hidden; ++j) {
      out.mean[j] = tail.last.mean[j * draw.outputs + o];
      out.variance[j] = tail.last.log_variance[j * draw.outputs + o];
    }
    for (std::int64_t j = 0; j <= hidden; j += lanes) {
      store(out.variance + j, exp(load(out.variance + j, hidden + 1 - j)));
    }
    for (std::int64_t r = 0; r < draw.rows; ++r) {
      Vec mean{};
      Vec variance{};
      for (std::int64_t j = 0; j < hidden; j += lanes) {
        const Vec h = load(s.unit_mean + r * s.stride + j);
        mean += h * load(out.mean + j);
        variance += h * h * load(out.variance + j);
      }
      const float sd = __builtin_sqrtf(sum(variance) + out.variance[hidden] + 1e-24F);
      const float noise = draw.output_noise[r * draw.outputs + o];
      draw.f[o * Draw::stride + r] = sum(mean) + out.mean[hidden] + sd * noise;
      out.noise_slope[r] = 0.5F * noise / sd;
    }
  }
}

inline void draw_backward(const Tail& tail, const Draw& draw) {
  [[maybe_unused]] const FlushSubnormals flush;
  const TailScratch s(tail, draw.rows);
  const std::int64_t hidden = tail.hidden;
  for (std::int64_t o = 0; o < draw.outputs; ++o) {
    const OutputScratch out(tail, draw, o);
    const float* d_f = draw.d_f + o * Draw::stride;
    for (std::int64_t j = 0; j < hidden; j += lanes) {
      const Vec w = load(out.mean + j);
      const Vec twice_u = 2.0F * load(out.variance + j);
      Vec d_w{};
      Vec d_u{};
      for (std::int64_t r = 0; r < draw.rows; ++r) {
        const std::int64_t at = r * s.stride + j;
        const Vec h = load(s.unit_mean + at);
        const Vec through_variance = d_f[r] * out.noise_slope[r] * h;
        d_w += d_f[r] * h;
        d_u += through_variance * h;
        const Vec d_h = d_f[r] * w + through_variance * twice_u;
        const Vec total = (o == 0 ? Vec{} : load(s.pre_mean + at)) + (h > 0.0F ? d_h : Vec{});
        store(s.pre_mean + at, total);
        if (o + 1 == draw.outputs) store(s.pre_variance + at, total * load(s.pdf_over_sd + at));
      }
      d_u *= 0.5F * twice_u;
      for (std::int64_t i = 0; i < lanes && j + i < hidden; ++i) {
        tail.last.d_mean[(j + i) * draw.outputs + o] += d_w[i];
        tail.last.d_log_variance[(j + i) * draw.outputs + o] += d_u[i];
      }
    }
    Vec d_bias{};
    Vec d_bias_variance{};
    for (std::int64_t r = 0; r < draw.rows; r += lanes) {
      d_bias += load(d_f + r, draw.rows - r);
      d_bias_variance += load(d_f + r, draw.rows - r) * load(out.noise_slope + r, draw.rows - r);
    }
    tail.last.d_mean[hidden * draw.outputs + o] += sum(d_bias);
    tail.last.d_log_variance[hidden * draw.outputs + o] +=
        out.variance[hidden] * sum(d_bias_variance);
  }
  first_backward(tail, s, draw.rows);
}

}  // namespace gvi::loops::GVI_ISA
