#pragma once

#include <chrono>
#include <mutex>

#include "fit/validation.hpp"
#include "gvi/models/tune.hpp"

/// What tuning's searches share. docs/tuning.md describes them.
namespace gvi::detail {

using Clock = std::chrono::steady_clock;

constexpr const char* out_of_time = "the budget ran out";

enum class Tails : std::uint8_t { real, errors };

/// A candidate, and how it has done on the first folds.
struct Trial {
  Candidate candidate;
  Settings screened = candidate.settings;  // the cheaper fit that stands in for it
  std::vector<Validated> fits = {};        // only while they are needed
  std::vector<Tensor> rows = {};           // each fold's [rows, 2]: CRPS or Brier score, and NLL

  bool failed() const { return !candidate.failure.empty(); }
};

/// The rows, the folds and the clock of one search.
class Trials {
 public:
  Trials(const Dataset& data, const Settings& start, std::set<std::string> fixed, double budget,
         const RunOptions& run, Clock::time_point began);

  bool varies(const std::string& setting) const { return !fixed_.contains(setting); }
  double seconds() const;
  /// Whether a budget was given, and more than this share of it is spent.
  bool is_past(double share) const { return budget > 0 && seconds() > share * budget; }

  /// Fits the trials side by side, until each has `count` folds. One that cannot be fitted fails.
  /// At the deadline, each keeps the folds that it has, and fails if it has none.
  void extend(const std::vector<Trial*>& trials, std::int64_t count, bool keeps_fits = false);
  /// Whether `held_out` has all of each fold's rows.
  bool scores_every_row() const;
  /// Tells the caller how far the search is, and throws Stopped if it should end.
  void report(double share);

  /// The log of the mean CRPS or Brier score, plus a share of the mean NLL. Lower is better.
  double merit(const Trial& trial) const;
  /// How much worse `a` is than `b` on the same rows, in standard errors of the gap in merit.
  double evidence_against(const Trial& a, const Trial& b) const;

  const Dataset& data;
  const RunOptions& run;
  const double budget;
  const std::vector<Fold> folds;
  PreparedTable table;            // all the rows, with no features
  std::vector<Dataset> held_out;  // each fold's, with wild inputs tamed so that they decide nothing
  Tails tails = Tails::real;
  double deadline = 1;  // as a share of the budget
  /// If far rows are taken for errors and can be told apart: whether each fold's rows are ordinary.
  std::vector<Tensor> ordinary;

 private:
  Tensor row_scores(const ModelState& model, std::int64_t fold) const;
  double tail_weight() const;

  std::set<std::string> fixed_;
  Clock::time_point start_;
  Tensor unit_;  // of each target
  std::mutex mutex_;
  double reported_ = 0;
};

/// Thrown inside a fit that must not go on.
struct OutOfTime : std::exception {};

/// Whether these settings let the predictive be stretched about its mean. That spoils a skewed one.
bool suits_calibration(const Settings& settings);

/// Candidates, the best first, and the best one's calibration if that is known.
struct Ranking {
  std::vector<Candidate> candidates;
  Tensor calibration = {};
  std::vector<Settings> mix = {};  // if several are to be mixed: the best one's, and its partners'
};

/// Stacking (Yao et al. 2018): the weights of the mixture with the best held-out log score.
/// `log_scores` is `[rows, candidates]`.
Tensor stacking_weights(const Tensor& log_scores);

/// Fits all the rows. If that would overrun the budget, it starts again with less work.
Model fit_in_time(const Trials& trials, std::vector<Settings> mix, const RunOptions& run,
                  const Tensor& calibration);

/// Settles what far targets are, from `wanted` or else from a robust fit's held-out errors, and
/// says so. If they are errors, it marks the ordinary rows.
Tails settle_tails(Trials& trials, const Settings& start, const std::string& wanted);

/// Among parametric families' settings. `start` is `given`, resolved.
Ranking search_grid(Trials& trials, Settings start, Settings given);
/// Among sampled networks, and then a few parametric ones.
Ranking search_race(Trials& trials, const Settings& start);

}  // namespace gvi::detail
