#include "pieces/likelihood/normal_mixture.hpp"

#include <numbers>

#include "base/error.hpp"
#include "base/formulas.hpp"
#include "base/numerics.hpp"
#include "base/simd/mixture.hpp"
#include "gvi/likelihood/continuous.hpp"
#include "pieces/likelihood/location_scale.hpp"

namespace gvi {
namespace detail {
namespace {

/// E|X| for X ~ N(gap, sd²).
constexpr auto mean_distance = [](const auto& gap, const auto& sd) {
  const auto z = gap / sd;
  return gap * erf(z / std::numbers::sqrt2) + 2 * sd * formulas::normal_log_density(z).exp();
};

constexpr auto density_at_zero = [](const auto& gap, const auto& sd) {
  return formulas::normal_log_density(gap / sd).exp() / sd;
};

/// The weighted sum of term(gap, sd), over the differences between a component of each mixture.
template <class T>
T over_pairs(const std::vector<Component<T>>& first, const std::vector<Component<T>>& second,
             const auto& term) {
  const bool same = &first == &second;
  T total = 0 * first[0].mean;
  for (std::size_t i = 0; i < first.size(); ++i) {
    for (std::size_t j = same ? i : 0; j < second.size(); ++j) {
      const auto& a = first[i];
      const auto& b = second[j];
      total = total + (same && i != j ? 2.0 : 1.0) * (a.log_weight + b.log_weight).exp() *
                          term(a.mean - b.mean, (a.sd.square() + b.sd.square()).sqrt());
    }
  }
  return total;
}

Tensor over_pairs_of_draws(const Components& components, const auto& term) {
  const std::int64_t draws = components[0].mean.size(0);
  std::vector<std::int64_t> offsets{draws / 8, 3 * draws / 8};  // each also stands for its negative
  if (draws <= 16) {
    offsets.resize(draws - 1);
    std::iota(offsets.begin(), offsets.end(), 1);
  }
  const double own_share = 1 / static_cast<double>(draws);
  Tensor total = own_share * over_pairs(components, components, term).mean(0);
  for (const std::int64_t offset : offsets) {
    Components others;
    for (const auto& [log_weight, mean, sd] : components)
      others.push_back({log_weight.roll(offset, 0), mean.roll(offset, 0), sd.roll(offset, 0)});
    total = total + (1 - own_share) / static_cast<double>(offsets.size()) *
                        over_pairs(components, others, term).mean(0);
  }
  return total;
}

/// The largest of some logs, with no derivative. No result depends on a shift by it.
template <class T>
T top_of(const std::vector<T>& logs) {
  T top = logs[0];
  for (std::size_t k = 1; k < logs.size(); ++k) top = top.maximum(logs[k]);
  return top.detach();
}

template <class T>
T log_sum_exp(const std::vector<T>& logs) {
  if (logs.size() == 1) return logs[0];
  const T top = top_of(logs);
  T total = (logs[0] - top).exp();
  for (std::size_t k = 1; k < logs.size(); ++k) total = total + (logs[k] - top).exp();
  return top + total.log();
}

template <class T, class Base>
class MixtureFormulas : public Base {
 public:
  explicit MixtureFormulas(const Component<T>& only) { add(only); }
  MixtureFormulas(const T& f, std::int64_t count, const Tensor& floor) {
    const std::int64_t targets = floor.size(0);
    const auto output = [&](std::int64_t k) { return f.narrow(-1, k * targets, targets); };
    std::vector<T> logits;
    logits.reserve(count);
    for (std::int64_t k = 0; k < count; ++k)
      logits.push_back(count == 1 ? 0 * output(0) : output(2 * count + k));
    const T log_total = log_sum_exp(logits);
    for (std::int64_t k = 0; k < count; ++k) {
      const double offset = 0.5 * static_cast<double>(k) + 2 * std::numbers::ln2;
      add({.log_weight = logits[k] - log_total,
           .mean = output(k),
           .sd = lifted(floor, f) + 4 * softplus(output(count + k) - offset)});
    }
  }

