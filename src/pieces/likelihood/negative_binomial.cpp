#include <numbers>

#include "base/error.hpp"
#include "base/formulas.hpp"
#include "base/tape.hpp"
#include "gvi/likelihood/discrete.hpp"
#include "pieces/likelihood/location_scale.hpp"
#include "pieces/likelihood/quantiles.hpp"

namespace gvi {
namespace {

using detail::CountForecast;

constexpr int least_log_shape = -5;
constexpr int most_log_shape = 14;

/// The incomplete beta function I(x; a, b), over x^a (1 - x)^b / B(a, b), for x below about the
/// mean. It is the continued fraction DLMF 8.17.22, by Lentz's method.
double beta_fraction(double x, double a, double b) {
  const auto nonzero = [](double v) { return std::abs(v) < 1e-300 ? 1e-300 : v; };
  double c = 1;
  double d = 1 / nonzero(1 - (a + b) * x / (a + 1));
  double value = d;
  for (int step = 1; step < 100'000; ++step) {
    const double m = step;
    for (const double term : {m * (b - m) * x / ((a + 2 * m - 1) * (a + 2 * m)),
                              -(a + m) * (a + b + m) * x / ((a + 2 * m) * (a + 2 * m + 1))}) {
      d = 1 / nonzero(1 + term * d);
      c = nonzero(1 + term / c);
      value *= c * d;
    }
    if (!(std::abs(c * d - 1) > 1e-13)) break;
  }
  return value / a;
}

/// Works in float64, as the Poisson's forecast does.
class SpreadCounts final : public CountForecast {
 public:
  SpreadCounts(const Tensor& log_mean, const Tensor& log_shape)
      : dtype_(log_mean.scalar_type()),
        log_mean_(log_mean.to(torch::kFloat64).clamp(least_log_mean, most_log_mean)),
        mean_(log_mean_.exp()),
        shape_(log_shape.to(log_mean_.options()).clamp(least_log_shape, most_log_shape).exp()) {}

  Tensor log_density(const Tensor& y) const override { return log_mass(y, shape_).to(dtype_); }
  Tensor mean() const override { return mean_.to(dtype_); }
  Tensor variance() const override { return (mean_ + mean_.square() / shape_).to(dtype_); }

  /// The 32 counts at the low end of the mass are summed, and the rest is the mass's integral, by
  /// the midpoint rule in the log of the count.
  Tensor log_power_integral(double power) const override {
    const Tensor mean = mean_.detach();
    const Tensor scale = 1 + mean / shape_.detach();
    const Tensor sd = (mean * scale).sqrt();
    const Tensor low = (mean - 7 * sd).floor().clamp_min(0);
    const Tensor first = (low + 31.5).log();
    const Tensor stride = ((mean + 7 * sd + 14 * scale + 32).log() - first) / 64;
    const Tensor steps = torch::arange(64, sd.options()).view({-1, 1, 1, 1});
    const Tensor log_counts = first + stride * (steps + 0.5);
    return torch::cat({power * log_mass(low + steps.narrow(0, 0, 32), shape_),
                       power * log_mass(log_counts.exp(), shape_) + log_counts + stride.log()})
        .logsumexp(0)
        .to(dtype_);
  }

  Tensor cdf(const Tensor& y) const override { return below(y).to(dtype_); }
  Tensor quantile(double level) const override {
    const detail::Distribution own{
        .cdf = [&](const Tensor& t) { return below(t); },
        .density = [&](const Tensor& t) { return log_mass(t, shape_).exp().clamp_min(1e-30); }};
    const Tensor sd = (mean_ + mean_.square() / shape_).sqrt().detach();
    return whole_quantile(own, level, detail::count_bracket(mean_.detach(), sd, level)).to(dtype_);
  }
  Tensor distance(const Tensor& y) const override {
    const Tensor count = y.to(torch::kFloat64).floor().clamp_min(0);
    const Tensor shortfall = mean_ * (1 + count / shape_) * log_mass(count, shape_).exp();
    return ((y - mean_) * (2 * below(y) - 1) + 2 * shortfall * (y >= 0)).to(dtype_);
  }
  /// The integral of (1 - |φ(t)|²) / (1 - cos t) over π, for the characteristic function φ, by the
  /// trapezoid rule in log tan(t / 2).
  Tensor spread() const override {
    const Tensor variance = mean_ + mean_.square() / shape_;
    const Tensor first = -0.5 * (variance * (1 + 1 / shape_)).detach().log1p() - 17;
    const Tensor stride = (17 - first) / 95;
    const Tensor log_tangents =
        first + stride * torch::arange(96, variance.options()).view({-1, 1, 1, 1});
    const Tensor log_square =
        -shape_ * (4 * variance / shape_ * (2 * log_tangents).sigmoid()).log1p();
    return (-(log_square.expm1() * (-log_tangents).exp()).sum(0) * stride / std::numbers::pi)
        .to(dtype_);
  }

