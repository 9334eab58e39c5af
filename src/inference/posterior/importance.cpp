#include "inference/posterior/importance.hpp"

#include <numeric>

#include "base/messages.hpp"
#include "base/numerics.hpp"

namespace gvi {
namespace {

/// The shape and the scale of a generalised Pareto distribution, from ascending excesses. Zhang and
/// Stephens (2009), with a weak prior on the shape.
std::pair<double, double> fit_pareto(std::span<const double> x) {
  const auto n = static_cast<double>(x.size());
  const auto shape_at = [&](double b) {
    double total = 0;
    for (const double each : x) total += std::log1p(-b * each);
    return total / n;
  };
  const auto points = static_cast<std::size_t>(30 + std::sqrt(n));
  const double quartile = x[std::lround(n / 4) - 1];
  std::vector<double> grid(points);
  std::vector<double> profile(points);
  for (std::size_t j = 0; j < points; ++j) {
    grid[j] = 1 / x.back() +
              (1 - std::sqrt(static_cast<double>(points) / (static_cast<double>(j) + 0.5))) /
                  (3 * quartile);
    const double k = shape_at(grid[j]);
    profile[j] = n * (std::log(-grid[j] / k) - k - 1);
  }
  const double top = std::ranges::max(profile);
  for (double& each : profile) each = std::exp(each - top);
  const double b = std::transform_reduce(grid.begin(), grid.end(), profile.begin(), 0.0) /
                   std::reduce(profile.begin(), profile.end());
  const double k = shape_at(b);
  return {(n * k + 5) / (n + 10), -k / b};
}

/// Replaces the largest of the logs, of which the top is 0, by their fitted quantiles. Returns k.
double smooth_tail(std::span<double> logs, std::size_t length) {
  if (length < 5) return HUGE_VAL;
  std::vector<std::size_t> order(logs.size());
  std::iota(order.begin(), order.end(), 0);
  const auto value = [&](std::size_t i) { return logs[i]; };
  std::ranges::nth_element(order, order.end() - static_cast<std::ptrdiff_t>(length) - 1, {}, value);
  const std::span tail = std::span(order).last(length);
  std::ranges::sort(tail, {}, value);
  const double cutoff = std::exp(logs[order[order.size() - length - 1]]);
  if (cutoff > 1 - 1e-9) return 0;  // the ratios are all alike
  std::vector<double> excess(length);
  for (std::size_t j = 0; j < length; ++j) excess[j] = std::exp(logs[tail[j]]) - cutoff;
  // A chain that stays put repeats a ratio, and so does a loss that is bounded.
  if (excess[length / 4] <= 0) return cutoff > 0.1 ? 0 : HUGE_VAL;
  const auto [k, scale] = fit_pareto(excess);
  if (!std::isfinite(k + scale)) return HUGE_VAL;
  for (std::size_t j = 0; j < length; ++j) {
    const double level = (static_cast<double>(j) + 0.5) / static_cast<double>(length);
    logs[tail[j]] =
        std::min(std::log(cutoff + scale * std::expm1(-k * std::log1p(-level)) / k), 0.0);
  }
  return k;
}

double sum_error(const Tensor& terms) {
  return std::sqrt(static_cast<double>(terms.numel()) *
                   terms.var(/*unbiased=*/false).item<double>());
}

}  // namespace

ImportanceWeights smooth_importance(const Tensor& log_ratios, double efficiency) {
  constexpr const char* where = "gvi::smooth_importance";
  detail::require(log_ratios.dim() == 2 && log_ratios.numel() > 0, where, "the ratios' shape",
                  log_ratios.sizes(), "[draws, columns]");
  const Tensor given = detail::on_host(log_ratios.detach()).t();
  const Tensor logs = (given - given.amax(1, true)).contiguous();
  const auto draws = static_cast<double>(logs.size(1));
  const auto length = static_cast<std::size_t>(std::floor(std::min(
      draws / 5, 3 * std::sqrt(draws / detail::positive(where, "efficiency", efficiency)))));
  const Tensor is_sound = ~logs.isnan().any(1);
  const Tensor k = logs.new_full({logs.size(0)}, HUGE_VAL);
  for (std::int64_t j = 0; j < logs.size(0); ++j) {
    if (is_sound.const_data_ptr<bool>()[j])
      k.data_ptr<double>()[j] = smooth_tail(
          {logs.data_ptr<double>() + j * logs.size(1), static_cast<std::size_t>(draws)}, length);
  }
  return {logs.log_softmax(1).t(), k, std::min(1 - 1 / std::log10(draws), 0.7)};
}

LeaveOneOut detail::leave_one_out_by_parts(
    std::int64_t rows, std::int64_t draws, double efficiency,
    const std::function<std::pair<Tensor, Tensor>(std::int64_t, std::int64_t)>& part) {
  if (rows < 2)
    refuse("leaving rows out needs a loss for each of two rows or more, and not their sum");
  LeaveOneOut found{.rows = torch::empty({rows}, torch::kFloat64),
                    .k = torch::empty({rows}, torch::kFloat64),
                    .messages = {}};
  double most_k = 0;
  for (std::int64_t first = 0, chunk = 1 + 1'000'000 / draws; first < rows; first += chunk) {
    const auto [densities, losses] = part(first, std::min(first + chunk, rows));
    const ImportanceWeights weights = smooth_importance(losses, efficiency);
    found.rows.slice(0, first, first + chunk).copy_((weights.log_weights + densities).logsumexp(0));
    found.k.slice(0, first, first + chunk).copy_(weights.k);
    found.parameters += log_mean_exp(densities, 0).sum().item<double>();
    most_k = weights.most_k;
  }
  found.score = found.rows.sum().item<double>();
  found.standard_error = sum_error(found.rows);
  found.parameters -= found.score;
  if (const auto count = (found.k > most_k).sum().item<std::int64_t>()) {
    found.messages.push_back(warning(
        "influential-rows", "the posterior leans so hard on ", count, " of the ", rows,
        " rows, and most on row ", found.k.argmax().item<std::int64_t>(),
        " (from 0), that their scores are unreliable, and probably too high. Check those rows, "
        "use a robust loss, or fit again without each of them"));
  }
  return found;
}

LeaveOneOut leave_one_out(const Tensor& log_densities, const Tensor& losses, double efficiency) {
  constexpr const char* where = "gvi::leave_one_out";
  detail::require(log_densities.dim() == 2 && log_densities.numel() > 0, where,
                  "the densities' shape", log_densities.sizes(), "[draws, rows]");
  if (losses.defined())
    detail::require(losses.sizes() == log_densities.sizes(), where, "the losses' shape",
                    losses.sizes(), detail::text(log_densities.sizes()));
  return detail::leave_one_out_by_parts(
      log_densities.size(1), log_densities.size(0), efficiency,
      [&](std::int64_t first, std::int64_t end) {
        const auto part = [&](const Tensor& all) {
          return detail::on_host(all.detach().slice(1, first, end));
        };
        return std::pair(part(log_densities),
                         losses.defined() ? part(losses) : -part(log_densities));
      });
}

std::pair<double, double> compare(const LeaveOneOut& first, const LeaveOneOut& second) {
  if (first.rows.sizes() != second.rows.sizes())
    detail::refuse("gvi::compare: the scores are of ", first.rows.numel(), " rows and of ",
                   second.rows.numel(), ", but must be of the same rows");
  return {first.score - second.score, sum_error(first.rows - second.rows)};
}

}  // namespace gvi
