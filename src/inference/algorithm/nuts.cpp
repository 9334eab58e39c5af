// The No-U-Turn sampler's chains, and how they adapt their steps and their metric.

#include <algorithm>
#include <deque>

#include "base/memory.hpp"
#include "base/messages.hpp"
#include "base/seed.hpp"
#include "gvi/blackbox/hmc.hpp"
#include "gvi/random.hpp"
#include "gvi/train/algorithm.hpp"
#include "inference/algorithm/trajectory.hpp"
#include "inference/problem/metric.hpp"

namespace gvi {
namespace {

using detail::Metric;

/// What is kept of each transition after warm-up, under ArviZ's names.
constexpr std::array statistic_names{"lp",      "acceptance_rate", "step_size", "tree_depth",
                                     "n_steps", "diverging",       "energy"};

/// Nesterov's dual averaging of the log step size. Hoffman and Gelman (2014), algorithm 5.
struct StepSizeTuner {
  static StepSizeTuner from(double start) {
    return {.centre = std::log(10 * start), .current = std::log(start), .average = std::log(start)};
  }

  /// `gap` is the target's acceptance less this trajectory's.
  void update(double gap) {
    ++count;
    shortfall += (gap - shortfall) / (count + 10);
    current = centre - std::sqrt(count) / 0.05 * shortfall;
    average += (current - average) * std::pow(count, -0.75);
  }
  double step(bool warm) const { return std::exp(warm ? average : current); }

  double centre, current, average;
  double count = 0;
  double shortfall = 0;
};

/// The iterations after which the metric changes. Stan's windows double, between buffers of 75 and
/// 50 iterations. Three more in the first buffer spare a badly scaled model its slowest iterations.
std::vector<std::int64_t> window_ends(std::int64_t warmup) {
  const std::int64_t first = warmup >= 150 ? 75 : warmup * 15 / 100;
  const std::int64_t last = warmup - (warmup >= 150 ? 50 : warmup / 10);
  std::vector<std::int64_t> ends;
  for (const std::int64_t early : {15, 40, 75}) {
    if (early <= first) ends.push_back(early);
  }
  for (std::int64_t end = first, length = 25; end < last; length *= 2) {
    end = end + 3 * length > last ? last : end + length;
    ends.push_back(end);
  }
  return ends;
}

/// One chain, as a view of its slices of the state. It moves in its metric's coordinates, u.
class NutsChain {
 public:
  struct Scalars {
    double iteration, energy;
    StepSizeTuner tuner;
    double cuts;  // of the step, after warm-up
  };

  /// Zeros for all the chains. The path has each iteration's u in warm-up, and its point after
  /// that.
  static NamedTensors blank_state(const NutsOptions& options, std::int64_t size) {
    const auto zeros = [&](std::vector<std::int64_t> shape) {
      shape.insert(shape.begin(), options.chains);
      detail::require_memory(24 * static_cast<double>(c10::multiply_integers(shape)), "sampling",
                             "use fewer chains, fewer draws or a smaller model");
      return torch::zeros(shape, torch::kFloat64);
    };
    return {{"scalars", zeros({sizeof(Scalars) / sizeof(double)})},
            {"point", zeros({2, size})},
            {"metric", zeros({Metric::state_rows(size), size})},
            {"path", zeros({options.warmup + options.draws, size})},
            {"slopes", zeros({options.warmup, size})},
            {"statistics", zeros({options.draws, std::ssize(statistic_names)})}};
  }

  NutsChain(const NamedTensors& state, std::int64_t k, const NutsOptions& options)
      : now(*reinterpret_cast<Scalars*>(state[0].second[k].data_ptr<double>())),
        options_(options),
        seed_(detail::mix(options.seed, k)),
        ends_(window_ends(options.warmup)),
        size_(state[1].second.size(2)),
        position_(state[1].second[k].data_ptr<double>()),
        slope_(position_ + size_),
        metric_(state[2].second[k]),
        path_(state[3].second[k]),
        slopes_(state[4].second[k]),
        statistics_(state[5].second[k].data_ptr<double>()) {}

