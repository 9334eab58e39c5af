#include "gvi/likelihood/discrete.hpp"

#include <limits>
#include <ranges>

#include "base/error.hpp"
#include "base/numerics.hpp"
#include "base/tape.hpp"
#include "pieces/likelihood/location_scale.hpp"
#include "pieces/likelihood/quantiles.hpp"

namespace gvi {
namespace {

class Classes final : public Forecast {
 public:
  /// `logits` is [draws, rows, targets, classes].
  explicit Classes(const Tensor& logits) : log_p_(logits.log_softmax(-1)) {}

  bool discrete() const override { return true; }
  Tensor log_density(const Tensor& y) const override {
    const Tensor index = y.to(torch::kLong).expand(log_p_.sizes().slice(0, 3));
    return log_p_.gather(-1, index.unsqueeze(-1)).squeeze(-1);
  }
  Tensor mean() const override { return moment(1); }
  Tensor variance() const override { return moment(2) - moment(1).square(); }
  Tensor log_power_integral(double power) const override { return (power * log_p_).logsumexp(-1); }
  Tensor probabilities() const override { return log_p_.exp(); }

 private:
  Tensor moment(int order) const {
    return (log_p_.exp() * torch::arange(log_p_.size(-1), log_p_.options()).pow(order)).sum(-1);
  }

  Tensor log_p_;
};

/// Holds a symbol for each class, whose cells are the targets' logits.
class SymbolicClasses final : public detail::SymbolicForecast {
 public:
  explicit SymbolicClasses(std::vector<Symbol> logits) : logits_(std::move(logits)) {
    Symbol top = logits_.back();
    for (const Symbol& logit : logits_ | std::views::take(classes() - 1)) top = top.maximum(logit);
    // No result depends on the shift, so no derivative need pass through it.
    for (Symbol& logit : logits_) logit = logit - top.detach();
  }

  std::int64_t classes() const override { return std::ssize(logits_); }
  Symbol log_density(const Symbol& y) const override {
    Symbol chosen = 0;
    for (std::int64_t k = 0; k < classes(); ++k)
      chosen = chosen + y.eq(static_cast<double>(k)) * logits_[k];
    return chosen - log_total(1);
  }
  Symbol log_power_integral(double power) const override {
    return log_total(power) - power * log_total(1);
  }

 private:
  Symbol log_total(double power) const {
    Symbol total = 0;
    for (const Symbol& logit : logits_) total = total + (power * logit).exp();
    return total.log();
  }

  std::vector<Symbol> logits_;
};

constexpr int least_log_rate = detail::CountForecast::least_log_mean;
constexpr int most_log_rate = detail::CountForecast::most_log_mean;

/// Works in float64: the log mass of a large count is a small difference of large terms.
class Counts final : public detail::CountForecast {
 public:
  explicit Counts(const Tensor& log_rate)
      : dtype_(log_rate.scalar_type()),
        log_rate_(log_rate.to(torch::kFloat64).clamp(least_log_rate, most_log_rate)),
        rate_(log_rate_.exp()) {}

  Tensor log_density(const Tensor& y) const override { return log_mass(y).to(dtype_); }
  Tensor mean() const override { return rate_.to(dtype_); }
  Tensor variance() const override { return mean(); }

  /// A sum over 64 counts that span the mass. Where the span is wider they are evenly spaced, and
  /// the mass is then so smooth that the trapezoid rule is exact to rounding.
  Tensor log_power_integral(double power) const override {
    const Tensor sd = rate_.detach().sqrt();
    const Tensor stride = ((16 * sd + 12) / 64).ceil();
    const Tensor counts = (rate_.detach() - 8 * sd).floor().clamp_min(0) +
                          stride * torch::arange(64, sd.options()).view({-1, 1, 1, 1});
    return ((power * log_mass(counts)).logsumexp(0) + stride.log()).to(dtype_);
  }
  Tensor cdf(const Tensor& y) const override {
    const Tensor count = y.detach().to(torch::kFloat64).floor();
    return (torch::igammac(count.clamp_min(0) + 1, rate_) * (count >= 0)).to(dtype_);
  }
  Tensor quantile(double level) const override {
    const Tensor rate = rate_.detach();
    // The Cornish-Fisher expansion is within a count of it from a rate of 100, so the search is as
    // short for a large rate as for a small one.
    const double z = detail::normal_quantile(level);
    const Tensor guess = (rate + z * rate.sqrt() + (z * z - 1) / 6).floor();
    const Tensor is_large = rate > std::max(100.0, std::pow(z, 6) / 100);
    Tensor low = torch::where(is_large, guess - 2, (guess - 4 - z * z).clamp_min(-1).floor());
    Tensor high = torch::where(is_large, guess + 2, (guess + 4 + z * z).ceil());
    while ((high - low).max().item<double>() > 1) {
      const Tensor middle = ((low + high) / 2).floor();
      const Tensor reached = cdf(middle) >= level;
      high = torch::where(reached, middle, high);
      low = torch::where(reached, low, middle);
    }
    return high.to(dtype_);
  }
  // Wei and Held (2014).
  Tensor distance(const Tensor& y) const override {
    return ((y - rate_) * (2 * cdf(y) - 1) + 2 * rate_ * log_mass(y.floor()).exp()).to(dtype_);
  }
  Tensor spread() const override {
    return (2 * rate_ * (torch::special_i0e(2 * rate_) + torch::special_i1e(2 * rate_))).to(dtype_);
  }

