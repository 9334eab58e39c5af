// The search among parametric families: single fits, and then the best of them as ensembles.

#include <algorithm>
#include <deque>

#include "catalogue/catalogue.hpp"
#include "choose/recipe.hpp"
#include "fit/loss_weight.hpp"
#include "tuning/trials.hpp"

namespace gvi::detail {
namespace {

constexpr std::int64_t finalists = 3;
constexpr std::int64_t default_ensemble = 5;

/// One thing to vary: it turns one setting into several.
using Axis = std::function<std::vector<Settings>(const Settings&)>;

Axis varying(auto field, const auto& values) {
  return [=](const Settings& base) {
    std::vector<Settings> all(values.size(), base);
    for (std::size_t i = 0; i < values.size(); ++i) all[i].*field = values[i];
    return all;
  };
}

std::vector<Axis> grid_axes(const Trials& trials, const Settings& start) {
  const Tails tails = trials.tails;
  using Names = std::vector<std::string>;
  const Outcome outcome = outcome_of(start);
  std::vector<Axis> axes;
  if (trials.varies("loss") && !start.predictive) {
    Names losses = outcome == Outcome::classes ? Names{"gamma:1.5", "beta:2"}
                                               : Names{"gamma:1.25", "gamma:1.1"};
    if (tails == Tails::real) losses.insert(losses.begin(), "nll");
    axes.push_back(varying(&Settings::loss, losses));
  }
  if (trials.varies("likelihood") && outcome == Outcome::numbers && !start.noise) {
    axes.emplace_back([=](const Settings& base) {
      Names names{"gaussian", "heteroscedastic"};
      if (tails == Tails::real && base.loss == "nll" && !is_deterministic(base))
        names.emplace_back("mixture:3");
      return varying(&Settings::likelihood, names)(base);
    });
  }
  // A smaller weight and a Rényi order above 1 both narrow the posterior, so they are alternatives.
  axes.emplace_back([&trials](const Settings& base) {
    std::vector<Settings> all{base};
    if (trials.varies("divergence_weight"))
      all = varying(&Settings::divergence_weight,
                    std::vector<std::vector<double>>{{1}, {0.3}, {0.1}})(base);
    if (trials.varies("divergence")) all.emplace_back(base).divergence = {"renyi:2.5"};
    return all;
  });
  return axes;
}

bool same_choice(const Settings& a, const Settings& b) {
  return a.loss == b.loss && a.likelihood == b.likelihood && a.divergence == b.divergence &&
         a.divergence_weight == b.divergence_weight && a.features == b.features;
}

class Grid {
 public:
  explicit Grid(Trials& trials) : trials_(trials) {}

  const Settings& best() const { return all_.front().candidate.settings; }

  /// Scores the new settings as single fits. Any that is far behind after two folds stops.
  void screen(const std::vector<Settings>& wanted, double from, double to) {
    std::vector<Trial*> fresh;
    for (const Settings& settings : wanted) {
      const auto same = [&](const Trial& t) { return same_choice(t.candidate.settings, settings); };
      if (std::ranges::any_of(all_, same) || (!all_.empty() && trials_.is_past(0.4))) continue;
      Trial& trial = all_.emplace_back(Trial{.candidate = {.settings = settings}});
      trial.screened.ensemble = 1;
      fresh.push_back(&trial);
      if (trials_.budget > 0) trials_.extend({&trial}, first_folds());
    }
    trials_.extend(fresh, first_folds());
    trials_.report(std::lerp(from, to, 0.5));
    const Trial& leader =
        *std::ranges::min_element(all_, {}, [&](const Trial& t) { return key(t); });
    std::erase_if(fresh, [&](const Trial* t) { return trials_.evidence_against(*t, leader) > 4; });
    if (!trials_.is_past(0.4)) trials_.extend(fresh, std::ssize(trials_.folds));
    trials_.report(to);
    sort();
  }

