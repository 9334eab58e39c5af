#pragma once

#include <cmath>

/// Pointwise closed forms, each written once for tensors and for symbols.
/// docs/maths.md derives them. Throughout, `c` is a loss's or divergence's parameter less 1.
namespace gvi::formulas {

constexpr double half_log_two_pi = 0.91893853320467274178;

template <class T>
T normal_log_density(const T& z) {
  return z * z * -0.5 - half_log_two_pi;
}

// The Gaussian likelihood, for a latent N(y - residual, variance). `log_sd` is the noise's.

template <class T>
T expected_log_density(const T& residual, const T& variance, const T& log_sd) {
  return (residual * residual + variance) * exp(log_sd * -2.0) * -0.5 - log_sd - half_log_two_pi;
}

/// log E[p^c]
template <class T>
T log_expected_power(const T& residual, const T& variance, const T& log_sd, double c) {
  const T precision = exp(log_sd * -2.0) * c;
  const T widening = variance * precision;
  // In this order, no derivative holds the square of a wild residual.
  const T square = residual * (residual * (precision / (widening + 1.0)));
  return (log_sd + half_log_two_pi) * -c - (log1p(widening) + square) * 0.5;
}

/// log of the integral of p^(1+c)
template <class T>
T log_power_integral(const T& log_sd, double c) {
  return (log_sd + half_log_two_pi) * -c - 0.5 * std::log1p(c);
}

// Divergences between scalar Gaussians. `shift` is the means' gap over the prior's sd, and
// `log_ratio` the log of the posterior's sd over the prior's.

/// log ∫ q^a prior^b. `ratio` is the posterior's variance over the prior's.
template <class T>
T log_integral(const T& shift, const T& log_ratio, const T& ratio, const T& prior_log_scale,
               double a, double b) {
  const T t = ratio * b + a;
  return (prior_log_scale + half_log_two_pi) * (1 - a - b) + log_ratio * (1 - a) -
         (log(t) + shift * shift * (a * b) / t) * 0.5;
}

template <class T>
T kl(const T& shift, const T& log_ratio) {
  return (expm1(log_ratio * 2.0) + shift * shift) * 0.5 - log_ratio;
}

template <class T>
T renyi(const T& shift, const T& log_ratio, double c) {
  const T u = expm1(log_ratio * 2.0) * -c;
  return (log_ratio + log1p(u) * (0.5 / c)) * (-1 / (1 + c)) + shift * shift / (u + 1.0) * 0.5;
}

template <class T>
T gamma(const T& shift, const T& log_ratio, double c) {
  const T u = exp(log_ratio * 2.0) * c;
  return (log1p(u) - std::log1p(c)) * (0.5 / c) - log_ratio * (1 / (1 + c)) +
         shift * shift / (u + 1.0) * 0.5;
}

/// The prior's scale enters only through the factor `beta_factor`.
template <class T>
T beta(const T& shift, const T& log_ratio, double c) {
  const T u = exp(log_ratio * 2.0) * c;
  const T overlap = (log1p(u) - std::log1p(c) + shift * shift / (u + 1.0) * c) * -0.5;
  return (expm1(log_ratio * -c) * (1 / (1 + c)) - expm1(overlap)) * (1 / c);
}

template <class T>
T beta_factor(const T& prior_log_scale, double c) {
  return exp(log_power_integral(prior_log_scale, c));
}

template <class T>
struct Moments {
  T mean;
  T variance;
};

/// Moments of relu(x) for x ~ N(mean, sd^2). `active` is 1 where the mean is positive and else 0;
/// `density` and `tail` are the standard normal's at `distance` = |mean| / sd. Working from the
/// small tail avoids the cancellation in E[x^2] - E[x]^2.
template <class T>
Moments<T> relu_moments(const T& mean, const T& sd, const T& active, const T& distance,
                        const T& density, const T& tail) {
  const T first = density - distance * tail;
  const T second = tail - distance * first;
  return {active * mean + sd * first,
          sd * sd * (second - first * first + active - active * (tail + tail))};
}

}  // namespace gvi::formulas
