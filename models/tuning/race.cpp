// The search among sampled networks. Short chains race on the folds, and the winner's chains get
// the rest of the work.

#include <algorithm>
#include <deque>

#include "base/error.hpp"
#include "catalogue/catalogue.hpp"
#include "choose/recipe.hpp"
#include "tuning/trials.hpp"

namespace gvi::detail {
namespace {

using Widths = std::vector<std::int64_t>;

constexpr double race_share = 0.45;  // of the work
constexpr double usual_entrants = 6;

/// Whether the targets are counts that come near 0, where their being whole matters.
bool has_small_counts(const Tensor& y) {
  const Tensor seen = y.masked_select(y.isfinite());
  return (seen == seen.floor()).all().item<bool>() && seen.min().item<double>() == 0 &&
         seen.max().item<double>() > 1 && seen.median().item<double>() < 20;
}

/// Whether some of the inputs are all but collinear, so that what tells them apart is hard to find.
bool has_near_copies(const Dataset& data) {
  const Tensor some = data.x.slice(0, 0, std::nullopt, 1 + data.rows() / 5000);
  const Tensor numbers = ((some != 0) & (some != 1)).any(0) & (some.amax(0) > some.amin(0));
  const Tensor x = some.index_select(1, numbers.nonzero().squeeze(1));
  if (x.size(1) < 2 || x.size(1) > std::min<std::int64_t>(x.size(0) / 10, 200)) return false;
  const Tensor variances = torch::linalg_eigvalsh(torch::corrcoef(x.t()));
  return ((variances > 1e-12) & (variances < 1e-3)).any().item<bool>();
}

double search_work(double rows) {
  return std::clamp(std::max({0.5 * std::sqrt(rows), std::min(rows / 62, 55.0), rows / 150}), 2.0,
                    110.0);
}

/// Divides up the work, which is counted as SamplerWork counts it.
class Race {
 public:
  explicit Race(Trials& trials)
      : trials_(trials),
        sizes_(trials.data),
        rows_(trials.data.rows()),
        folds_(std::min<std::int64_t>(std::ssize(trials.folds), rows_ < 500    ? 4
                                                                : rows_ < 2500 ? 3
                                                                               : 1)),
        work_(trials.budget > 0 ? trials.budget * std::min(trials.run.workers, 4)
                                : search_work(static_cast<double>(rows_))) {}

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
    if (trials_.varies("features"))
      settings.features = usual_features(trials_.data, bins, settings.model == "bnn");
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
      work = left * std::max(done, 0.1 * work_of_trial()) / (trials_.seconds() - began_);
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
    if (trials_.varies("family") && trials_.varies("ensemble")) mix(ranking, order, work);
    return ranking;
  }

 private:
  /// Shares the leader's pairs of chains among the sampled candidates that are near it.
  void mix(Ranking& ranking, const std::vector<const Trial*>& order, double work) const {
    const Settings first = resolve(ranking.candidates[0].settings, trials_.data.encoding);
    const std::int64_t pairs = chains_of(first) / 2;
    if (pairs < 2 || first.calibrate || order[0]->failed()) return;
    std::vector<std::size_t> near;
    std::vector<Tensor> log_scores;
    for (std::size_t i = 0; i < order.size(); ++i) {
      const Settings& settings = order[i]->candidate.settings;
      if (order[i]->failed() || order[i]->rows.size() != order[0]->rows.size() ||
          chains_of(settings) == 0 || settings.calibrate ||
          outcome_of(settings) != outcome_of(first) ||
          trials_.merit(*order[i]) > trials_.merit(*order[0]) + 0.08)
        continue;
      near.push_back(i);
      log_scores.push_back(-torch::cat(order[i]->rows).select(1, 1));
    }
    const Tensor weights = stacking_weights(torch::stack(log_scores, 1));
    const Tensor taken = torch::zeros_like(weights);
    taken[0] = 1;
    for (std::int64_t pair = 1; pair < pairs; ++pair)
      taken[(weights / (taken + 0.5)).argmax().item<std::int64_t>()] += 1;
    if (taken[0].item<std::int64_t>() == pairs) return;
    for (std::int64_t k = 0; k < std::ssize(near); ++k) {
      if (taken[k].item<double>() == 0) continue;
      Candidate& candidate = ranking.candidates[near[k]];
      candidate.share = taken[k].item<double>() / static_cast<double>(pairs);
      Settings& part = ranking.mix.emplace_back(order[near[k]]->candidate.settings);
      allot(part, work / static_cast<double>(pairs), /*is_final=*/true, 2);
      part.ensemble = taken[k].item<std::int64_t>();
      part.scaling = first.scaling;
      part.draws = first.draws;
    }
  }