  /// From the best of eight points, since a wild one can cost a chain its whole warm-up. If none is
  /// finite, they are drawn again, nearer to the model's start.
  void start(Energy& energy) {
    const RandomScope scope(seed_);
    for (int attempt = 0; attempt < 25; ++attempt) {
      const double spread = options_.start_spread * std::pow(0.5, std::max(attempt - 3, 0));
      const Tensor points =
          energy.start(/*afresh=*/false) + spread * normal({8, size_}, torch::kFloat64);
      const auto [energies, slopes] = energy(points);
      const auto [least, best] = energies.min(0);
      if (!least.isfinite().item<bool>()) continue;
      metric_.reset(points[best]);
      move_to_origin(slopes[best]);
      now.energy = least.item<double>();
      now.tuner = StepSizeTuner::from(0.1);
      return;
    }
    throw NumericalError(
        "gvi::nuts: the loss or the prior is not finite at any of 200 points near the model's "
        "start");
  }

  std::int64_t iteration() const { return static_cast<std::int64_t>(now.iteration); }
  bool is_moving() const { return is_moving_; }

  /// Writes where it needs the energy next. If it is between trajectories, it begins one.
  void want(double* point) {
    if (!std::exchange(is_moving_, true)) {
      trajectory_.point.position.assign(position_, position_ + size_);
      trajectory_.point.slope.assign(slope_, slope_ + size_);
      trajectory_.point.energy = now.energy;
      trajectory_.begin(
          now.tuner.step(iteration() >= options_.warmup),
          iteration() < 40 ? std::min<std::int64_t>(options_.max_depth, 6) : options_.max_depth,
          detail::mix(seed_, iteration()));
    }
    metric_.to_point(trajectory_.wanted().data(), point);
  }

  void take(double energy, const double* slope) {
    metric_.to_own_slope(slope, trajectory_.wanted_slope().data());
    if (!trajectory_.take(energy)) return;
    is_moving_ = false;
    std::ranges::copy(trajectory_.point.position, position_);
    std::ranges::copy(trajectory_.point.slope, slope_);
    now.energy = trajectory_.point.energy;
    const std::int64_t row = iteration();
    now.iteration += 1;
    row < options_.warmup ? learn(row) : keep(row);
  }

  Scalars& now;

 private:
  void move_to_origin(const Tensor& slope) {
    std::fill_n(position_, size_, 0);
    std::copy_n(slope.contiguous().const_data_ptr<double>(), size_, slope_);
  }

  void learn(std::int64_t row) {
    now.tuner.update(options_.target_acceptance - trajectory_.acceptance());
    std::copy_n(position_, size_, path_.data_ptr<double>() + row * size_);
    std::copy_n(slope_, size_, slopes_.data_ptr<double>() + row * size_);
    const auto end = std::ranges::find(ends_, row + 1);
    if (end == ends_.end()) return;
    const std::int64_t first = end == ends_.begin() ? 0 : *(end - 1);
    move_to_origin(metric_.adapt(path_.slice(0, first, *end), slopes_.slice(0, first, *end)));
    now.tuner = StepSizeTuner::from(0.25);
  }

  void keep(std::int64_t row) {
    metric_.to_point(position_, path_.data_ptr<double>() + row * size_);
    const std::array<double, statistic_names.size()> values{
        -now.energy,
        trajectory_.acceptance(),
        now.tuner.step(/*warm=*/true),
        static_cast<double>(trajectory_.depth()),
        static_cast<double>(trajectory_.steps),
        trajectory_.diverged ? 1.0 : 0.0,
        trajectory_.first_total};
    std::ranges::copy(values, statistics_ + (row - options_.warmup) * std::ssize(values));
    // A chain would stick in a narrow place that warm-up missed. A few cuts keep it ergodic.
    if (trajectory_.diverged && ++now.cuts <= 2) now.tuner.average += std::log(0.6);
  }

  const NutsOptions& options_;
  std::uint64_t seed_;
  std::vector<std::int64_t> ends_;
  std::int64_t size_;
  double* position_;
  double* slope_;
  Metric metric_;
  Tensor path_, slopes_;
  double* statistics_;
  detail::Trajectory trajectory_;
  bool is_moving_ = false;
};

class Nuts final : public Algorithm {
 public:
  Nuts(Problem& problem, const NutsOptions& options, const Team& team)
      : problem_(problem), options_(options), team_{.workers = team.workers} {
    energies_.push_back(problem.energy());
    const Energy& energy = *energies_[0];
    state_ = NutsChain::blank_state(options, energy.size());
    for (std::int64_t k = 0; k < options.chains; ++k) chains_.emplace_back(state_, k, options_);
    std::unique_ptr<Energy> spare = energy.copy();
    runs_apart_ = spare != nullptr;
    while (runs_apart_ &&
           std::ssize(energies_) < std::min<std::int64_t>(team.workers, options.chains))
      energies_.push_back(spare ? std::move(spare) : energy.copy());
    epochs = 50;
    seed = options.seed;
    plan = {.estimator = Estimator::mean,
            .draws = 1,
            .batch_size = energy.rows,
            .decisions = energy.decisions};
  }

