#pragma once

#include "base/formulas.hpp"
#include "cpu/loops/dual.hpp"

/// The objective's two terms, with their gradients.
namespace gvi::loops::GVI_ISA {

template <class D>
D robust_loss(const Loss& spec, const D& log_power, const D& log_integral) {
  return spec.kind == LossKind::beta ? formulas::beta_loss(log_power, log_integral, spec.c)
                                     : formulas::gamma_loss(log_power, log_integral, spec.c);
}

template <class D>
D gaussian_loss(const Loss& spec, const D& residual, const D& variance, const D& log_noise) {
  if (spec.kind == LossKind::nll) {
    return formulas::expected_log_density(residual, variance, log_noise) * -1.0;
  }
  return robust_loss(spec, formulas::log_expected_power(residual, variance, log_noise, spec.c),
                     formulas::log_power_integral(log_noise, spec.c));
}

/// The lanes that hold a row whose target is not missing.
inline Ints counted(Vec target, std::int64_t rows_left) {
  return first_lanes(rows_left) & (target == target);  // NOLINT(misc-redundant-expression)
}

[[gnu::flatten]] inline double loss(const Loss& spec, const Rows& rows, const float* y,
                                    float log_noise, float* d_log_noise) {
  using D = Dual<3>;
  const auto weight = static_cast<float>(spec.weight);
  Vec total{};
  Vec noise_slope{};
  for (std::int64_t i = 0; i < rows.count; i += lanes) {
    const std::int64_t left = rows.count - i;
    const Vec target = load(y + i, left);
    const Ints counts = counted(target, left);
    const D value = gaussian_loss(spec, D::input(target - load(rows.mean + i, left), 0),
                                  D::input(load(rows.variance + i, left), 1),
                                  D::input(all(log_noise), 2) * 0.5);
    total += counts ? value.value : Vec{};
    noise_slope += counts ? value.slope[2] : Vec{};
    store(rows.d_mean + i, counts ? -weight * value.slope[0] : Vec{}, left);
    store(rows.d_variance + i, counts ? weight * value.slope[1] : Vec{}, left);
  }
  *d_log_noise += weight * sum(noise_slope);
  return spec.weight * sum(total);
}

[[gnu::flatten]] inline double heteroscedastic_loss(const Loss& spec, const Draw& draw,
                                                    const float* y, float noise_floor) {
  using D = Dual<2>;
  const auto weight = static_cast<float>(spec.weight);
  Vec total{};
  for (std::int64_t i = 0; i < draw.rows; i += lanes) {
    const Vec target = load(y + i, draw.rows - i);
    const Ints counts = counted(target, draw.rows - i);
    const Vec g = load(draw.f + Draw::stride + i);
    const Vec small = exp(g > 0.0F ? -g : g);
    const Vec sd = at_least(g, 0.0F) + log1p(small) + noise_floor;
    const Vec sigmoid = (g > 0.0F ? all(1) : small) / (1.0F + small);
    const D value = gaussian_loss(spec, D::input(target - load(draw.f + i), 0), D{},
                                  D::input(g, 1).chain(log(sd), sigmoid / sd));
    total += counts ? value.value : Vec{};
    store(draw.d_f + i, counts ? -weight * value.slope[0] : Vec{});
    store(draw.d_f + Draw::stride + i, counts ? weight * value.slope[1] : Vec{});
  }
  return spec.weight * sum(total);
}

[[gnu::flatten]] inline double categorical_loss(const Loss& spec, const Draw& draw,
                                                const float* y) {
  using D = Dual<2>;
  const auto weight = static_cast<float>(spec.weight);
  const auto power = static_cast<float>(1 + spec.c);
  Vec total{};
  for (std::int64_t i = 0; i < draw.rows; i += lanes) {
    const Vec label = load(y + i, draw.rows - i);
    const Ints counts = counted(label, draw.rows - i);
    const auto logit = [&](std::int64_t k) { return load(draw.f + k * Draw::stride + i); };
    Vec top = logit(0);
    for (std::int64_t k = 1; k < draw.outputs; ++k) top = logit(k) > top ? logit(k) : top;
    Vec mass{};
    Vec power_mass{};
    Vec chosen{};
    for (std::int64_t k = 0; k < draw.outputs; ++k) {
      mass += exp(logit(k) - top);
      power_mass += exp(power * (logit(k) - top));
      chosen += label == static_cast<float>(k) ? logit(k) - top : Vec{};
    }
    const D log_p = D::input(chosen - log(mass), 0);
    const D value =
        spec.kind == LossKind::nll
            ? log_p * -1.0
            : robust_loss(spec, log_p * spec.c, D::input(log(power_mass) - power * log(mass), 1));
    total += counts ? value.value : Vec{};
    for (std::int64_t k = 0; k < draw.outputs; ++k) {
      const Vec p = exp(logit(k) - top) / mass;
      const Vec slope = value.slope[0] * ((label == static_cast<float>(k) ? all(1) : Vec{}) - p) +
                        value.slope[1] * power * (exp(power * (logit(k) - top)) / power_mass - p);
      store(draw.d_f + k * Draw::stride + i, counts ? weight * slope : Vec{});
    }
  }
  return spec.weight * sum(total);
}

template <class Formula>
[[gnu::flatten]] double sum_divergence(const Divergence& spec, const Block& block, double factor,
                                       Formula formula) {
  using D = Dual<2>;
  const auto weight = static_cast<float>(spec.weight * factor);
  const auto centre = static_cast<float>(spec.prior_mean);
  const auto inverse_scale = static_cast<float>(1 / spec.prior_scale);
  const auto prior_log_variance = static_cast<float>(2 * std::log(spec.prior_scale));
  Vec total{};
  for (std::int64_t i = 0; i < block.size; i += lanes) {
    const std::int64_t left = block.size - i;
    const D value =
        formula(D::input((load(block.mean + i, left) - centre) * inverse_scale, 0),
                D::input(load(block.log_variance + i, left) - prior_log_variance, 1) * 0.5);
    total += first_lanes(left) ? value.value : Vec{};
    add_to(block.d_mean + i, value.slope[0] * (weight * inverse_scale), left);
    add_to(block.d_log_variance + i, value.slope[1] * weight, left);
  }
  return spec.weight * factor * sum(total);
}

inline double divergence(const Divergence& spec, const Block& block) {
  using D = Dual<2>;
  const double c = spec.c;
  switch (spec.kind) {
    case DivergenceKind::renyi:
      return sum_divergence(spec, block, 1,
                            [c](const D& a, const D& b) { return formulas::renyi(a, b, c); });
    case DivergenceKind::gamma:
      return sum_divergence(spec, block, 1,
                            [c](const D& a, const D& b) { return formulas::gamma(a, b, c); });
    case DivergenceKind::beta:
      return sum_divergence(spec, block, formulas::beta_factor(std::log(spec.prior_scale), c),
                            [c](const D& a, const D& b) { return formulas::beta(a, b, c); });
    case DivergenceKind::kl:
      break;
  }
  return sum_divergence(spec, block, 1, [](const D& a, const D& b) { return formulas::kl(a, b); });
}

}  // namespace gvi::loops::GVI_ISA
