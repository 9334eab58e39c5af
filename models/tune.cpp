#include "gvi/models/tune.hpp"

#include <algorithm>
#include <limits>
#include <mutex>

#include "base/error.hpp"
#include "base/parallel.hpp"
#include "catalogue/catalogue.hpp"
#include "scaling.hpp"
#include "update.hpp"
#include "validation.hpp"

namespace gvi {
namespace detail {
namespace {

constexpr std::int64_t finalists = 3;
constexpr std::int64_t default_ensemble = 5;

/// Both scores are proper, and a row's pull on them is bounded, so dirty rows cannot pick the
/// winner.
double held_out_score(const std::vector<Validated>& folds) {
  const PredictOptions options{.draws = 32};
  const auto count = static_cast<double>(folds.size());
  if (folds.front().held_out.has_classes()) return held_out_brier(folds, 1, options) / count;
  double total = 0;
  for (const auto& [model, held_out, is_wild] : folds) {
    // Several targets need a common unit, which must not depend on the candidate.
    const Tensor unit = learn_scaling(held_out.y, held_out.y.size(1) == 1 ? "none" : "robust",
                                      held_out.encoding.target_names())
                            .scale;
    model.predict_in_chunks(
        held_out.x, options, [&](const Predictive& p, std::int64_t start, std::int64_t end) {
          const Tensor y = held_out.y.slice(0, start, end);
          total += ((p.crps(y.nan_to_num()) / unit).masked_select(y.isfinite()).sum() /
                    held_out.y.isfinite().sum())
                       .item<double>();
        });
  }
  return total / count;
}

/// One thing to vary: it turns one setting into several.
using Axis = std::function<std::vector<Settings>(const Settings&)>;

std::vector<Axis> search_axes(const Settings& start, const std::set<std::string>& fixed) {
  const auto varying = [](auto field, const auto& values) -> Axis {
    return [=](const Settings& base) {
      std::vector<Settings> all(values.size(), base);
      for (std::size_t i = 0; i < values.size(); ++i) all[i].*field = values[i];
      return all;
    };
  };
  using Names = std::vector<std::string>;
  std::vector<Axis> axes;
  if (!fixed.contains("loss") && !start.predictive) {
    axes.push_back(varying(&Settings::loss, outcome_of(start) == Outcome::classes
                                                ? Names{"nll", "gamma:1.5", "beta:2"}
                                                : Names{"nll", "gamma:1.1", "gamma:1.25"}));
  }
  if (!fixed.contains("likelihood") && outcome_of(start) == Outcome::numbers && !start.noise) {
    axes.push_back(varying(&Settings::likelihood, Names{"gaussian", "heteroscedastic"}));
  }
  // A smaller weight and a Rényi order above 1 both narrow the posterior, so they are alternatives.
  axes.emplace_back([fixed, weights = varying(&Settings::divergence_weight,
                                              std::vector<std::vector<double>>{{1}, {0.3}, {0.1}})](
                        const Settings& base) {
    std::vector<Settings> all =
        fixed.contains("divergence_weight") ? std::vector{base} : weights(base);
    if (!fixed.contains("divergence")) all.emplace_back(base).divergence = {"renyi:2.5"};
    return all;
  });
  return axes;
}

bool same_choice(const Settings& a, const Settings& b) {
  return a.loss == b.loss && a.likelihood == b.likelihood && a.divergence == b.divergence &&
         a.divergence_weight == b.divergence_weight;
}

class Search {
 public:
  Search(const Dataset& data, const Settings& start, RunOptions run)
      : data_(data), folds_(make_folds(data, start)), run_(std::move(run)) {}

  /// Scores the settings that are new, each as single fits.
  void screen(const std::vector<Settings>& all, double from, double to) {
    const auto first = std::ssize(ranking);
    for (const Settings& settings : all) {
      const auto same = [&](const Candidate& c) { return same_choice(c.settings, settings); };
      if (std::ranges::none_of(ranking, same)) ranking.push_back({.settings = settings});
    }
    const auto count = std::ssize(ranking) - first;
    const RunOptions outer = within_share(run_, from, to);
    std::mutex mutex;
    double done = 0;
    run_jobs(count, run_.workers, [&](std::int64_t i) {
      Candidate& candidate = ranking[first + i];
      Settings single = candidate.settings;
      single.ensemble = 1;
      evaluate(candidate, single, {.prior_from = run_.prior_from, .device = run_.device});
      const std::scoped_lock lock(mutex);
      if (outer.on_progress && !outer.on_progress(++done / static_cast<double>(count))) {
        throw Stopped("the search was stopped");
      }
    });
    sort();
  }

  /// Scores the leaders as ensembles, which undo overfitting and so can change their order. Returns
  /// the winner's calibration.
  Tensor decide(double from, double to) {
    Tensor calibration;
    double best = std::numeric_limits<double>::infinity();
    const double share = (to - from) / finalists;
    for (std::int64_t i = 0; i < std::ssize(ranking) && ranking[i].failure.empty(); ++i) {
      if (i >= finalists && calibration.defined()) break;
      Candidate& candidate = ranking[i];
      const double start = from + share * static_cast<double>(std::min(i, finalists - 1));
      const auto folds =
          evaluate(candidate, candidate.settings, within_share(run_, start, start + share));
      candidate.finalist = true;
      if (candidate.score < best)
        std::tie(best, calibration) = std::pair(candidate.score, calibrate(folds));
    }
    sort();
    return calibration;
  }

