// What follows a search: the weights of a mix, and the fit to all the rows.

#include "base/messages.hpp"
#include "catalogue/catalogue.hpp"
#include "tuning/trials.hpp"

namespace gvi::detail {
namespace {

/// Makes the fits take about this share of their time, as far as the user's settings allow. Returns
/// whether anything changed.
bool shorten(const Trials& trials, std::vector<Settings>& mix, double share, bool is_calibrated) {
  bool changed = false;
  for (Settings& settings : mix) {
    double left = share;
    if (settings.calibrate && !is_calibrated && trials.varies("calibrate") && left < 0.3) {
      settings.calibrate = false;
      left *= static_cast<double>(1 + trials.folds.size());
      changed = true;
    }
    if (mix.size() == 1 && settings.ensemble > 1 && trials.varies("ensemble") && left < 1) {
      const auto members = static_cast<double>(settings.ensemble);
      settings.ensemble = std::max<std::int64_t>(static_cast<std::int64_t>(left * members), 1);
      left *= members / static_cast<double>(settings.ensemble);
      changed = true;
    }
    if (left >= 1 || !trials.varies("epochs") || is_deterministic(settings)) continue;
    const std::int64_t epochs =
        settings.epochs > 0
            ? settings.epochs
            : plan_members(prepare(trials.data, settings), settings, trials.run).epochs;
    settings.epochs =
        std::max<std::int64_t>(static_cast<std::int64_t>(left * static_cast<double>(epochs)), 1);
    changed = changed || settings.epochs < epochs;
  }
  return changed;
}

}  // namespace

Tensor stacking_weights(const Tensor& log_scores) {
  const Tensor scores = log_scores.nan_to_num(-1e100, 1e100, -1e100);
  const Tensor odds = (scores - scores.amax(1, true)).exp();
  Tensor weights =
      torch::full({odds.size(1)}, 1 / static_cast<double>(odds.size(1)), odds.options());
  for (int step = 0; step < 100; ++step) {  // expectation maximisation
    const Tensor parts = odds * weights;
    weights = (parts / parts.sum(1, true)).mean(0);
  }
  return weights;
}

Model fit_in_time(const Trials& trials, std::vector<Settings> mix, const RunOptions& run,
                  const Tensor& calibration) {
  for (Settings& settings : mix) settings = resolve(settings, trials.data.encoding);
  for (int attempt = trials.budget > 0 ? 0 : 2; attempt < 2; ++attempt) {
    const double start = trials.seconds();
    std::optional<std::pair<double, double>> first;  // the time and the share at the first report
    double affordable = 1;
    std::vector<Message> messages;
    RunOptions watched = run;
    watched.on_message = [&](const Message& message) { messages.push_back(message); };
    watched.on_progress = [&](double share) {
      const double now = trials.seconds();
      if (!first) first.emplace(now, share);
      if (now - first->first > 0.04 * trials.budget && share > first->second && share < 0.5) {
        const double whole = (now - first->first) / (share - first->second);
        affordable = (0.98 * trials.budget - now - (first->first - start)) / whole;
        if (now + whole * (1 - share) > 1.08 * trials.budget) throw OutOfTime();
      }
      return !run.on_progress || run.on_progress(share);
    };
    try {
      Model model = fit_with_partners(trials.data, mix, watched, calibration);
      std::ranges::for_each(messages, listener(run.on_message));
      return model;
    } catch (const OutOfTime&) {
      if (!shorten(trials, mix, std::clamp(affordable, 0.01, 0.9), calibration.defined())) break;
    }
  }
  return fit_with_partners(trials.data, mix, run, calibration);
}

}  // namespace gvi::detail
