#include "gvi/likelihood/times.hpp"

#include "pieces/likelihood/location_scale.hpp"

namespace gvi {
namespace {

constexpr double least_time_scale = 1e-3;

// Each standard noise z gives these, and the moments of a time exp(scale z).

struct NormalLogTime : detail::NormalShape {
  static Tensor log_cdf(const Tensor& z) {
    const Tensor far = z.clamp_max(-10);  // Abramowitz and Stegun 26.2.12
    const Tensor w = 1 / far.square();
    return torch::where(z > -10, cdf(z.clamp_min(-10)).log(),
                        log_density(far) - (-far).log() + (w * (w * (3 - 15 * w) - 1)).log1p());
  }
  static Tensor log_survival(const Tensor& z) { return log_cdf(-z); }
  /// Of the density that is in proportion to this one's power.
  static Tensor log_cdf(const Tensor& z, double power) { return log_cdf(std::sqrt(power) * z); }
  static Tensor log_survival(const Tensor& z, double power) { return log_cdf(-z, power); }
  static Tensor log_moment(const Tensor& scale) { return 0.5 * scale.square(); }
  /// The share of the time's mean that comes from noise below z.
  static Tensor mean_share(const Tensor& z, const Tensor& scale) { return cdf(z - scale); }
  static Tensor gini(const Tensor& scale) { return (scale / 2).erf(); }
};

struct ExtremeLogTime {
  /// exp(z), but straight where a wild row would overflow it.
  static Tensor hazard(const Tensor& z) { return z.clamp_max(20).exp() * (1 + (z - 20).relu()); }
  static Tensor log_density(const Tensor& z) { return z - hazard(z); }
  static Tensor log_survival(const Tensor& z) { return -hazard(z); }
  static Tensor log_cdf(const Tensor& z) {
    return (-(-hazard(z.clamp_min(-30))).expm1()).log() + (z + 30).clamp_max(0);
  }
  static Tensor log_cdf(const Tensor& z, double power) {
    if (power == 1) return log_cdf(z);
    const Tensor x = power * hazard(z.clamp_min(-15));
    return torch::igamma(torch::full({}, power, x.options()), x).log() +
           power * (z + 15).clamp_max(0);
  }
  static Tensor log_survival(const Tensor& z, double power) {
    if (power == 1) return log_survival(z);
    const Tensor x = power * hazard(z.clamp_min(-15));
    const Tensor beyond = x.clamp_min(50);
    return torch::igammac(torch::full({}, power, x.options()), x.clamp_max(50)).log() +
           (power - 1) * (beyond / 50).log() - (beyond - 50);
  }
  static double log_power_integral(double power) {
    int sign = 0;  // std::lgamma writes a global, which would race
    return lgamma_r(power, &sign) - power * std::log(power);
  }
  static double quantile(double level) { return std::log(-std::log1p(-level)); }
  static Tensor sample(const Tensor& like) {
    return (-NormalLogTime::log_cdf(NormalLogTime::sample(like))).clamp_min(1e-30).log();
  }
  static Tensor log_moment(const Tensor& scale) { return (1 + scale).lgamma(); }
  /// LibTorch has no derivative in the shape, so a difference stands in.
  static Tensor mean_share(const Tensor& z, const Tensor& scale) {
    const Tensor x = hazard(z).clamp_min(1e-30);
    const Tensor shape = 1 + scale.detach();
    const Tensor slope = (torch::igamma(shape + 0.005, x) - torch::igamma(shape - 0.005, x)) / 0.01;
    return torch::igamma(shape, x) + (scale - scale.detach()) * slope.detach();
  }
  static Tensor gini(const Tensor& scale) { return 1 - (-scale).exp2(); }
};

template <class Noise>
class Times final : public Forecast {
 public:
  Times(const Tensor& f, const Tensor& log_variance)
      : f_(f), log_scale_(0.5 * detail::lifted(log_variance, f)), scale_(log_scale_.exp()) {}

  Tensor log_density(const Tensor& y) const override {
    const Tensor time = y.narrow(-1, 0, 1);
    const Tensor exact = of_log_time(time) - log_of(time);
    return y.size(-1) == 1 ? exact : either(y, exact, log_probability(y));
  }
  /// The density is the log time's, so that the times' units do not matter. A censored row has the
  /// gradient that it would have had on average, had it been seen; see docs/maths.md.
  std::pair<Tensor, Tensor> power_terms(const Tensor& y, double power) const override {
    const Tensor exact = of_log_time(y.narrow(-1, 0, 1));
    const Tensor integral = (1 - power) * log_scale_ + Noise::log_power_integral(power);
    if (y.size(-1) == 1) return {exact, integral};
    const Tensor within = integral + log_probability(y, power);
    const Tensor level = ((within - log_probability(y)) / (power - 1)).detach();
    return {either(y, exact, level + (within - within.detach()) / power),
            torch::constant_pad_nd(integral, {0, 1})};
  }
  Tensor mean() const override { return (f_ + Noise::log_moment(scale_)).exp(); }
  Tensor variance() const override {
    return mean().square() *
           (Noise::log_moment(2 * scale_) - 2 * Noise::log_moment(scale_)).expm1();
  }
  Tensor cdf(const Tensor& y) const override { return Noise::log_cdf(standard(y)).exp() * (y > 0); }
  Tensor quantile(double level) const override {
    return (f_ + scale_ * Noise::quantile(level)).exp();
  }
  Tensor distance(const Tensor& y) const override {
    return y * (2 * cdf(y) - 1) +
           mean() * (1 - 2 * Noise::mean_share(standard(y), scale_) * (y > 0));
  }
  Tensor spread() const override { return 2 * mean() * Noise::gini(scale_); }
  Tensor sample() const override { return (f_ + scale_ * Noise::sample(f_)).exp(); }