 private:
  Tensor log_mass(const Tensor& y) const {
    return y * log_rate_ - rate_ - (y.to(torch::kFloat64) + 1).lgamma();
  }

  torch::ScalarType dtype_;
  Tensor log_rate_;
  Tensor rate_;
};

/// In float32, so it reads what would cancel from tables that Counts makes.
class SymbolicCounts final : public detail::SymbolicForecast {
 public:
  explicit SymbolicCounts(const Symbol& log_rate)
      : log_rate_(log_rate.clamp(least_log_rate, most_log_rate)) {}

  /// The log mass at the rate that suits y best, less what this rate loses. 0 shares the peak of 1.
  Symbol log_density(const Symbol& y) const override {
    const Symbol best = y.clamp_min(1);
    const Symbol gap = log_rate_ - best.log();
    const auto peak = [](const Tensor& t) { return Counts(t).log_density(t.exp()); };
    return tabulated("Poisson peak", best.log(), 0, peak) + y * gap - best * gap.expm1();
  }
  Symbol log_power_integral(double power) const override {
    const auto sum = [=](const Tensor& t) { return Counts(t).log_power_integral(power); };
    return tabulated(detail::text("Poisson sum ", std::hexfloat, power), log_rate_, -20, sum);
  }

 private:
  static Symbol tabulated(const std::string& name, const Symbol& x, int low,
                          const std::function<Tensor(const Tensor&)>& function) {
    return x.tape() != nullptr ? x.tape()->tabulated(name, x, low, most_log_rate, function)
                               : Symbol();
  }

  Symbol log_rate_;
};

/// The chance of a success. Works in float64, as Counts does.
class Chance final : public Forecast {
 public:
  explicit Chance(const Tensor& logit)
      : dtype_(logit.scalar_type()), logit_(logit.to(torch::kFloat64)) {}

  bool discrete() const override { return true; }
  Tensor mean() const override { return logit_.sigmoid().to(dtype_); }
  Tensor variance() const override { return torch::zeros_like(logit_, dtype_); }
  Tensor sample() const override { return mean(); }
  Tensor quantile(double /*level*/) const override { return mean(); }
  Tensor cdf(const Tensor& y) const override { return (y >= mean()).to(dtype_); }
  Tensor log_density(const Tensor& y) const override {
    return in_first_cell(log_mass(y.narrow(-1, 0, 1), y.narrow(-1, 1, 1)));
  }
  /// The sum is taken as Counts takes it.
  std::pair<Tensor, Tensor> power_terms(const Tensor& y, double power) const override {
    const Tensor trials = y.narrow(-1, 1, 1).to(torch::kFloat64);
    const Tensor chance = logit_.detach().sigmoid();
    const Tensor sd = (trials * chance * (1 - chance)).sqrt();
    const Tensor stride = ((12 * sd + 12) / most_terms).ceil();
    const Tensor first = (trials * chance - 6 * sd - 6).floor().clamp_min(0);
    const Tensor counts =
        first + stride * torch::arange(most_terms, sd.options()).view({-1, 1, 1, 1});
    const Tensor terms =
        (power * log_mass(counts.minimum(trials), trials)).masked_fill(counts > trials, -1e300);
    return {log_density(y), in_first_cell(terms.logsumexp(0) + stride.log())};
  }

 private:
  static constexpr int most_terms = 40;

  Tensor in_first_cell(const Tensor& rows) const {
    return torch::constant_pad_nd(rows.to(dtype_), {0, 1});
  }
  Tensor log_mass(const Tensor& successes, const Tensor& trials) const {
    const auto log_factorial = [](const Tensor& n) { return (n.to(torch::kFloat64) + 1).lgamma(); };
    return log_factorial(trials) - log_factorial(successes) - log_factorial(trials - successes) +
           successes * logit_ + trials * torch::log_sigmoid(-logit_);
  }

