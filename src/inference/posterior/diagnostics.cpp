// Vehtari et al. (2021), with ArviZ's conventions.

#include "base/error.hpp"
#include "base/numerics.hpp"
#include "gvi/train/posterior.hpp"

namespace gvi {
namespace {

/// Each chain's halves as chains of their own: `[size, chains, draws]`.
Tensor halves_of(const Tensor& draws) {
  detail::require(draws.dim() == 3 && draws.size(1) >= 8, "gvi::diagnose", "the draws' shape",
                  draws.sizes(), "[chains, draws, size], with 8 draws or more");
  const std::int64_t length = draws.size(1) / 2;
  return detail::on_host(torch::cat({draws.slice(1, 0, length), draws.slice(1, -length)}).detach())
      .permute({2, 0, 1})
      .contiguous();
}

/// The normal quantiles of the values' ranks. Ties share their mean rank.
Tensor normal_scores(const Tensor& halves) {
  const Tensor flat = halves.flatten(1);
  const Tensor sorted = std::get<0>(flat.sort(1));
  const Tensor ranks = (torch::searchsorted(sorted, flat) +
                        torch::searchsorted(sorted, flat, false, /*right=*/true) + 1)
                           .to(torch::kFloat64) /
                       2;
  return torch::special_ndtri((ranks - 0.375) / (static_cast<double>(flat.size(1)) + 0.25))
      .view_as(halves);
}

/// The variance within chains, and an estimate of the whole one.
std::pair<Tensor, Tensor> variances(const Tensor& halves) {
  const Tensor within = halves.var(2).mean(1);
  return {within, within * (1 - 1 / static_cast<double>(halves.size(2))) + halves.mean(2).var(1)};
}

Tensor plain_r_hat(const Tensor& halves) {
  const auto [within, whole] = variances(halves);
  return (whole / within).sqrt();
}

/// Geyer's initial monotone sequence, over pairs of lags.
double correlation_time(const double* rho, std::int64_t lags) {
  double total = 0;
  double least = HUGE_VAL;
  std::int64_t t = 0;
  for (; t + 4 < lags && rho[t] + rho[t + 1] > 0; t += 2) {
    least = std::min(least, rho[t] + rho[t + 1]);
    total += least;
  }
  return 2 * total - 1 + (rho[t] + rho[t + 1] >= 0 ? rho[t] : std::max(rho[t], 0.0));
}

Tensor effective_size(const Tensor& halves) {
  const std::int64_t n = halves.size(2);
  const auto [within, whole] = variances(halves);
  const Tensor spectrum = torch::fft_rfft(halves - halves.mean(2, true), 2 * n);
  const Tensor lagged = torch::fft_irfft(spectrum.abs().square(), 2 * n).mean(1).slice(1, 0, n) / n;
  const Tensor rho = (1 - (within.unsqueeze(1) - lagged) / whole.unsqueeze(1)).contiguous();
  rho.select(1, 0).fill_(1);
  const auto total = static_cast<double>(halves.size(1) * n);
  std::vector<double> sizes(halves.size(0));
  for (std::int64_t j = 0; j < halves.size(0); ++j) {
    if (whole[j].item<double>() > 0)
      sizes[j] =
          total / std::max(correlation_time(rho[j].data_ptr<double>(), n), 1 / std::log10(total));
  }
  return torch::tensor(sizes, torch::kFloat64);
}

Tensor r_hat(const Tensor& halves) {
  const Tensor folded = (halves - halves.flatten(1).quantile(0.5, 1).view({-1, 1, 1})).abs();
  return torch::fmax(plain_r_hat(normal_scores(halves)), plain_r_hat(normal_scores(folded)))
      .nan_to_num(INFINITY, INFINITY);
}

}  // namespace

Diagnostics diagnose(const Tensor& draws) {
  const Tensor halves = halves_of(draws);
  const Tensor all = detail::on_host(draws.detach()).flatten(0, 1);
  const auto tail = [&](double level) {
    const Tensor below = halves <= all.quantile(level, 0).view({-1, 1, 1});
    // A value that is often at its largest, as an indicator is, has no tail there.
    return effective_size(below.to(torch::kFloat64))
        .masked_fill(below.flatten(1).all(1), halves[0].numel());
  };
  const Tensor squares = (all - all.mean(0)).square();
  return {.r_hat = r_hat(halves),
          .bulk_size = effective_size(normal_scores(halves)),
          .tail_size = torch::minimum(tail(0.05), tail(0.95)),
          .mean_error = all.std(0) / effective_size(halves).sqrt(),
          .sd_error = (squares.var(0, false) /
                       effective_size(halves_of(squares.view(draws.sizes()))) / squares.mean(0) / 4)
                          .sqrt()};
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