  T log_density(const T& y) const override { return log_sum_exp(log_terms(y)); }
  T mean() const override {
    return weighted([](const Component<T>& c) { return c.mean; });
  }
  T variance() const override {
    const T centre = mean();
    return weighted(
        [&](const Component<T>& c) { return c.sd.square() + (c.mean - centre).square(); });
  }
  T cdf(const T& y) const override {
    return 0.5 * weighted([&](const Component<T>& c) {
             return erfc((c.mean - y) / (c.sd * std::numbers::sqrt2));
           });
  }
  T distance(const T& y) const override {
    return weighted([&](const Component<T>& c) { return mean_distance(y - c.mean, c.sd); });
  }
  T spread() const override { return over_pairs(parts_, parts_, mean_distance); }

  /// With terms t of the density, p^power is the sum of the t^power, times a ratio that lies from 1
  /// to K^(power - 1). Each t^power is a Gaussian, over which that ratio is taken by quadrature.
  T log_power_integral(double power) const override {
    if (power == 2) return over_pairs(parts_, parts_, density_at_zero).log();
    std::vector<T> logs;
    for (std::size_t k = 0; k < parts_.size(); ++k) {
      const T width = parts_[k].sd / std::sqrt(power);
      const T alone = power * log_peak(k) + width.log() + formulas::half_log_two_pi;
      logs.push_back(parts_.size() == 1 ? alone
                                        : alone + mean_ratio(parts_[k].mean, width, power).log());
    }
    return log_sum_exp(logs);
  }

  T hyvarinen(const T& y) const override {
    const std::vector<T> logs = log_terms(y);
    const T log_p = log_sum_exp(logs);
    T slope = 0 * log_p;  // p'/p, and then p''/p
    T curve = slope;
    for (std::size_t k = 0; k < parts_.size(); ++k) {
      const T precision = 1 / parts_[k].sd.square();
      const T pull = (parts_[k].mean - y) * precision;
      slope = slope + (logs[k] - log_p).exp() * pull;
      curve = curve + (logs[k] - log_p).exp() * (pull.square() - precision);
    }
    return 2 * curve - slope.square();
  }

 protected:
  std::vector<Component<T>> parts_;

 private:
  void add(const Component<T>& part) {
    parts_.push_back(part);
    weights_.push_back(part.log_weight.exp());
  }

  T log_peak(std::size_t k) const {
    return parts_[k].log_weight - parts_[k].sd.log() - formulas::half_log_two_pi;
  }

  T weighted(const auto& term) const {
    T total = weights_[0] * term(parts_[0]);
    for (std::size_t k = 1; k < parts_.size(); ++k) total = total + weights_[k] * term(parts_[k]);
    return total;
  }

  /// The log of each component's term of the density.
  std::vector<T> log_terms(const T& y) const {
    std::vector<T> logs;
    logs.reserve(parts_.size());
    for (std::size_t k = 0; k < parts_.size(); ++k) {
      const T z = ((y - parts_[k].mean) / parts_[k].sd).clamp(-1e15, 1e15);
      logs.push_back(log_peak(k) - 0.5 * z.square());
    }
    return logs;
  }

  T mean_ratio(const T& centre, const T& width, double power) const {
    static const Quadrature rule = gauss_hermite(12);
    const auto nodes = rule.nodes.accessor<double, 1>();
    const auto weights = rule.weights.accessor<double, 1>();
    T total = 0 * centre;
    for (std::int64_t i = 0; i < nodes.size(0); ++i) {
      const std::vector<T> logs = log_terms(centre + nodes[i] * width);
      const T top = top_of(logs);
      T sum = 0 * centre;
      T powers = sum;
      for (const T& term : logs) {
        sum = sum + (term - top).exp();
        powers = powers + (power * (term - top)).exp();
      }
      total = total + weights[i] * (power * sum.log()).exp() / powers;
    }
    return total;
  }

  std::vector<T> weights_;
};

class TensorMixture final : public MixtureFormulas<Tensor, NormalMixture> {
 public:
  using MixtureFormulas::MixtureFormulas;