  torch::ScalarType dtype_;
  Tensor logit_;
};

void check_whole(const char* where, const Targets& y, double most, const std::string& requirement) {
  const Tensor bad =
      y.values.masked_select((y.values < 0) | (y.values > most) | (y.values != y.values.floor()));
  if (bad.numel() > 0)
    detail::require(false, where, "a target", bad[0].item<double>(), requirement);
}

}  // namespace

BernoulliLikelihoodImpl::BernoulliLikelihoodImpl(std::int64_t targets)
    : targets_(detail::positive("gvi::BernoulliLikelihood", "targets", targets)) {}

ForecastPtr BernoulliLikelihoodImpl::forecast(const Tensor& f) const {
  return std::make_shared<Classes>(torch::stack({torch::zeros_like(f), f}, -1));
}

detail::SymbolicLikelihoodPtr BernoulliLikelihoodImpl::symbolic() const {
  return detail::with_forecast(
      [](const Symbol& f) { return std::make_shared<SymbolicClasses>(std::vector{Symbol(0), f}); });
}

void BernoulliLikelihoodImpl::check(const Targets& y) const {
  check_whole("gvi::BernoulliLikelihood", y, 1, "0 or 1");
}

CategoricalLikelihoodImpl::CategoricalLikelihoodImpl(std::int64_t classes)
    : classes_(detail::require(classes >= 2, "gvi::CategoricalLikelihood", "classes", classes,
                               "at least 2")) {}

ForecastPtr CategoricalLikelihoodImpl::forecast(const Tensor& f) const {
  return std::make_shared<Classes>(f.unsqueeze(-2));
}

detail::SymbolicLikelihoodPtr CategoricalLikelihoodImpl::symbolic() const {
  return detail::with_forecast([this](const Symbol& f) {
    std::vector<Symbol> logits(classes_);
    for (std::int64_t k = 0; k < classes_; ++k) logits[k] = f.narrow(-1, k, 1);
    return std::make_shared<SymbolicClasses>(std::move(logits));
  });
}

void CategoricalLikelihoodImpl::check(const Targets& y) const {
  check_whole("gvi::CategoricalLikelihood", y, static_cast<double>(classes_ - 1),
              detail::text("a class from 0 to ", classes_ - 1));
}

OrderedLikelihoodImpl::OrderedLikelihoodImpl(std::int64_t classes)
    : classes_(detail::require(classes >= 2 && classes <= 100, "gvi::OrderedLikelihood", "classes",
                               classes, "from 2 to 100")) {
  // At f = 0, every class starts as likely as the others.
  const Tensor even = (torch::arange(1, classes, torch::kFloat64) / classes).logit();
  if (classes > 2) log_gaps = even.diff().log().requires_grad_();
  reset();
}

Tensor OrderedLikelihoodImpl::cutpoints() const {
  if (!log_gaps.defined()) return torch::zeros({1});
  const Tensor places = torch::constant_pad_nd(log_gaps.clamp(-12, 4).exp().cumsum(0), {1, 0});
  return places - places.mean();
}

// A class's probability is sigmoid(f - low) sigmoid(high - f) (1 - exp(low - high)), in which
// nothing cancels.
ForecastPtr OrderedLikelihoodImpl::forecast(const Tensor& f) const {
  const Tensor cuts = detail::beside(f, cutpoints());
  const Tensor above = f.unsqueeze(-1) - cuts;
  const Tensor widths = (-(cuts.slice(0, 0, -1) - cuts.slice(0, 1)).expm1()).log();
  return std::make_shared<Classes>(torch::constant_pad_nd(torch::log_sigmoid(above), {1, 0}) +
                                   torch::constant_pad_nd(torch::log_sigmoid(-above), {0, 1}) +
                                   torch::constant_pad_nd(widths, {1, 1}));
}

void OrderedLikelihoodImpl::check(const Targets& y) const {
  check_whole("gvi::OrderedLikelihood", y, static_cast<double>(classes_ - 1),
              detail::text("a class from 0 to ", classes_ - 1));
}

ForecastPtr BinomialLikelihoodImpl::forecast(const Tensor& f) const {
  return std::make_shared<Chance>(f);
}

Tensor BinomialLikelihoodImpl::linked(const Targets& y) const {
  return ((y.values.select(1, 0) + 0.5) / (y.values.select(1, 1) + 1)).logit();
}

void BinomialLikelihoodImpl::check(const Targets& y) const {
  constexpr const char* where = "gvi::BinomialLikelihood";
  check_whole(where, y, std::numeric_limits<double>::infinity(), "a count");
  if ((y.observed.select(1, 0) > y.observed.select(1, 1)).any().item<bool>())
    detail::refuse(where, ": the number of trials is missing");
  if ((y.values.select(1, 0) > y.values.select(1, 1)).any().item<bool>())
    detail::refuse(where, ": there are more successes than trials");
}

PoissonLikelihoodImpl::PoissonLikelihoodImpl(std::int64_t targets)
    : targets_(detail::positive("gvi::PoissonLikelihood", "targets", targets)) {}

ForecastPtr PoissonLikelihoodImpl::forecast(const Tensor& f) const {
  return std::make_shared<Counts>(f);
}

detail::SymbolicLikelihoodPtr PoissonLikelihoodImpl::symbolic() const {
  return detail::with_forecast([](const Symbol& f) { return std::make_shared<SymbolicCounts>(f); });
}

void PoissonLikelihoodImpl::check(const Targets& y) const {
  check_whole("gvi::PoissonLikelihood", y, std::numeric_limits<double>::infinity(), "a count");
}

void NegativeBinomialLikelihoodImpl::check(const Targets& y) const {
  check_whole("gvi::NegativeBinomialLikelihood", y, std::numeric_limits<double>::infinity(),
              "a count");
}

}  // namespace gvi
