#pragma once

#include "base/formulas.hpp"
#include "base/simd/vector.hpp"
#include "cpu/loops/loops.hpp"

/// What happens to each unit between one layer's products and the next one's.
namespace gvi::loops::GVI_ISA {

constexpr float least_variance = 1e-24F;

inline Vec normal_density(Vec x) {
  return exp(-0.5F * x * x - static_cast<float>(formulas::half_log_two_pi));
}

// The normal's upper tail at x >= 0 is its density times tail_ratio(tail_variable(x)), to 7.5e-8.
// Abramowitz and Stegun 26.2.17.
inline Vec tail_variable(Vec x) { return reciprocal(1.0F + 0.2316419F * x); }
inline Vec tail_ratio(Vec t) {
  return t * polynomial(t, 0.31938153F, -0.356563782F, 1.781477937F, -1.821255978F, 1.330274429F);
}

struct Activated {
  Vec value;
  Vec slope;  // only if it keeps one
};

template <Activation Kind>
Activated activated(Vec x) {
  if constexpr (Kind == Activation::relu) {
    return {at_least(x, 0.0F), Vec{}};
  } else if constexpr (Kind == Activation::tanh) {
    const Vec growth = expm1(at_most(2.0F * x, 40.0F));
    const Vec value = growth * reciprocal(growth + 2.0F);
    return {value, 1.0F - value * value};
  } else if constexpr (Kind == Activation::silu) {
    const Vec gate = reciprocal(1.0F + exp(at_most(-x, 80.0F)));
    return {x * gate, gate * (1.0F + x * (1.0F - gate))};
  } else if constexpr (Kind == Activation::gelu) {
    const Vec distance = at_most(abs(x), 12.0F);
    const Vec density = normal_density(distance);
    const Vec upper = density * tail_ratio(tail_variable(distance));
    const Vec gate = x > 0.0F ? 1.0F - upper : upper;
    return {x * gate, gate + x * density};
  } else {
    return {x, Vec{}};
  }
}

template <Activation Kind>
void activate_as(const Units u, const float* noise) {
  const auto finish = [&](std::int64_t i, Vec x) {
    const auto [value, slope] = activated<Kind>(x);
    if (keeps_slope(Kind)) store(u.mean + i, slope);
    store(u.value + i, value);
    if (u.square != nullptr) store(u.square + i, value * value);
  };
  if (u.variance == nullptr) {
    for (std::int64_t i = 0; i < u.size; i += lanes) finish(i, load(u.mean + i));
    return;
  }
  for (std::int64_t i = 0; i < u.size; i += lanes) {
    const Vec variance = load(u.variance + i) + least_variance;
    const Vec noise_over_sd = load(noise + i) * inverse_sqrt(variance);
    store(u.variance + i, 0.5F * noise_over_sd);
    finish(i, load(u.mean + i) + variance * noise_over_sd);
  }
}

inline void activate(const Units& units, const float* noise) {
  switch (units.activation) {
    case Activation::identity:
      return activate_as<Activation::identity>(units, noise);
    case Activation::relu:
      return activate_as<Activation::relu>(units, noise);
    case Activation::tanh:
      return activate_as<Activation::tanh>(units, noise);
    case Activation::silu:
      return activate_as<Activation::silu>(units, noise);
    case Activation::gelu:
      return activate_as<Activation::gelu>(units, noise);
  }
}

inline void activate_backward(const Units& units, const UnitGradients& gradients) {
  const Units u = units;
  const UnitGradients d = gradients;
  for (std::int64_t i = 0; i < u.size; i += lanes) {
    Vec total = load(d.value + i);
    if (u.square != nullptr) total += 2.0F * load(u.value + i) * load(d.square + i);
    if (keeps_slope(u.activation)) total *= load(u.mean + i);
    if (u.activation == Activation::relu) total = load(u.value + i) > 0.0F ? total : Vec{};
    store(d.mean + i, total);
    if (u.variance != nullptr) store(d.variance + i, total * load(u.variance + i));
  }
}

// It takes three passes over each run of units, because one long chain of dependent instructions
// would leave the processor waiting.
inline void rectify(const Units& units) {
  const Units u = units;
  constexpr std::int64_t run = 32;
  Vec inverse_sd[run];
  Vec distance[run];
  Vec density[run];
  Vec variable[run];
  for (std::int64_t start = 0; start < u.size; start += run * lanes) {
    const std::int64_t left = (u.size - start) / lanes;
    const std::int64_t count = left < run ? left : run;
    for (std::int64_t k = 0, i = start; k < count; ++k, i += lanes) {
      inverse_sd[k] = inverse_sqrt(load(u.variance + i) + least_variance);
      distance[k] = at_most(abs(load(u.mean + i)) * inverse_sd[k], 9.0F);
    }
    for (std::int64_t k = 0; k < count; ++k) {
      density[k] = normal_density(distance[k]);
      variable[k] = tail_variable(distance[k]);
    }
    for (std::int64_t k = 0, i = start; k < count; ++k, i += lanes) {
      const Vec mean = load(u.mean + i);
      const Vec sd = (load(u.variance + i) + least_variance) * inverse_sd[k];
      const Ints active = mean > 0.0F;
      const Vec upper = density[k] * tail_ratio(variable[k]);
      const auto unit =
          formulas::relu_moments(mean, sd, active ? all(1) : Vec{}, distance[k], density[k], upper);
      const Vec spread = at_least(unit.variance, 0.0F);
      store(u.value + i, unit.mean);
      store(u.square + i, unit.mean * unit.mean + spread);
      store(u.spread + i, spread);
      store(u.mean + i, active ? 1.0F - upper : upper);
      store(u.variance + i, density[k] * inverse_sd[k]);
    }
  }
}

inline void rectify_backward(const Units& units, const UnitGradients& gradients) {
  const Units u = units;
  const UnitGradients d = gradients;
  for (std::int64_t i = 0; i < u.size; i += lanes) {
    const Vec value = load(u.value + i);
    const Vec cdf = load(u.mean + i);
    const Vec pdf_over_sd = load(u.variance + i);
    const Vec d_square = load(d.square + i);
    const Vec d_value = load(d.value + i) + 2.0F * value * d_square;
    const Vec d_spread = load(d.spread + i) + d_square;
    store(d.mean + i, d_value * cdf + 2.0F * d_spread * value * (1.0F - cdf));
    store(d.variance + i, 0.5F * d_value * pdf_over_sd + d_spread * (cdf - value * pdf_over_sd));
  }
}

}  // namespace gvi::loops::GVI_ISA
