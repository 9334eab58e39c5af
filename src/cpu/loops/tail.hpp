#pragma once

#include "base/formulas.hpp"
#include "cpu/loops/first_layer.hpp"

/// Exact moments of Linear-ReLU-Linear under mean-field weights, vectorised over hidden units.
namespace gvi::loops::GVI_ISA {

// The units' moments take three passes, because one long chain of dependent instructions would
// leave the processor waiting. Between passes `cdf` holds |mean| / sd, `unit_mean` the density
// there, and `unit_variance` the variable of Abramowitz and Stegun's 26.2.17, good to 7.5e-8.

inline void standardise(const TailScratch& s, std::int64_t at) {
  const Vec mean = load(s.pre_mean + at);
  const Vec variance = load(s.pre_variance + at) + 1e-24F;
  const Vec inverse_sd = inverse_sqrt(variance);
  store(s.pre_variance + at, variance * inverse_sd);
  store(s.pdf_over_sd + at, inverse_sd);
  store(s.cdf + at, at_most((mean > 0.0F ? mean : -mean) * inverse_sd, 9.0F));
}

inline void find_density(const TailScratch& s, std::int64_t at) {
  const Vec distance = load(s.cdf + at);
  store(s.unit_mean + at,
        exp(-0.5F * distance * distance - static_cast<float>(formulas::half_log_two_pi)));
  store(s.unit_variance + at, reciprocal(1.0F + 0.2316419F * distance));
}

inline void activate(const TailScratch& s, std::int64_t at) {
  const Vec mean = load(s.pre_mean + at);
  const Vec sd = load(s.pre_variance + at);
  const Vec inverse_sd = load(s.pdf_over_sd + at);
  const Vec distance = load(s.cdf + at);
  const Vec density = load(s.unit_mean + at);
  const Vec t = load(s.unit_variance + at);
  const Ints active = mean > 0.0F;
  const Vec upper =
      density * t *
      (0.31938153F +
       t * (-0.356563782F + t * (1.781477937F + t * (-1.821255978F + t * 1.330274429F))));
  const auto unit =
      formulas::relu_moments(mean, sd, active ? all(1) : Vec{}, distance, density, upper);
  store(s.unit_mean + at, unit.mean);
  store(s.unit_variance + at, at_least(unit.variance, 0.0F));
  store(s.cdf + at, active ? 1.0F - upper : upper);
  store(s.pdf_over_sd + at, density * inverse_sd);
}

inline void tail_forward(const Tail& tail, const Rows& rows) {
  [[maybe_unused]] const FlushSubnormals flush;
  const TailScratch s(tail, rows.count);
  const std::int64_t hidden = tail.hidden;
  first_forward(tail, s, rows.count);

  const auto each_unit = [&](std::int64_t first_row, auto pass) {
    for (std::int64_t r = first_row; r < first_row + 8 && r < rows.count; ++r) {
      for (std::int64_t j = 0; j < hidden; j += lanes) pass(r * s.stride + j);
    }
  };
  for (std::int64_t r = 0; r < rows.count; r += 8) {
    each_unit(r, [&](std::int64_t at) { standardise(s, at); });
    each_unit(r, [&](std::int64_t at) { find_density(s, at); });
    each_unit(r, [&](std::int64_t at) { activate(s, at); });
  }
  const float bias = tail.last.mean[hidden];
  const float bias_variance = exp(all(tail.last.log_variance[hidden]))[0];
  for (std::int64_t r = 0; r < rows.count; ++r) {
    Vec mean{};
    Vec variance{};
    for (std::int64_t j = 0; j < hidden; j += lanes) {
      const Vec w = load(s.mean + s.width * s.stride + j);
      const Vec u = load(s.variance + s.width * s.stride + j);
      const Vec h = load(s.unit_mean + r * s.stride + j);
      mean += h * w;
      variance += h * h * u + load(s.unit_variance + r * s.stride + j) * (u + w * w);
    }
    rows.mean[r] = sum(mean) + bias;
    rows.variance[r] = sum(variance) + bias_variance;
  }
}

inline void tail_backward(const Tail& tail, const Rows& rows) {
  [[maybe_unused]] const FlushSubnormals flush;
  const TailScratch s(tail, rows.count);
  const std::int64_t hidden = tail.hidden;
  for (std::int64_t j = 0; j < hidden; j += lanes) {
    const Vec w = load(s.mean + s.width * s.stride + j);
    const Vec u = load(s.variance + s.width * s.stride + j);
    Vec d_w{};
    Vec d_u{};
    for (std::int64_t r = 0; r < rows.count; ++r) {
      const std::int64_t at = r * s.stride + j;
      const float d_mean = rows.d_mean[r];
      const float d_variance = rows.d_variance[r];
      const Vec h = load(s.unit_mean + at);
      const Vec spread = load(s.unit_variance + at);
      const Vec cdf = load(s.cdf + at);
      const Vec pdf = load(s.pdf_over_sd + at);
      const Vec d_h = d_mean * w + 2 * d_variance * h * u;
      const Vec d_spread = d_variance * (u + w * w);
      d_w += d_mean * h + 2 * d_variance * spread * w;
      d_u += d_variance * (h * h + spread);
      store(s.pre_mean + at, d_h * cdf + 2.0F * d_spread * h * (1.0F - cdf));
      store(s.pre_variance + at, 0.5F * d_h * pdf + d_spread * (cdf - h * pdf));
    }
    add_to(tail.last.d_mean + j, d_w, hidden - j);
    add_to(tail.last.d_log_variance + j, u * d_u, hidden - j);
  }
  Vec d_bias{};
  Vec d_bias_variance{};
  for (std::int64_t r = 0; r < rows.count; r += lanes) {
    d_bias += load(rows.d_mean + r, rows.count - r);
    d_bias_variance += load(rows.d_variance + r, rows.count - r);
  }
  tail.last.d_mean[hidden] += sum(d_bias);
  tail.last.d_log_variance[hidden] +=
      exp(all(tail.last.log_variance[hidden]))[0] * sum(d_bias_variance);

  first_backward(tail, s, rows.count);
}

}  // namespace gvi::loops::GVI_ISA
