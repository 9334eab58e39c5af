#pragma once

#include <algorithm>
#include <functional>
#include <numbers>

#include "base/draws.hpp"
#include "base/error.hpp"
#include "base/formulas.hpp"
#include "base/numerics.hpp"
#include "gvi/likelihood/forecast.hpp"
#include "gvi/likelihood/symbolic.hpp"

// Gaussian, Laplace and Student forecasts, each written once for tensors and for symbols.
namespace gvi::detail {

/// The forecast whose numbers are tensors, or else symbols.
template <class T>
using ForecastOf = std::conditional_t<std::same_as<T, Tensor>, Forecast, SymbolicForecast>;

// Each standard shape has location 0 and scale 1.

struct NormalShape {
  static auto log_density(const auto& z) { return formulas::normal_log_density(z); }
  static double variance() { return 1; }
  static double log_power_integral(double power) {
    return formulas::log_power_integral(0.0, power - 1);
  }
  static auto cdf(const auto& z) { return 0.5 * erfc(-z / std::numbers::sqrt2); }
  static double quantile(double level) { return normal_quantile(level); }
  static auto distance(const auto& z) { return z * (2 * cdf(z) - 1) + 2 * log_density(z).exp(); }
  static double spread() { return 2 / std::sqrt(std::numbers::pi); }
  static auto hyvarinen(const auto& z) { return z.square() - 2; }
  static auto sample(const auto& like) { return normal_like(like); }
};

struct LaplaceShape {
  static auto log_density(const auto& z) { return -z.abs() - std::numbers::ln2; }
  static double variance() { return 2; }
  static double log_power_integral(double power) {
    return (1 - power) * std::numbers::ln2 - std::log(power);
  }
  static auto cdf(const auto& z) { return 0.5 - 0.5 * z.sign() * (-z.abs()).expm1(); }
  static double quantile(double level) {
    return level < 0.5 ? std::log(2 * level) : -std::log(2 - 2 * level);
  }
  static auto distance(const auto& z) { return z.abs() + (-z.abs()).exp(); }
  static double spread() { return 1.5; }
  template <class T>
  static T hyvarinen(const T& /*z*/) {
    lacks("smooth density");
  }
  static auto sample(const auto& like) {
    const auto draw = [&] { return NormalShape::sample(like); };
    const auto first = draw() * draw();
    return first + draw() * draw();
  }
};

struct StudentShape {
  double dof;

  static double log_beta(double a, double b) {
    int sign = 0;  // std::lgamma writes a global, which would race
    return lgamma_r(a, &sign) + lgamma_r(b, &sign) - lgamma_r(a + b, &sign);
  }
  double log_peak() const { return -0.5 * std::log(dof) - log_beta(0.5, dof / 2); }

  auto log_density(const auto& z) const {
    return log_peak() - 0.5 * (dof + 1) * (z.square() / dof).log1p();
  }
  double variance() const { return dof / (dof - 2); }
  double log_power_integral(double power) const {
    return power * log_peak() + 0.5 * std::log(dof) + log_beta(0.5, (power * (dof + 1) - 1) / 2);
  }
  /// The finite series for whole degrees of freedom, Abramowitz and Stegun 26.7.3 and 26.7.4.
  template <class T>
  T cdf(const T& z) const {
    using std::atan, std::clamp, std::sqrt;
    const T tangent = clamp(z / std::sqrt(dof), -1e18, 1e18);
    const T cosine_squared = 1.0 / (1.0 + tangent * tangent);
    const auto whole = static_cast<int>(dof);
    T series = tangent * 0.0 + (whole > 1 ? 1.0 : 0.0);
    for (int k = whole - 2; k > 1; k -= 2) series = series * cosine_squared * ((k - 1.0) / k) + 1.0;
    if (whole % 2 == 0) return 0.5 + 0.5 * tangent * sqrt(cosine_squared) * series;
    return 0.5 + (atan(tangent) + tangent * cosine_squared * series) / std::numbers::pi;
  }
  double quantile(double level) const {
    double low = -1e7;
    double high = 1e7;
    for (int i = 0; i < 80; ++i) {
      const double middle = (low + high) / 2;
      (cdf(middle) < level ? low : high) = middle;
    }
    return high;
  }
  // Jordan, Krüger and Lerch (2019), appendix A.
  auto distance(const auto& z) const {
    return z * (2 * cdf(z) - 1) + 2 * log_density(z).exp() * (dof + z.square()) / (dof - 1);
  }
  double spread() const {
    return 4 * std::sqrt(dof) / (dof - 1) *
           std::exp(log_beta(0.5, dof - 0.5) - 2 * log_beta(0.5, dof / 2));
  }
  auto hyvarinen(const auto& z) const {
    return (dof + 1) * ((dof + 3) * z.square() - 2 * dof) / (dof + z.square()).square();
  }
  auto sample(const auto& like) const {
    const auto count = static_cast<std::int64_t>(dof);
    const auto chi = normal_like(like, count);
    return normal_like(like) / mean_of_copies(chi.square(), count).sqrt();
  }
};

template <class T, class Shape>
class LocationScale final : public ForecastOf<T> {
 public:
  LocationScale(T location, T log_scale, Shape shape)
      : location_(std::move(location)),
        log_scale_(std::move(log_scale)),
        scale_(log_scale_.exp()),
        shape_(shape) {}

  T log_density(const T& y) const override { return shape_.log_density(standard(y)) - log_scale_; }
  T log_power_integral(double power) const override {
    return (1 - power) * log_scale_ + shape_.log_power_integral(power);
  }
  T mean() const override { return location_; }
  T variance() const override { return scale_.square() * shape_.variance(); }
  T cdf(const T& y) const override { return shape_.cdf(standard(y)); }
  T quantile(double level) const override { return location_ + scale_ * shape_.quantile(level); }
  T distance(const T& y) const override { return scale_ * shape_.distance(standard(y)); }
  T spread() const override { return scale_ * shape_.spread(); }
  T hyvarinen(const T& y) const override { return shape_.hyvarinen(standard(y)) / scale_.square(); }
  T sample() const override { return location_ + scale_ * shape_.sample(location_); }

 private:
  T standard(const T& y) const { return (y - location_) / scale_; }

  T location_;
  T log_scale_;
  T scale_;
  Shape shape_;
};

template <class T, class Shape>
std::shared_ptr<const ForecastOf<T>> location_scale(Shape shape, const T& location,
                                                    const T& log_scale) {
  return std::make_shared<LocationScale<T, Shape>>(location, log_scale, shape);
}

/// The formulas of a likelihood that has only a forecast, which `make` gives.
inline SymbolicLikelihoodPtr with_forecast(std::function<SymbolicForecastPtr(const Symbol&)> make) {
  struct Formulas final : SymbolicLikelihood {
    SymbolicForecastPtr forecast(const Symbol& f) const override { return make(f); }
    std::function<SymbolicForecastPtr(const Symbol&)> make;
  };
  auto formulas = std::make_unique<Formulas>();
  formulas->make = std::move(make);
  return formulas;
}

/// Throws unless `dof` is a whole number from 3 to 100.
inline double checked_dof(const char* where, double dof) {
  return require(dof >= 3 && dof <= 100 && dof == std::floor(dof), where, "dof", dof,
                 "a whole number from 3 to 100");
}

}  // namespace gvi::detail
