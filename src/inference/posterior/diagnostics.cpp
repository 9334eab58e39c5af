// Vehtari et al. (2021), with ArviZ's conventions.

#include "inference/posterior/diagnostics.hpp"

#include <numeric>

#include "base/error.hpp"
#include "base/numerics.hpp"

namespace gvi {
namespace {

using Values = std::vector<double>;

/// One quantity's draws, with each chain's halves as chains of their own.
class Halves {
 public:
  Halves(Values values, std::int64_t length)
      : gaps_(std::move(values)), n_(length), chains_(std::ssize(gaps_) / length) {
    Values means(chains_);
    for (std::int64_t c = 0; c < chains_; ++c) {
      const std::span chain = std::span(gaps_).subspan(c * n_, n_);
      means[c] = std::reduce(chain.begin(), chain.end()) / static_cast<double>(n_);
      for (double& value : chain) value -= means[c];
    }
    const double mean = std::reduce(means.begin(), means.end()) / static_cast<double>(chains_);
    within_ = (whole_ = lagged(0)) * static_cast<double>(n_) / static_cast<double>(n_ - 1);
    for (const double own : means)
      whole_ += (own - mean) * (own - mean) / static_cast<double>(chains_ - 1);
  }

  double r_hat() const { return std::sqrt(whole_ / within_); }

  /// By Geyer's initial monotone sequence, over pairs of lags.
  double effective_size() {
    if (!(whole_ > 0)) return 0;
    const auto rho = [&](std::int64_t t) {
      return t == 0 ? 1 : 1 - (within_ - lagged(t)) / whole_;
    };
    double total = 0;
    double least = HUGE_VAL;
    for (std::int64_t t = 0;; t += 2) {
      const double even = rho(t);
      const double pair = even + rho(t + 1);
      if (t + 4 < n_ && pair > 0) {
        total += least = std::min(least, pair);
        continue;
      }
      const auto draws = static_cast<double>(gaps_.size());
      const double time = 2 * total - 1 + (pair >= 0 ? even : std::max(even, 0.0));
      return draws / std::max(time, 1 / std::log10(draws));
    }
  }

 private:
  /// The mean autocovariance. Chains that mix well need only the first few lags.
  double lagged(std::int64_t t) {
    if (t < 64) {
      double total = 0;
      for (auto first = gaps_.begin(); first != gaps_.end(); first += n_)
        total += std::transform_reduce(first + t, first + n_, first, 0.0);
      return total / static_cast<double>(gaps_.size());
    }
    if (!all_lags_.defined()) {
      const Tensor spectrum = torch::fft_rfft(at::tensor(gaps_).view({chains_, n_}), 2 * n_);
      all_lags_ = torch::fft_irfft(spectrum.abs().square(), 2 * n_).mean(0) / n_;
    }
    return all_lags_.const_data_ptr<double>()[t];
  }

