#include "pieces/likelihood/location_scale.hpp"

#include <numbers>
#include <utility>

#include "base/error.hpp"
#include "base/formulas.hpp"
#include "base/numerics.hpp"
#include "gvi/random.hpp"

namespace gvi::detail {
namespace {

using std::numbers::pi;

// Each standard shape has location 0 and scale 1.

struct NormalShape {
  static auto log_density(const auto& z) { return -0.5 * z.square() - formulas::half_log_two_pi; }
  static double variance() { return 1; }
  static double log_power_integral(double power) {
    return formulas::log_power_integral(0.0, power - 1);
  }
  static Tensor cdf(const Tensor& z) { return 0.5 * torch::erfc(-z / std::numbers::sqrt2); }
  static double quantile(double level) { return normal_quantile(level); }
  static Tensor distance(const Tensor& z) {
    return z * (2 * cdf(z) - 1) + 2 * log_density(z).exp();
  }
  static double spread() { return 2 / std::sqrt(pi); }
  static Tensor hyvarinen(const Tensor& z) { return z.square() - 2; }
  static Tensor sample(const Tensor& like) { return normal(like.sizes(), like.options()); }
};

struct LaplaceShape {
  static Tensor log_density(const Tensor& z) { return -z.abs() - std::numbers::ln2; }
  static double variance() { return 2; }
  static double log_power_integral(double power) {
    return (1 - power) * std::numbers::ln2 - std::log(power);
  }
  static Tensor cdf(const Tensor& z) { return 0.5 - 0.5 * z.sign() * (-z.abs()).expm1(); }
  static double quantile(double level) {
    return level < 0.5 ? std::log(2 * level) : -std::log(2 - 2 * level);
  }
  static Tensor distance(const Tensor& z) { return z.abs() + (-z.abs()).exp(); }
  static double spread() { return 1.5; }
  static Tensor hyvarinen(const Tensor& /*z*/) { refuse("the likelihood has no smooth density"); }
  static Tensor sample(const Tensor& like) {
    const auto draw = [&] { return NormalShape::sample(like); };
    const Tensor first = draw() * draw();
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

  Tensor log_density(const Tensor& z) const {
    return log_peak() - 0.5 * (dof + 1) * (z.square() / dof).log1p();
  }
  double variance() const { return dof / (dof - 2); }
  double log_power_integral(double power) const {
    return power * log_peak() + 0.5 * std::log(dof) + log_beta(0.5, (power * (dof + 1) - 1) / 2);
  }
  /// The finite series for whole degrees of freedom, Abramowitz and Stegun 26.7.3 and 26.7.4.
  template <class T>
  T cdf(const T& z) const {
    using std::atan, std::cos, std::sin;
    const T angle = atan(z / std::sqrt(dof));
    const T cosine = cos(angle);
    const auto whole = static_cast<int>(dof);
    T series = cosine * 0.0 + 1.0;
    for (int k = whole - 2; k > 1; k -= 2)
      series = series * cosine * cosine * ((k - 1.0) / k) + 1.0;
    if (whole % 2 == 0) return 0.5 + 0.5 * sin(angle) * series;
    return 0.5 + (angle + sin(angle) * cosine * series) / pi;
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
  Tensor distance(const Tensor& z) const {
    return z * (2 * cdf(z) - 1) + 2 * log_density(z).exp() * (dof + z.square()) / (dof - 1);
  }
  double spread() const {
    return 4 * std::sqrt(dof) / (dof - 1) *
           std::exp(log_beta(0.5, dof - 0.5) - 2 * log_beta(0.5, dof / 2));
  }
  Tensor hyvarinen(const Tensor& z) const {
    return (dof + 1) * ((dof + 3) * z.square() - 2 * dof) / (dof + z.square()).square();
  }
  Tensor sample(const Tensor& like) const {
    const Tensor chi = normal({static_cast<std::int64_t>(dof), like.numel()}, like.options());
    return NormalShape::sample(like) * chi.square().mean(0).rsqrt().view(like.sizes());
  }
};

/// The part of a forecast that is written for tensors and symbols alike.
template <class T, class Interface, class Shape>
class LocationScaleFormulas : public Interface {
 public:
  LocationScaleFormulas(T location, T log_scale, Shape shape = {})
      : location_(std::move(location)),
        log_scale_(std::move(log_scale)),
        scale_(log_scale_.exp()),
        shape_(shape) {}

  T log_density(const T& y) const override { return shape_.log_density(standard(y)) - log_scale_; }
  T log_power_integral(double power) const override {
    return (1 - power) * log_scale_ + shape_.log_power_integral(power);
  }

 protected:
  T standard(const T& y) const { return (y - location_) / scale_; }

  T location_;
  T log_scale_;
  T scale_;
  Shape shape_;
};

template <class Shape>
class LocationScale final : public LocationScaleFormulas<Tensor, Forecast, Shape> {
  using Base = LocationScaleFormulas<Tensor, Forecast, Shape>;
  using Base::location_, Base::scale_, Base::shape_, Base::standard;

 public:
  using Base::Base;

  Tensor mean() const override { return location_; }
  Tensor variance() const override { return scale_.square() * shape_.variance(); }
  Tensor cdf(const Tensor& y) const override { return shape_.cdf(standard(y)); }
  Tensor quantile(double level) const override {
    return location_ + scale_ * shape_.quantile(level);
  }
  Tensor distance(const Tensor& y) const override { return scale_ * shape_.distance(standard(y)); }
  Tensor spread() const override { return scale_ * shape_.spread(); }
  Tensor hyvarinen(const Tensor& y) const override {
    return shape_.hyvarinen(standard(y)) / scale_.square();
  }
  Tensor sample() const override { return location_ + scale_ * shape_.sample(location_); }
};

}  // namespace

ForecastPtr normal_forecast(const Tensor& location, const Tensor& log_scale) {
  return std::make_shared<LocationScale<NormalShape>>(location, log_scale);
}

SymbolicForecastPtr normal_forecast(const Symbol& location, const Symbol& log_scale) {
  return std::make_shared<LocationScaleFormulas<Symbol, SymbolicForecast, NormalShape>>(location,
                                                                                        log_scale);
}

ForecastPtr laplace_forecast(const Tensor& location, const Tensor& log_scale) {
  return std::make_shared<LocationScale<LaplaceShape>>(location, log_scale);
}

ForecastPtr student_t_forecast(const Tensor& location, const Tensor& log_scale, double dof) {
  return std::make_shared<LocationScale<StudentShape>>(location, log_scale, StudentShape{dof});
}

double checked_dof(const char* where, double dof) {
  return require(dof >= 3 && dof <= 100 && dof == std::floor(dof), where, "dof", dof,
                 "a whole number from 3 to 100");
}

}  // namespace gvi::detail
