// The search among sampled networks. Short chains race on the folds, and the winner's chains get
// the rest of the work.

#include <algorithm>
#include <deque>
#include <numeric>

#include "base/error.hpp"
#include "catalogue/catalogue.hpp"
#include "tuning/trials.hpp"

namespace gvi::detail {
namespace {

using Widths = std::vector<std::int64_t>;

constexpr double race_share = 0.45;  // of the work
constexpr double usual_entrants = 6;
constexpr std::int64_t race_minibatch = 256;
constexpr double least_full_steps = 3500;  // over all the final chains, or they take minibatches

/// Whether the targets are counts that come near 0, where their being whole matters.
bool has_small_counts(const Tensor& y) {
  const Tensor seen = y.masked_select(y.isfinite());
  return (seen == seen.floor()).all().item<bool>() && seen.min().item<double>() == 0 &&
         seen.max().item<double>() > 1 && seen.median().item<double>() < 20;
}

/// Divides up the work, which is counted in the seconds that a modest core would take. The count
/// comes from sizes alone, so that a search with no budget repeats.
class Race {
 public:
  explicit Race(Trials& trials)
      : trials_(trials),
        rows_(trials.data.rows()),
        folds_(std::min<std::int64_t>(std::ssize(trials.folds), rows_ < 500    ? 4
                                                                : rows_ < 2500 ? 3
                                                                               : 1)),
        work_(trials.budget > 0
                  ? trials.budget * std::min(trials.run.workers, 4)
                  : std::clamp(0.5 * std::sqrt(static_cast<double>(rows_)), 2.0, 42.0)) {}

  /// Runs these against the leader, which stays unless one is `margin` standard errors better.
  void challenge(const std::vector<Settings>& entrants, double margin, double share) {
    std::vector<Trial*> running;
    if (leader_ != nullptr) running.push_back(leader_);
    for (const Settings& settings : entrants) {
      if (leader_ != nullptr && !leader_->failed() && trials_.is_past(race_share)) break;
      running.push_back(&all_.emplace_back(trial_of(settings)));
      if (trials_.budget > 0 && leader_ != nullptr) trials_.extend({running.back()}, 1);
    }
    Trial* best = running[0];
    for (std::int64_t count = 1; count <= folds_; ++count) {
      trials_.extend(running, count);
      best = *std::ranges::min_element(running, [&](const Trial* a, const Trial* b) {
        return a->rows.size() == b->rows.size() ? trials_.merit(*a) < trials_.merit(*b)
                                                : trials_.evidence_against(*a, *b) < 0;
      });
      std::erase_if(running, [&](const Trial* t) {
        return t != leader_ && t != best && trials_.evidence_against(*t, *best) > 3;
      });
    }
    if (leader_ == nullptr || trials_.evidence_against(*leader_, *best) > margin) leader_ = best;
    trials_.report(share * race_share);
  }

  const Settings& leader() const { return leader_->candidate.settings; }

  /// The first of these sizes that can take every row in each step, or else the last.
  Settings shaped(Settings settings, bool bins, const std::vector<Widths>& sizes) {
    if (trials_.varies("features")) settings.features = tuned_features(bins);
    for (const Widths& size : sizes) {
      if (trials_.varies("hidden")) settings.hidden = size;
      if (takes_all_rows(settings)) break;
    }
    return settings;
  }

  Ranking finish() {
    double work = (1 - race_share) * work_;
    if (trials_.budget > 0) {  // the race shows how fast this machine is
      const double left = std::max(0.9 * trials_.budget - trials_.seconds(), 0.2 * trials_.budget);
      double done = 0;
      for (const Trial& trial : all_)
        done += trial.failed() ? 0 : static_cast<double>(trial.rows.size()) * work_of_trial();
      work = left * done / (trials_.seconds() - began_);
    }
    std::vector<const Trial*> order;
    order.reserve(all_.size());
    for (const Trial& trial : all_) order.push_back(&trial);
    std::ranges::stable_sort(order, {}, [&](const Trial* t) {
      return std::tuple(t->failed(), t != leader_, -std::ssize(t->rows), trials_.merit(*t));
    });
    Ranking ranking;
    for (const Trial* trial : order) {
      Candidate& candidate = ranking.candidates.emplace_back(trial->candidate);
      Settings& settings = candidate.settings;
      candidate.finalist = !trial->failed() && std::ssize(trial->rows) == folds_;
      if (chains_of(settings) == 0) continue;
      const double fits = settings.calibrate ? static_cast<double>(1 + trials_.folds.size()) : 1;
      allot(settings, work / fits / static_cast<double>(settings.ensemble), /*is_final=*/true);
    }
    return ranking;
  }

 private:
  double work_of_trial() const {
    return race_share * work_ / usual_entrants / static_cast<double>(folds_);
  }

  Trial trial_of(const Settings& settings) {
    Trial trial{.candidate = {.settings = settings}};
    trial.screened.ensemble = 1;
    if (chains_of(settings) > 0) allot(trial.screened, work_of_trial(), /*is_final=*/false);
    return trial;
  }

  double step_cost(const Settings& settings, std::int64_t batch) {
    if (!widths_.contains(settings.features)) {
      const Features features = trials_.table.features_for(settings);
      widths_[settings.features] = features.empty() ? trials_.data.x.size(1) : features.width();
    }
    Settings plain = settings;
    plain.family = "mean-field";
    const double weights =
        parameter_count(plain, trials_.data.encoding, widths_[settings.features]) / 2;
    const auto inputs = static_cast<double>(widths_[settings.features]);
    const auto units =
        static_cast<double>(std::reduce(settings.hidden.begin(), settings.hidden.end()));
    return 3e-5 + 2e-8 * weights +
           1.4e-10 * static_cast<double>(batch) * (weights + 5 * inputs + 10 * units + 150);
  }

