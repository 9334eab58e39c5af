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
Tensor whole_quantile(const Distribution& p, double level, const Tensor& mean,
                      const Tensor& variance) {
  constexpr double vast = 1e12;  // stands in for a moment that does not exist
  const Tensor centre = mean.nan_to_num(0, 0, 0);
  const Tensor sd = variance.sqrt().nan_to_num(vast, vast);
  const double odds = std::sqrt(level / (1 - level));
  Tensor low = (centre - sd / odds).floor() - 1;  // by Cantelli's inequality
  Tensor high = (centre + sd * odds).ceil();
  Tensor t = (centre + sd * normal_quantile(level)).round().clamp(low + 1, high);
  for (int round = 0; round < 200; ++round) {
    Tensor gap = p.cdf(t) - level;
    Tensor mass;
    for (int step = 0; step < 8; ++step) {
      const Tensor reached = gap >= 0;
      const Tensor news = within(t, low, high);
      high = torch::where(news & reached, t, high);
      low = torch::where(news & ~reached, t, low);
      if (!(high - low > 1).any().item<bool>()) return high;
      mass = p.density(torch::where(reached, t, t + 1)).nan_to_num(0);
      gap = torch::where(reached, gap - mass, gap + mass);
      t = torch::where(reached, t - 1, t + 1);
    }
    const Tensor next = (t - gap / mass).round();
    t = torch::where(within(next, low, high), next, ((low + high) / 2).floor());
  }
  return high;
}

Tensor continuous_quantile(const Distribution& p, double level, Bracket bracket) {
  auto& [low, high, t, scale] = bracket;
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

}  // namespace gvi::detail
