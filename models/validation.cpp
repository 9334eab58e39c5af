#include "validation.hpp"

#include <algorithm>
#include <mutex>
#include <numeric>

#include "base/error.hpp"
#include "base/parallel.hpp"
#include "catalogue/catalogue.hpp"
#include "gvi/random.hpp"
#include "gvi/train/metrics.hpp"

namespace gvi::detail {
namespace {

constexpr double calibration_level = 0.95;

/// The factor at which the level's share of `ratios` is inside the interval. Rows beyond 2.5 times
/// the interval, about 5 sds, are outliers and do not count. The search starts from the median,
/// which outliers barely move, and grows to the first fixed point.
double covering_factor(const Tensor& ratios) {
  double factor = ratios.median().item<double>() * (1.959964 / 0.674490);
  for (int round = 0; round < 20; ++round) {
    factor =
        ratios.masked_select(ratios <= 2.5 * factor).quantile(calibration_level).item<double>();
  }
  return std::max(factor, 1e-3);
}

Tensor calibrate_spread(const std::vector<Validated>& folds) {
  std::vector<Tensor> ratios;
  for (const auto& [model, held_out] : folds) {
    const Predictive p = model.predict(held_out.x);
    const Tensor mean = p.mean();
    const auto [lower, upper] = p.interval(calibration_level);
    ratios.push_back(
        ((held_out.y - mean) / (torch::where(held_out.y > mean, upper, lower) - mean)).abs());
  }
  std::vector<double> factors;
  for (const Tensor& column : torch::cat(ratios).unbind(1)) {
    const Tensor seen = column.masked_select(column.isfinite());
    factors.push_back(seen.numel() > 0 ? covering_factor(seen) : 1);
  }
  return torch::tensor(factors, torch::kFloat64);
}

/// Temperature scaling by the Brier score, on which a wrong label has bounded pull.
Tensor calibrate_logits(const std::vector<Validated>& folds) {
  Tensor best;
  double least = INFINITY;
  for (int step = -6; step <= 6; ++step) {
    const Tensor factor = torch::full({1}, std::exp2(step / 4.0), torch::kFloat64);
    double brier = 0;
    for (auto [model, held_out] : folds) {
      model.calibration = factor;
      brier += classification_metrics(model.predict(held_out.x), held_out.y).brier;
    }
    if (brier < least) std::tie(least, best) = std::pair(brier, factor);
  }
  return best;
}

}  // namespace

RunOptions within_share(RunOptions run, double from, double to) {
  if (run.on_progress) {
    run.on_progress = [outer = run.on_progress, from, to](double share) {
      return outer(from + share * (to - from));
    };
  }
  return run;
}

std::vector<Fold> make_folds(const Dataset& data, const Settings& settings) {
  constexpr std::int64_t parts = 5;
  if (data.rows() < 20) refuse("validation needs 20 rows or more, and there are ", data.rows());
  const RandomScope scope(settings.seed);
  const Tensor order = normal({data.rows()}).argsort(/*stable=*/true, 0);
  const std::int64_t size = std::min<std::int64_t>(data.rows() / parts, 10'000);
  const std::int64_t wanted_rows = model_traits(settings).validation_rows;
  std::vector<Fold> folds;
  for (std::int64_t k = 0; k < parts && k * size < wanted_rows; ++k) {
    const Tensor rest = torch::cat({order.slice(0, 0, k * size), order.slice(0, (k + 1) * size)});
    folds.push_back(
        {.train = data.select(rest), .held_out = data.select(order.narrow(0, k * size, size))});
  }
  return folds;
}

std::vector<Validated> validate(const std::vector<Fold>& folds, const Settings& settings,
                                const RunOptions& run) {
  std::vector<Validated> results(folds.size());
  std::vector<double> shares(folds.size());
  std::mutex mutex;
  const bool by_member = settings.ensemble > std::ssize(folds);
  run_jobs(std::ssize(folds), by_member ? 1 : run.workers, [&](std::int64_t k) {
    RunOptions quiet{
        .prior_from = run.prior_from, .device = run.device, .workers = by_member ? run.workers : 1};
    if (run.on_progress) {
      quiet.on_progress = [&](double share) {
        const std::scoped_lock lock(mutex);
        shares[k] = share / static_cast<double>(shares.size());
        return run.on_progress(std::reduce(shares.begin(), shares.end()));
      };
    }
    results[k] = {.model = fit_members(folds[k].train, settings, quiet),
                  .held_out = folds[k].held_out};
  });
  return results;
}

Tensor calibrate(const std::vector<Validated>& folds) {
  return folds.front().held_out.has_classes() ? calibrate_logits(folds) : calibrate_spread(folds);
}

}  // namespace gvi::detail
