#include "fit/validation.hpp"

#include <algorithm>
#include <mutex>
#include <numeric>

#include "base/error.hpp"
#include "base/memory.hpp"
#include "base/parallel.hpp"
#include "gvi/train/metrics.hpp"
#include "inference/predict/calibration.hpp"
#include "prepare/prepare.hpp"

namespace gvi::detail {
namespace {

Tensor calibrate_spread(const std::vector<Validated>& folds) {
  const bool robust = claims_robustness(folds.front().model.settings);
  std::vector<Tensor> targets;
  std::vector<Tensor> ratios;
  for (const auto& [model, held_out, is_wild] : folds) {
    targets.push_back(held_out.y);
    model.predict_in_chunks(
        held_out.x, {}, [&](const Predictive& p, std::int64_t start, std::int64_t end) {
          const Tensor ratio = miss_ratios(p, held_out.y.slice(0, start, end));
          ratios.push_back(robust ? ratio.masked_fill(is_wild.slice(0, start, end), NAN) : ratio);
        });
  }
  return spread_factors(torch::cat(targets), torch::cat(ratios), robust);
}

/// Temperature scaling by the Brier score, on which a wrong label has bounded pull.
Tensor calibrate_logits(const std::vector<Validated>& folds) {
  std::pair best(HUGE_VAL, 1.0);
  for (int step = -6; step <= 6; ++step) {
    const double factor = std::exp2(step / 4.0);
    best = std::min(best, {held_out_brier(folds, factor), factor});
  }
  return torch::full({1}, best.second, torch::kFloat64);
}

}  // namespace

double held_out_brier(const std::vector<Validated>& folds, double factor,
                      const PredictOptions& options) {
  double total = 0;
  for (const Validated& fold : folds) {
    ModelState model = fold.model;
    model.calibration = torch::full({1}, factor, torch::kFloat64);
    ClassificationScorer scorer;
    model.predict_in_chunks(fold.held_out.x, options,
                            [&](const Predictive& p, std::int64_t start, std::int64_t end) {
                              scorer.add(p.probabilities(), fold.held_out.y.slice(0, start, end));
                            });
    total += scorer.metrics().brier;
  }
  return total;
}

void require_memory_to_validate(const Dataset& data, const RunOptions& run) {
  // Each fit that runs has its own rows, in float64 and scaled, and keeps its held-out ones.
  require_memory(2.0 * static_cast<double>(data.x.nbytes()) * run.workers, "validation",
                 "use fewer threads or fewer rows, or leave out columns of many categories");
}

RunOptions within_share(RunOptions run, double from, double to) {
  if (run.on_progress) {
    run.on_progress = [outer = run.on_progress, from, to](double share) {
      return outer(from + share * (to - from));
    };
  }
  return run;
}

std::vector<Validated> validate(const PreparedTable& table, const std::vector<Fold>& folds,
                                const Settings& settings, const RunOptions& run) {
  const Dataset& data = table.data;
  const Overview& whole = table.whole;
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
    Dataset held_out = held_out_rows(data, folds[k]);
    held_out.x = whole.input_extent.tamed(held_out.x);
    results[k] = {
        .model = fit_members(prepare(training_rows(data, folds[k]), settings), settings, quiet),
        .held_out = held_out,
        .is_wild = whole.target_extent.is_wild(held_out.y)};
  });
  return results;
}

Tensor calibrate(const std::vector<Validated>& folds) {
  return folds.front().held_out.has_classes() ? calibrate_logits(folds) : calibrate_spread(folds);
}

}  // namespace gvi::detail