  const Components& components() const override { return parts_; }
  Tensor quantile(double level) const override {
    const Distribution own{
        .cdf = [&](const Tensor& t) { return cdf(t); },
        .density = [&](const Tensor& t) { return log_density(t).exp().clamp_min(1e-30); }};
    return mixture_quantile(own, parts_, level, /*over_draws=*/false);
  }
};

/// Holds the quantile of any mixture of these components.
Bracket bracket_of(const Components& components, double level, bool over_draws) {
  const torch::NoGradGuard no_grad;
  std::vector<Tensor> points;
  std::vector<Tensor> weighted;
  for (const auto& [log_weight, mean, sd] : components) {
    points.push_back(mean + normal_quantile(level) * sd);
    weighted.push_back(log_weight.exp() * points.back());
  }
  const Tensor all = over_draws ? torch::cat(points) : torch::stack(points);
  const Tensor start = torch::stack(weighted).sum(0);
  return {.low = all.amin(0), .high = all.amax(0), .start = over_draws ? start.mean(0) : start};
}

bool suits_loop(const Components& components, double level) {
  const Tensor& mean = components[0].mean;
  return mean.size(0) > 16 && mean.is_cpu() && mean.scalar_type() == torch::kFloat64 &&
         !mean.requires_grad() && !components[0].sd.requires_grad() &&
         std::abs(level - 0.5) < 0.499999;
}

/// The vector loop finds seven digits, and one of Newton's steps gives the rest.
Tensor quantile_by_loop(const Distribution& p, const Components& components, double level) {
  const at::IntArrayRef shape = components[0].mean.sizes();
  std::vector<Tensor> held;
  const auto cells = [&](const Tensor& values) {
    return held.emplace_back(values.expand(shape).contiguous()).const_data_ptr<double>();
  };
  std::vector<loops::NormalPart> parts;
  for (const auto& [log_weight, mean, sd] : components)
    parts.push_back({cells(log_weight), cells(mean), cells(sd)});
  const Tensor result = torch::empty(shape.slice(1), torch::kFloat64);
  const Tensor density = torch::empty_like(result);
  std::vector<float> scratch(3 * loops::widest_vector * parts.size() * shape[0]);
  loops::mixture_quantile({.parts = parts.data(),
                           .count = std::ssize(parts),
                           .draws = shape[0],
                           .cells = result.numel(),
                           .level = level,
                           .z = normal_quantile(level),
                           .scratch = scratch.data(),
                           .out = result.data_ptr<double>(),
                           .density = density.data_ptr<double>()});
  const Tensor step = (p.cdf(result) - level) / density;
  return torch::where(step.abs() < 1e-3 * components[0].sd[0], result - step,
                      result);  // not across a gap
}

}  // namespace

ForecastPtr normal_forecast(const Tensor& mean, const Tensor& sd) {
  return std::make_shared<TensorMixture>(Component<Tensor>{
      torch::zeros({}, mean.options()).expand_as(mean), mean, sd.expand_as(mean)});
}

Tensor mixture_quantile(const Distribution& p, const Components& components, double level,
                        bool over_draws) {
  if (over_draws && suits_loop(components, level)) return quantile_by_loop(p, components, level);
  Tensor least_sd = components[0].sd;
  for (const Component<Tensor>& part : components) least_sd = least_sd.minimum(part.sd);
  const Tensor t = continuous_quantile(p, level, bracket_of(components, level, over_draws),
                                       over_draws ? least_sd.detach().amin(0) : least_sd);
  return least_sd.requires_grad() || components[0].mean.requires_grad()
             ? with_implicit_gradient(p, t)
             : t;
}

Tensor spread_over_draws(const Components& components) {
  return over_pairs_of_draws(components, mean_distance);
}

Tensor square_integral_over_draws(const Components& components) {
  return over_pairs_of_draws(components, density_at_zero);
}

}  // namespace detail

MixtureLikelihoodImpl::MixtureLikelihoodImpl(std::int64_t components, std::int64_t targets,
                                             double floor)
    : floor(torch::full({detail::positive("gvi::MixtureLikelihood", "targets", targets)},
                        detail::positive("gvi::MixtureLikelihood", "floor", floor),
                        torch::kFloat64)),
      components_(detail::require(components >= 1 && components <= 16, "gvi::MixtureLikelihood",
                                  "components", components, "from 1 to 16")),
      first_floor_(floor) {
  reset();
}

ForecastPtr MixtureLikelihoodImpl::forecast(const Tensor& f) const {
  return std::make_shared<detail::TensorMixture>(f, components_, floor);
}

detail::SymbolicLikelihoodPtr MixtureLikelihoodImpl::symbolic() const {
  return detail::with_forecast([this](const Symbol& f) {
    return std::make_shared<detail::MixtureFormulas<Symbol, detail::SymbolicForecast>>(
        f, components_, floor);
  });
}

}  // namespace gvi