 private:
  Tensor log_mass(const Tensor& y, const Tensor& shape) const {
    const Tensor count = y.to(torch::kFloat64);
    return (count + shape).lgamma() - shape.lgamma() - (count + 1).lgamma() -
           shape * (mean_ / shape).log1p() - count * (shape / mean_).log1p();
  }

  /// The cdf at whole counts from 0, with no gradient.
  Tensor plain_cdf(const Tensor& count, const Tensor& shape) const {
    const torch::NoGradGuard no_grad;
    const Tensor p = shape / (shape + mean_);
    const Tensor q = mean_ / (shape + mean_);
    const Tensor front = log_mass(count, shape).exp() * (count + shape) * q;
    const Tensor all =
        torch::stack(torch::broadcast_tensors({p, q, shape, count + 1, front}), -1).cpu();
    const Tensor result = torch::empty(front.sizes(), torch::kFloat64);
    const auto* cell = all.const_data_ptr<double>();
    for (double& value : std::span(result.data_ptr<double>(), result.numel())) {
      const double a = cell[2];
      const double b = cell[3];
      value = cell[0] < (a + 1) / (a + b + 2) ? cell[4] * beta_fraction(cell[0], a, b)
                                              : 1 - cell[4] * beta_fraction(cell[1], b, a);
      cell += 5;
    }
    return result.to(front.device());
  }

  /// The cdf. Its slope in the mean is exact, and that in the shape is a central difference.
  Tensor below(const Tensor& y) const {
    const Tensor count = y.detach().to(torch::kFloat64).floor().clamp_min(0);
    Tensor value = plain_cdf(count, shape_);
    if (torch::GradMode::is_enabled() && log_mean_.requires_grad()) {
      const Tensor slope =
          log_mass(count, shape_).exp() * (count + shape_) * mean_ / (shape_ + mean_);
      value = value - slope.detach() * (log_mean_ - log_mean_.detach());
    }
    if (torch::GradMode::is_enabled() && shape_.requires_grad()) {
      constexpr double step = 1e-4;
      const Tensor rise =
          plain_cdf(count, shape_ * (1 + step)) - plain_cdf(count, shape_ * (1 - step));
      value = value + rise / (2 * step) * (shape_ / shape_.detach() - 1);
    }
    return value * (y >= 0);
  }

  torch::ScalarType dtype_;
  Tensor log_mean_;
  Tensor mean_;
  Tensor shape_;
};

/// In float32, so the log gamma functions are Stirling's formula and a table of its error, and
/// their large terms cancel by hand (Loader 2000).
class SymbolicSpreadCounts final : public detail::SymbolicForecast {
 public:
  SymbolicSpreadCounts(const Symbol& log_mean, const Symbol& log_shape)
      : log_mean_(log_mean.clamp(CountForecast::least_log_mean, CountForecast::most_log_mean)),
        log_shape_(log_shape.clamp(least_log_shape, most_log_shape)) {}

  Symbol log_density(const Symbol& y) const override {
    const Symbol shape = log_shape_.exp();
    const Symbol count = y.clamp_min(1);
    const Symbol log_total = (count + shape).log();
    const Symbol peak = stirling_error(log_total) - stirling_error(log_shape_) -
                        stirling_error(count.log()) + 0.5 * (log_shape_ - log_total - count.log()) -
                        formulas::half_log_two_pi;
    return y.gt(0) * peak + shape * ((y / shape).log1p() - softplus(log_mean_ - log_shape_)) +
           y * ((shape / count).log1p() - softplus(log_shape_ - log_mean_));
  }

 private:
  static Symbol stirling_error(const Symbol& log_x) {
    const auto error = [](const Tensor& t) {
      const Tensor x = t.exp();
      return torch::where(t > 4, (1 - 1 / (30 * x.square())) / (12 * x),
                          (x + 1).lgamma() - (x + 0.5) * t + x - formulas::half_log_two_pi);
    };
    if (log_x.tape() == nullptr) return {};
    return log_x.tape()->tabulated("Stirling's error", log_x, least_log_shape - 1, 20, error);
  }

  Symbol log_mean_;
  Symbol log_shape_;
};

}  // namespace

NegativeBinomialLikelihoodImpl::NegativeBinomialLikelihoodImpl(std::int64_t targets, double shape) {
  constexpr const char* where = "gvi::NegativeBinomialLikelihood";
  log_shape = torch::full({detail::positive(where, "targets", targets)},
                          std::log(detail::positive(where, "shape", shape)),
                          torch::dtype(torch::kFloat64).requires_grad(true));
  reset();
}

ForecastPtr NegativeBinomialLikelihoodImpl::forecast(const Tensor& f) const {
  return std::make_shared<SpreadCounts>(f, log_shape);
}

detail::SymbolicLikelihoodPtr NegativeBinomialLikelihoodImpl::symbolic() const {
  return detail::with_forecast([this](const Symbol& f) {
    return std::make_shared<SymbolicSpreadCounts>(f, detail::lifted(log_shape, f));
  });
}

}  // namespace gvi