  double work_of_trial() const {
    return race_share * work_ / usual_entrants / static_cast<double>(folds_);
  }

  Trial trial_of(const Settings& settings) {
    Trial trial{.candidate = {.settings = settings}};
    trial.screened.ensemble = 1;
    if (chains_of(settings) > 0) allot(trial.screened, work_of_trial(), /*is_final=*/false);
    return trial;
  }

  bool takes_all_rows(const Settings& settings) const {
    return sizes_.takes_all_rows(settings, (1 - race_share) * work_);
  }

  /// Sets the chains, their length and their batches so as to take this much work.
  void allot(Settings& settings, double work, bool is_final, int chains = 0) const {
    const bool whole =
        trials_.varies("batch_size") ? takes_all_rows(settings) : settings.batch_size >= rows_;
    if (trials_.varies("batch_size")) settings.batch_size = whole ? rows_ : SamplerWork::minibatch;
    const std::int64_t rows = is_final ? rows_ : trials_.folds[0].train.size(0);
    const std::int64_t batch = std::min(settings.batch_size, rows);
    const double steps = sizes_.steps(settings, batch, work);
    const double long_enough = whole ? 2500 : 5000;
    if (chains == 0)
      chains = whole && steps > 8 * long_enough ? 8 : steps > 3 * long_enough ? 4 : 2;
    if (!is_final || trials_.varies("family"))
      settings.family = text("unrestricted:", is_final ? chains : steps > 2000 && whole ? 2 : 1);
    if (!is_final) settings.draws = 32 / chains_of(settings);
    if (is_final && trials_.varies("draws"))
      settings.draws = std::max<std::int64_t>((whole ? 128 : 64) / chains_of(settings), 4);
    const double each =
        std::max(steps / static_cast<double>(chains_of(settings)), is_final ? 500.0 : 200.0);
    const std::int64_t per_epoch = (rows + batch - 1) / batch;
    if (trials_.varies("epochs"))
      settings.epochs = std::clamp<std::int64_t>(std::llround(each) / per_epoch, 1, 10'000'000);
  }

  Trials& trials_;
  SamplerWork sizes_;
  std::int64_t rows_;
  std::int64_t folds_;
  double work_;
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

  trials.deadline = 0.55;
  Race race(trials);
  race.challenge(with_each_likelihood(trials, race.shaped(base, true, {{16, 16}, {32, 32}})), 0,
                 0.6);
  std::vector<Settings> shapes;
  for (const Settings& other : {race.shaped(race.leader(), false, {{32, 32}, {16, 16}, {64, 64}}),
                                race.shaped(race.leader(), true, {{24, 24, 24}, {64, 64, 64}})}) {
    if (other.hidden != race.leader().hidden || other.features != race.leader().features)
      shapes.push_back(other);
  }
  if (trials.data.rows() > 1024 &&
      trials.varies("features")) {  // so many rows may need no linear path
    std::erase(shapes.emplace_back(race.leader()).features, "linear");
  }
  if (trials.varies("features") && has_near_copies(trials.data)) {
    Settings& whitened =
        shapes.emplace_back(race.shaped(race.leader(), false, {{16, 16}, {32, 32}}));
    whitened.features.emplace_back("whiten");
    if (trials.varies("likelihood") && whitened.likelihood.starts_with("mixture")) {
      Settings plain = whitened;  // a mixture's noise cannot go below the gap between tied targets
      plain.likelihood = "gaussian";
      shapes.push_back(plain);
    }
  }
  race.challenge(shapes, 1, 0.9);
  if (trials.varies("family"))
    race.challenge(parametric_rivals(trials, start, race.leader()), 2.5, 1);
  return race.finish();
}

}  // namespace gvi::detail