  /// Scores the leaders as ensembles, which undo overfitting and so can change their order. Returns
  /// the winner's calibration.
  Tensor decide(double from, double to) {
    Tensor calibration;
    double best = HUGE_VAL;
    for (std::int64_t i = 0; i < std::ssize(all_) && !all_[i].failed(); ++i) {
      if (best < HUGE_VAL && (i >= finalists || trials_.is_past(0.7))) break;
      Trial whole{.candidate = all_[i].candidate};
      trials_.extend({&whole}, std::ssize(trials_.folds), /*keeps_fits=*/true);
      if (whole.rows.size() < trials_.folds.size() && trials_.is_past(trials_.deadline)) break;
      Trial& trial = all_[i] = std::move(whole);
      trial.candidate.finalist = true;
      if (trials_.merit(trial) < best) {
        best = trials_.merit(trial);
        calibration = trial.candidate.settings.calibrate && trials_.scores_every_row()
                          ? calibrate(trial.fits)
                          : Tensor();
      }
      trial.fits.clear();
      trials_.report(std::lerp(from, to, std::min(static_cast<double>(i + 1) / finalists, 1.0)));
    }
    sort();
    return calibration;
  }

  /// Scores one more as it is, and says whether it leads.
  bool challenge(const Settings& settings) {
    Trial trial{.candidate = {.settings = settings, .finalist = all_.front().candidate.finalist}};
    trials_.extend({&trial}, std::ssize(trials_.folds));
    const bool leads = key(trial) < key(all_.front());
    all_.push_back(std::move(trial));
    sort();
    return leads;
  }

  std::vector<Candidate> candidates() const {
    std::vector<Candidate> ranking;
    ranking.reserve(all_.size());
    for (const Trial& trial : all_) ranking.push_back(trial.candidate);
    return ranking;
  }

 private:
  std::int64_t first_folds() const { return std::min<std::int64_t>(2, std::ssize(trials_.folds)); }
  std::tuple<bool, bool, std::int64_t, double> key(const Trial& t) const {
    return {t.failed(), !t.candidate.finalist, -std::ssize(t.rows), trials_.merit(t)};
  }
  void sort() {
    std::ranges::stable_sort(all_, {}, [&](const Trial& t) { return key(t); });
  }

  Trials& trials_;
  std::deque<Trial> all_;
};

/// A small, fused fit takes under a second. Turning the fast path off must not change the search.
bool is_quick(const Trials& trials, const Settings& start) {
  if (is_deterministic(start)) return true;
  Settings fast = resolve(start, trials.data.encoding);
  fast.fused = true;
  const Plan plan = plan_members(prepare(trials.data, fast), fast, trials.run);
  return std::ranges::all_of(plan.decisions, &Decision::fused) &&
         (start.hidden.size() <= 1 || plan.cost < 10'000 * static_cast<double>(plan.batch_size));
}

}  // namespace

Ranking search_grid(Trials& trials, Settings start, Settings given) {
  trials.deadline = 0.7;
  const bool treats_inputs = trials.varies("features");
  if (treats_inputs) start.features = usual_features(trials.data, false, false);
  const bool quick = is_quick(trials, start);
  if (trials.varies("ensemble")) start.ensemble = quick ? default_ensemble : 1;

  // Quick fits try every combination, and others go axis by axis.
  Grid grid(trials);
  const std::vector<Axis> axes = grid_axes(trials, start);
  const double share = 0.5 / static_cast<double>(axes.size());
  std::vector<Settings> pending{start};
  for (std::size_t i = 0; i < axes.size(); ++i) {
    std::vector<Settings> wider;
    for (const Settings& base : pending)
      std::ranges::copy(axes[i](base), std::back_inserter(wider));
    for (Settings& settings : wider) {
      if (trials.varies("calibrate")) settings.calibrate = suits_calibration(settings);
    }
    pending = wider;
    if (quick && i + 1 < axes.size()) continue;
    grid.screen(pending, quick ? 0 : share * static_cast<double>(i),
                share * static_cast<double>(i + 1));
    pending = {grid.best()};
  }
  if (treats_inputs) {
    pending[0].features = usual_features(trials.data, true, false);
    grid.screen(pending, 0.5, 0.55);
  }
  Tensor calibration = start.ensemble > 1 ? grid.decide(0.55, 0.8) : Tensor();
  // What a plain fit would choose for the winning loss is a candidate too.
  if (leaves_network_open(given, trials.run, trials.data.rules) && trials.varies("hidden") &&
      trials.varies("epochs")) {
    given.loss = grid.best().loss;
    if (trials.varies("calibrate") && !trials.data.has_classes())
      given.calibrate = given.loss != "nll" && suits_calibration(grid.best());
    if (grid.challenge(
            choose_network(given, trials.data, {.device = trials.run.device}, weight_for_loss)))
      calibration = Tensor();
  }
  return {.candidates = grid.candidates(), .calibration = calibration};
}

}  // namespace gvi::detail