  std::vector<Candidate> ranking;

 private:
  std::vector<Validated> evaluate(Candidate& candidate, const Settings& settings,
                                  const RunOptions& run) const {
    try {
      std::vector<Validated> folds =
          validate(data_, folds_, resolve(settings, data_.encoding), run);
      candidate.score = held_out_score(folds);
      return folds;
    } catch (const NumericalError& error) {
      candidate.failure = error.what();
    } catch (const std::invalid_argument& error) {
      candidate.failure = error.what();
    }
    candidate.score = std::numeric_limits<double>::infinity();
    return {};
  }

  void sort() {
    std::ranges::stable_sort(ranking, {}, [](const Candidate& c) {
      return std::tuple(!c.failure.empty(), !c.finalist, c.score);
    });
  }

  const Dataset& data_;
  std::vector<Fold> folds_;
  RunOptions run_;
};

std::set<std::string> fixed_names(const TuneOptions& options) {
  const Settings defaults;
  std::set<std::string> fixed = options.fixed;
  for (const std::string& name : fixed) {
    one_of("gvi::tune: a fixed name", name,
           {"loss", "divergence", "divergence_weight", "likelihood", "ensemble", "calibrate"});
  }
  const auto fix_if_given = [&](const char* name, auto field) {
    if (options.settings.*field != defaults.*field) fixed.insert(name);
  };
  fix_if_given("loss", &Settings::loss);
  fix_if_given("divergence", &Settings::divergence);
  fix_if_given("divergence_weight", &Settings::divergence_weight);
  fix_if_given("likelihood", &Settings::likelihood);
  fix_if_given("ensemble", &Settings::ensemble);
  fix_if_given("calibrate", &Settings::calibrate);
  return fixed;
}

Tuned tune_dataset(const Dataset& data, const TuneOptions& options, const RunOptions& run) {
  std::set<std::string> fixed = fixed_names(options);
  if (run.prior_from != nullptr) fixed.insert("likelihood");
  const Settings given = settings_after(options.settings, run);
  Settings start = resolve(given, data.encoding);
  require_memory_to_validate(data, run);
  start.scaling = given.scaling;  // "auto" follows each candidate's loss
  // A small, fused fit takes under a second, so try every combination. Otherwise go axis by axis.
  // Turning the fast path off must not change the search.
  Settings fast = resolve(start, data.encoding);
  fast.fused = true;
  const Plan plan = plan_members(data, fast, run);
  const bool quick =
      std::ranges::all_of(plan.decisions, &Decision::fused) &&
      (start.hidden.size() <= 1 || plan.cost < 10'000 * static_cast<double>(plan.batch_size));
  if (!fixed.contains("ensemble")) start.ensemble = quick ? default_ensemble : 1;
  if (!fixed.contains("calibrate"))
    start.calibrate = outcome_of(start) != Outcome::counts && !start.noise;

  Search search(data, start, run);
  const std::vector<Axis> axes = search_axes(start, fixed);
  const double screening = start.ensemble > 1 ? 0.6 : 0.85;
  std::vector<Settings> pending{start};
  for (std::size_t i = 0; i < axes.size(); ++i) {
    std::vector<Settings> wider;
    for (const Settings& base : pending)
      std::ranges::copy(axes[i](base), std::back_inserter(wider));
    pending = wider;
    if (quick && i + 1 < axes.size()) continue;
    const double share = screening / static_cast<double>(axes.size());
    search.screen(pending, quick ? 0 : share * static_cast<double>(i),
                  share * static_cast<double>(i + 1));
    pending = {search.ranking.front().settings};
  }
  const Tensor calibration = start.ensemble > 1 ? search.decide(screening, 0.95) : Tensor();

  // A fit can still collapse on all the rows, and the next best then takes over.
  for (auto winner = search.ranking.begin();
       winner != search.ranking.end() && winner->failure.empty(); ++winner) {
    try {
      const Model model = fit_model(data, winner->settings,
                                    within_share(run, start.ensemble > 1 ? 0.95 : screening, 1),
                                    winner == search.ranking.begin() ? calibration : Tensor());
      std::ranges::stable_partition(search.ranking,
                                    [](const Candidate& c) { return c.failure.empty(); });
      return {.model = model, .ranking = std::move(search.ranking)};
    } catch (const NumericalError& error) {
      winner->failure = error.what();
    }
  }
  refuse("gvi::tune: every candidate failed; the first: ", search.ranking.front().failure);
}

}  // namespace
}  // namespace detail

Tuned tune(const Table& table, const EncodingOptions& columns, const TuneOptions& options,
           const RunOptions& run) {
  return detail::tune_dataset(
      detail::make_dataset(table, columns, detail::settings_after(options.settings, run), run),
      options, run);
}

Tuned tune(const Data& data, const TuneOptions& options, const RunOptions& run) {
  return detail::tune_dataset(
      detail::make_dataset(data, detail::settings_after(options.settings, run), run), options, run);
}

}  // namespace gvi