 private:
  /// A time of 0 stands for one that is absent, and its results are never used.
  static Tensor log_of(const Tensor& time) { return time.masked_fill(time <= 0, 1).log(); }
  Tensor standard(const Tensor& time) const { return (log_of(time) - f_) / scale_; }
  Tensor of_log_time(const Tensor& time) const {
    return Noise::log_density(standard(time)) - log_scale_;
  }
  static Tensor either(const Tensor& bounds, const Tensor& known, const Tensor& censored) {
    const Tensor is_known = bounds.narrow(-1, 0, 1) == bounds.narrow(-1, 1, 1);
    return torch::constant_pad_nd(torch::where(is_known, known, censored), {0, 1});
  }

  /// Between the bounds, by the difference of whichever tail is smaller.
  Tensor log_probability(const Tensor& bounds, double power = 1) const {
    const Tensor lower = bounds.narrow(-1, 0, 1);
    const Tensor upper = bounds.narrow(-1, 1, 1);
    const Tensor low = standard(lower);
    if (!(upper > lower).any().item<bool>()) return Noise::log_survival(low, power) * (lower > 0);
    const Tensor high = standard(upper);
    const Tensor is_late = (upper <= 0) | ((lower > 0) & (low > 0));
    Tensor near = torch::where(is_late, Noise::log_survival(low, power) * (lower > 0),
                               Noise::log_cdf(high, power));
    if (!((lower > 0) & (upper > lower)).any().item<bool>()) return near;
    const Tensor far =
        torch::where(is_late, Noise::log_survival(high, power), Noise::log_cdf(low, power));
    const Tensor gap = (far - near).clamp_max(-1e-12);
    return near + (-gap.expm1()).log() * ((lower > 0) & (upper > 0));
  }

  Tensor f_;
  Tensor log_scale_;
  Tensor scale_;
};

}  // namespace

void TimeLikelihood::initialise(const char* where, const TimeOptions& options) {
  name_ = where;
  censored_ = options.censored;
  log_variance = torch::full({1}, 2 * std::log(detail::positive(where, "scale", options.scale)),
                             torch::dtype(torch::kFloat64).requires_grad(true));
}

void TimeLikelihood::check(const Targets& y) const {
  const auto refuse_any = [&](const Tensor& is_bad, const char* fault) {
    if (is_bad.any().item<bool>()) detail::refuse(name_, ": ", fault);
  };
  const Tensor lower = y.values.select(1, 0);
  const Tensor upper = y.values.select(1, -1);
  const Tensor has_lower = y.observed.select(1, 0) > 0;
  const Tensor has_upper = y.observed.select(1, -1) > 0;
  refuse_any((lower < 0) | (has_upper & (upper <= 0)), "a time is not above 0");
  refuse_any(has_upper & ~has_lower, "a lower bound is missing; give 0 where there is none");
  refuse_any(has_upper & (lower > upper), "a time's lower bound is above its upper one");
  refuse_any(has_lower & ~has_upper & (lower == 0), "a time that is censored at 0 says nothing");
}

void TimeLikelihood::project() { log_variance.detach().clamp_min_(2 * std::log(least_time_scale)); }

Tensor TimeLikelihood::start(const TargetFacts& facts) {
  return facts.median.nan_to_num().amax(0, /*keepdim=*/true).clamp_min(1e-30).log();
}

Tensor TimeLikelihood::linked(const Targets& y) const {
  const Tensor middle = y.values.sum(1) / y.observed.sum(1).clamp_min(1);
  return middle.masked_fill(middle <= 0, 1).log();
}

LogNormalLikelihoodImpl::LogNormalLikelihoodImpl(const TimeOptions& options) {
  initialise("gvi::LogNormalLikelihood", options);
  reset();
}

ForecastPtr LogNormalLikelihoodImpl::forecast(const Tensor& f) const {
  return std::make_shared<Times<NormalLogTime>>(f, log_variance);
}

WeibullLikelihoodImpl::WeibullLikelihoodImpl(const TimeOptions& options) {
  initialise("gvi::WeibullLikelihood", options);
  reset();
}

ForecastPtr WeibullLikelihoodImpl::forecast(const Tensor& f) const {
  return std::make_shared<Times<ExtremeLogTime>>(f, log_variance);
}

}  // namespace gvi