  bool takes_all_rows(const Settings& settings) {
    return rows_ <= 4 * race_minibatch ||
           (1 - race_share) * work_ / step_cost(settings, rows_) >= least_full_steps;
  }

  /// Sets the chains, their length and their batches so as to take this much work.
  void allot(Settings& settings, double work, bool is_final) {
    const bool whole =
        trials_.varies("batch_size") ? takes_all_rows(settings) : settings.batch_size >= rows_;
    if (trials_.varies("batch_size")) settings.batch_size = whole ? rows_ : race_minibatch;
    if (trials_.varies("learning_rate") && !whole) settings.learning_rate = is_final ? 0.003 : 0.01;
    const std::int64_t rows = is_final ? rows_ : trials_.folds[0].train.size(0);
    const std::int64_t batch = std::min(settings.batch_size, rows);
    const double steps = work / (step_cost(settings, batch) +
                                 0.5 * step_cost(settings, std::min(batch, race_minibatch)));
    const double long_enough = whole ? 2500 : 5000;
    const int chains = steps > 8 * long_enough ? 8 : steps > 3 * long_enough ? 4 : 2;
    if (!is_final || trials_.varies("family"))
      settings.family = text("unrestricted:", is_final ? chains : steps > 2000 && whole ? 2 : 1);
    if (!is_final) settings.draws = 32 / chains_of(settings);
    if (is_final && !whole && trials_.varies("draws"))
      settings.draws = std::max<std::int64_t>(64 / chains_of(settings), 4);
    const double each =
        std::max(steps / static_cast<double>(chains_of(settings)), is_final ? 500.0 : 200.0);
    const std::int64_t per_epoch = (rows + batch - 1) / batch;
    if (trials_.varies("epochs"))
      settings.epochs = std::clamp<std::int64_t>(std::llround(each) / per_epoch, 1, 10'000'000);
  }

  Trials& trials_;
  std::int64_t rows_;
  std::int64_t folds_;
  double work_;
  std::map<std::vector<std::string>, std::int64_t> widths_;  // of each choice of features
  std::deque<Trial> all_;
  Trial* leader_ = nullptr;
  double began_ = trials_.seconds();
};

std::vector<Settings> with_each_likelihood(const Trials& trials, const Settings& base) {
  if (!trials.varies("likelihood") || trials.data.has_classes() || base.noise) return {base};
  std::vector<std::string> names{"gaussian", "student-t:4", "mixture:1",
                                 trials.data.rows() < 20'000 ? "mixture:3" : "mixture:5"};
  if (has_small_counts(trials.data.y) && (!base.calibrate || trials.varies("calibrate")))
    names.emplace_back("negative-binomial");
  std::vector<Settings> all(names.size(), base);
  for (std::size_t i = 0; i < names.size(); ++i) {
    all[i].likelihood = names[i];
    if (trials.varies("calibrate")) all[i].calibrate = base.calibrate && suits_calibration(all[i]);
  }
  return all;
}

/// Ensembles of mean-field networks, which hold up where rows are dependent or labels are wrong.
std::vector<Settings> parametric_rivals(const Trials& trials, Settings base,
                                        const Settings& leader) {
  base.features = leader.features;
  base.ensemble = 5;
  if (trials.varies("calibrate")) base.calibrate = suits_calibration(base);
  if (trials.data.rows() > 1000) {
    base.batch_size = 128;
    base.epochs = std::max<std::int64_t>(400'000 / trials.data.rows(), 2);
  }
  std::vector<Settings> all(2, base);
  if (trials.varies("divergence")) all[1].divergence = {"renyi:2.5"};
  if (trials.varies("loss")) all[1].loss = trials.data.has_classes() ? "gamma:1.5" : "gamma:1.1";
  if (all[1].loss == base.loss && all[1].divergence == base.divergence) all.pop_back();
  return all;
}

}  // namespace

Ranking search_race(Trials& trials, const Settings& start) {
  Settings base = start;
  if (trials.varies("family")) base.family = "unrestricted";
  if (trials.varies("prior")) base.prior = "learned";
  if (trials.varies("activation")) base.activation = "silu";
  if (trials.varies("calibrate"))
    base.calibrate =
        (trials.data.groups.defined() || trials.data.times.defined()) && suits_calibration(base);

  // A sampler takes each copy of a row for new evidence, and would learn the noise by heart.
  if (const double share = distinct_share(trials.data); share < 0.6 && trials.varies("loss_weight"))
    base.loss_weight = std::ceil(100 * share) / 100;

  Race race(trials);
  race.challenge(with_each_likelihood(trials, race.shaped(base, true, {{16, 16}, {64, 64}})), 0,
                 0.6);
  std::vector<Settings> shapes;
  for (const Settings& other : {race.shaped(race.leader(), false, {{32, 32}, {16, 16}, {64, 64}}),
                                race.shaped(race.leader(), true, {{24, 24, 24}, {64, 64, 64}})}) {
    if (other.hidden != race.leader().hidden || other.features != race.leader().features)
      shapes.push_back(other);
  }
  race.challenge(shapes, 1, 0.9);
  if (trials.varies("family"))
    race.challenge(parametric_rivals(trials, start, race.leader()), 2.5, 1);
  return race.finish();
}

}  // namespace gvi::detail
