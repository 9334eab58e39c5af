#include "base/error.hpp"
#include "gvi/blackbox/hmc.hpp"

namespace gvi {
namespace {

/// Each chain's halves as chains of their own, with the two variances that both diagnostics use.
struct SplitChains {
  explicit SplitChains(const Tensor& draws) {
    detail::require(draws.dim() == 3 && draws.size(1) >= 8, "gvi::Chains", "the draws' shape",
                    draws.sizes(), "[chains, draws, size], with 8 draws or more");
    length = draws.size(1) / 2;
    halves = torch::cat({draws.narrow(1, 0, length), draws.narrow(1, length, length)})
                 .to(torch::kFloat64);
    within = halves.var(1).mean(0);
    pooled = within * (1 - 1 / static_cast<double>(length)) + halves.mean(1).var(0);
  }

  std::int64_t length;
  Tensor halves, within, pooled;
};

}  // namespace

Tensor r_hat(const Tensor& draws) {
  const SplitChains split(draws);
  return (split.pooled / split.within).sqrt().nan_to_num(INFINITY, INFINITY);
}

Tensor effective_sample_size(const Tensor& draws) {
  const SplitChains split(draws);
  const std::int64_t n = split.length;
  const Tensor spectrum = torch::fft_rfft(split.halves - split.halves.mean(1, true), 2 * n, 1);
  const Tensor lagged = torch::fft_irfft(spectrum.abs().square(), 2 * n, 1).mean(0) / (n - 1);
  const Tensor correlation = 1 - (split.within - lagged.narrow(0, 0, n / 2 * 2)) / split.pooled;
  // Geyer's initial monotone sequence, over pairs of lags.
  const Tensor pairs = std::get<0>(correlation.unflatten(0, {-1, 2}).sum(1).cummin(0)).clamp_min(0);
  const auto total = static_cast<double>(split.halves.size(0) * n);
  return (total / (2 * pairs.sum(0) - 1).clamp_min(1 / std::log10(total))).nan_to_num(0);
}

DrawSummary summarise(const Tensor& draws, double level) {
  detail::probability("gvi::summarise", "level", level);
  detail::require(draws.dim() >= 2 && draws.numel() > draws.size(-1), "gvi::summarise",
                  "the draws' shape", draws.sizes(), "[..., size], with 2 draws or more");
  const Tensor x = draws.detach().flatten(0, -2);
  return {.mean = x.mean(0),
          .sd = x.std(0),
          .lower = x.quantile((1 - level) / 2, 0),
          .median = x.quantile(0.5, 0),
          .upper = x.quantile((1 + level) / 2, 0)};
}

}  // namespace gvi