  Values gaps_;
  std::int64_t n_;
  std::int64_t chains_;
  double within_;
  double whole_;
  Tensor all_lags_;
};

using Sorted = std::vector<std::pair<double, std::size_t>>;  // values, with their places

/// The normal quantiles of the values' ranks. Ties share their mean rank, so `table` goes by
/// halves.
Values normal_scores(const Sorted& sorted, const double* table) {
  Values scores(sorted.size());
  for (std::size_t first = 0, end = 1; first < sorted.size(); first = end++) {
    while (end < sorted.size() && sorted[end].first == sorted[first].first) ++end;
    for (std::size_t k = first; k < end; ++k) scores[sorted[k].second] = table[first + end - 1];
  }
  return scores;
}

double quantile_of(const Sorted& sorted, double level) {
  const double place = level * static_cast<double>(sorted.size() - 1);
  const auto below = static_cast<std::size_t>(place);
  return std::lerp(sorted[below].first, sorted[below + 1].first, place - std::floor(place));
}

/// R-hat, and the effective sizes of the bulk and of the tails. Chains of an odd length leave
/// `middles` out of their halves, which still count toward the tails' edges.
std::array<double, 3> mixing_of(const Values& values, std::int64_t length, const Tensor& middles,
                                const double* table) {
  if (std::ranges::any_of(values, [](double x) { return std::isnan(x); })) return {HUGE_VAL, 0, 0};
  Sorted sorted(values.size());
  for (std::size_t k = 0; k < values.size(); ++k) sorted[k] = {values[k], k};
  std::ranges::sort(sorted, {}, &Sorted::value_type::first);
  Halves bulk(normal_scores(sorted, table), length);
  Sorted all;
  for (const Tensor& middle : middles.unbind()) all.emplace_back(middle.item<double>(), 0);
  std::ranges::sort(all);
  const auto rest = all.insert(all.end(), sorted.begin(), sorted.end());
  std::ranges::inplace_merge(all, rest, {}, &Sorted::value_type::first);
  double tail_size = HUGE_VAL;
  for (const double level : {0.05, 0.95}) {
    const double edge = quantile_of(all, level);
    Values is_below(values.size());
    for (std::size_t k = 0; k < values.size(); ++k) is_below[k] = values[k] <= edge ? 1 : 0;
    // A value that is often at its largest, as an indicator is, has no tail there.
    tail_size = std::min(tail_size, edge >= sorted.back().first
                                        ? static_cast<double>(values.size())
                                        : Halves(is_below, length).effective_size());
  }
  const double median = quantile_of(sorted, 0.5);
  const auto middle = std::ranges::lower_bound(sorted, median, {}, &Sorted::value_type::first);
  for (auto& [value, place] : sorted) value = value == median ? 0 : std::abs(value - median);
  std::reverse(sorted.begin(), middle);
  std::ranges::inplace_merge(sorted, middle, {}, &Sorted::value_type::first);
  const double r_hat =
      std::fmax(bulk.r_hat(), Halves(normal_scores(sorted, table), length).r_hat());
  return {std::isnan(r_hat) ? HUGE_VAL : r_hat, bulk.effective_size(), tail_size};
}

/// `[size, numbers]`, from each quantity's halves in turn.
Tensor by_quantity(const Tensor& draws, const auto& figures) {
  detail::require(draws.dim() == 3 && draws.size(1) >= 8, "gvi::diagnose", "the draws' shape",
                  draws.sizes(), "[chains, draws, size], with 8 draws or more");
  const std::int64_t length = draws.size(1) / 2;
  const Tensor halves =
      detail::on_host(torch::cat({draws.slice(1, 0, length), draws.slice(1, -length)}).detach())
          .flatten(0, 1)
          .t()
          .contiguous();
  Values all;
  for (std::int64_t j = 0; j < halves.size(0); ++j) {
    const double* first = halves.const_data_ptr<double>() + j * halves.size(1);
    std::ranges::copy(figures(Values(first, first + halves.size(1)), length),
                      std::back_inserter(all));
  }
  return at::tensor(all).view({halves.size(0), -1});
}

}  // namespace

Diagnostics detail::diagnose_mixing(const Tensor& draws) {
  const std::int64_t count = draws.dim() == 3 ? draws.size(0) * (draws.size(1) / 2 * 2) : 0;
  const Tensor table =
      torch::special_ndtri((torch::arange(2 * count, torch::kFloat64) / 2 + 0.625) /
                           (static_cast<double>(count) + 0.25));
  std::int64_t j = 0;
  const Tensor found = by_quantity(draws, [&](const Values& values, std::int64_t length) {
    const Tensor middles = draws.select(2, j++).slice(1, length, -length).flatten();
    return mixing_of(values, length, middles, table.const_data_ptr<double>());
  });
  return {found.select(1, 0), found.select(1, 1), found.select(1, 2), {}, {}};
}

Tensor detail::effective_sizes(const Tensor& draws) {
  return by_quantity(draws,
                     [](const Values& values, std::int64_t length) {
                       return std::array{Halves(values, length).effective_size()};
                     })
      .flatten();
}

Diagnostics diagnose(const Tensor& draws) {
  using detail::effective_sizes;
  Diagnostics found = detail::diagnose_mixing(draws);
  const Tensor all = detail::on_host(draws.detach()).flatten(0, 1);
  const Tensor squares = (all - all.mean(0)).square();
  found.mean_error = all.std(0) / effective_sizes(draws).sqrt();
  found.sd_error =
      (squares.var(0, false) / effective_sizes(squares.view(draws.sizes())) / squares.mean(0) / 4)
          .sqrt();
  return found;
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
