#include "pieces/likelihood/quantiles.hpp"

#include "base/numerics.hpp"

namespace gvi::detail {
namespace {

Tensor within(const Tensor& t, const Tensor& low, const Tensor& high) {
  return (t > low) & (t < high);
}

}  // namespace

// A cdf costs many times what a mass does. So each of Newton's steps is followed by a short walk,
// on which the cdf changes by the masses.
Tensor whole_quantile(const Distribution& p, double level, Bracket bracket) {
  const torch::NoGradGuard no_grad;
  auto& [low, high, t] = bracket;
  const auto middle = [&] { return ((bracket.low + bracket.high) / 2).floor(); };
  t = t.nan_to_num().round().clamp(low + 1, high);
  for (int round = 0; round < 100; ++round) {
    Tensor gap = p.cdf(t) - level;
    Tensor mass;
    for (int step = 0; step < 8; ++step) {
      const Tensor reached = gap >= 0;
      const Tensor news = within(t, low, high);
      high = torch::where(news & reached, t, high);
      low = torch::where(news & ~reached, t, low);
      if (!within(middle(), low, high).any().item<bool>()) return high;
      const Tensor next = torch::where(reached, t - 1, t + 1).clamp(low + 1, high);
      mass = p.density(torch::maximum(t, next));
      gap = gap + (next - t) * mass;
      t = next;
    }
    const Tensor next = (t - gap / mass).round();
    t = torch::where(within(next, low, high), next, middle()).clamp(low + 1, high);
  }
  return high;
}

// Newton's method, falling back on bisection.
Tensor continuous_quantile(const Distribution& p, double level, Bracket bracket,
                           const Tensor& scale) {
  const torch::NoGradGuard no_grad;
  auto& [low, high, t] = bracket;
  const bool wide = t.scalar_type() == torch::kFloat64;
  const double tolerance = wide ? 1e-11 : 1e-6;
  // The error after a step is about its square, so one this short needs no check.
  const Tensor short_step = scale * (wide ? 2e-6 : 1e-3);
  t = torch::where(within(t, low, high), t, (low + high) / 2);
  Tensor done = torch::zeros_like(t, torch::kBool);
  const auto finished = [&] { return done.is_cpu() && done.all().item<bool>(); };
  for (int i = 0; i < 50 && !finished(); ++i) {
    const Tensor gap = p.cdf(t) - level;
    done |= gap.abs() < tolerance;
    if (finished()) break;
    high = torch::where(gap >= 0, t, high);
    low = torch::where(gap >= 0, low, t);
    const Tensor step = gap / p.density(t);
    const Tensor next = t - step;
    const Tensor inside = within(next, low, high);
    t = torch::where(done, t, torch::where(inside, next, (low + high) / 2));
    done |= inside & (step.abs() < short_step);
  }
  return t;
}

Tensor with_implicit_gradient(const Distribution& p, const Tensor& t) {
  const Tensor reached = p.cdf(t);
  return t - (reached - reached.detach()) / p.density(t).detach();
}

Bracket count_bracket(const Tensor& mean, const Tensor& sd, double level) {
  const double odds = std::sqrt(level / (1 - level));
  return {.low = (mean - sd / odds).floor().clamp_min(0) - 1,
          .high = (mean + sd * odds).ceil(),
          .start = mean + sd * normal_quantile(level)};
}

}  // namespace gvi::detail