  Epoch step(const Turn& turn) override {
    for (NutsChain& chain : chains_) {
      if (turn.epoch == 0) chain.start(*energies_[0]);
    }
    const std::int64_t until = (options_.warmup + options_.draws) * (turn.epoch + 1) / epochs;
    if (runs_apart_) {
      team_.share(options_.chains, std::ssize(energies_), [&](std::int64_t k, std::int64_t thread) {
        advance(k, k + 1, until, *energies_[thread]);
      });
    } else {
      advance(0, options_.chains, until, *energies_[0]);
    }
    double total = 0;
    for (const NutsChain& chain : chains_) total += chain.now.energy;
    return {.loss = total / static_cast<double>(options_.chains * energies_[0]->rows)};
  }

  NamedTensors state() const override { return state_; }

  Posterior finish(FitSummary& summary) override {
    summary.steps = options_.warmup + options_.draws;
    for (std::int64_t k = 0; k < std::ssize(statistic_names); ++k)
      summary.tensors[statistic_names[k]] = state_[5].second.select(2, k).contiguous();
    summary.figures["acceptance"] = summary.tensors["acceptance_rate"].mean().item<double>();
    const double divergent = summary.figures["divergent_trajectories"] =
        summary.tensors["diverging"].sum().item<double>();
    if (divergent > 0)
      summary.messages.push_back(
          detail::warning("divergent", divergent,
                          " trajectories diverged, so the draws may miss a narrow part of the "
                          "posterior. Raise target_acceptance, give bounds to parameters that have "
                          "them, or write a hierarchy as a scale times standard normals"));
    if (const auto cut_short =
            (summary.tensors["tree_depth"] == options_.max_depth).sum().item<std::int64_t>())
      summary.messages.push_back(
          detail::info("max-depth", cut_short,
                       " trajectories were cut short by max_depth, which slows the chains"));
    return problem_.drawn(
        energies_[0]->theta_at(state_[3].second.slice(1, options_.warmup).contiguous()));
  }

 private:
  /// These chains share each evaluation, and run ahead until the slowest has reached `until`. Then
  /// each ends its trajectory, so that none is in the state.
  void advance(std::int64_t first, std::int64_t end, std::int64_t until, Energy& energy) {
    const std::int64_t size = energy.size();
    const std::int64_t all = options_.warmup + options_.draws;
    std::vector<double> points((end - first) * size);
    std::vector<double> slopes(points.size());
    std::vector<double> energies(end - first);
    std::vector<NutsChain*> chains(end - first);
    for (std::int64_t k = first; k < end; ++k) chains[k - first] = &chains_[k];
    for (std::vector<NutsChain*> running;; running.clear()) {
      const bool goes_on =
          std::ranges::any_of(chains, [&](const NutsChain* c) { return c->iteration() < until; });
      for (NutsChain* chain : chains) {
        if (!chain->is_moving() && (!goes_on || chain->iteration() == all)) continue;
        chain->want(&points[running.size() * size]);
        running.push_back(chain);
      }
      if (running.empty()) return;
      energy.evaluate_all(points.data(), std::span(energies).first(running.size()), slopes.data());
      for (std::size_t k = 0; k < running.size(); ++k)
        running[k]->take(energies[k], &slopes[k * size]);
    }
  }

  Problem& problem_;
  NutsOptions options_;
  Team team_;                                      // each rank runs every chain
  std::vector<std::unique_ptr<Energy>> energies_;  // one for each thread
  bool runs_apart_ = false;
  NamedTensors state_;
  std::deque<NutsChain> chains_;
};

}  // namespace

AlgorithmFactory nuts(const NutsOptions& options) {
  constexpr const char* where = "gvi::nuts";
  detail::positive(where, "chains", options.chains);
  detail::positive(where, "max_depth", options.max_depth);
  detail::probability(where, "target_acceptance", options.target_acceptance);
  detail::require(options.warmup >= 100, where, "warmup", options.warmup, "at least 100");
  detail::require(options.draws >= 8, where, "draws", options.draws, "at least 8");
  return [options](Problem& problem, const Team& team) {
    return std::make_unique<Nuts>(problem, options, team);
  };
}

}  // namespace gvi
