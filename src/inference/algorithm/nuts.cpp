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

namespace gvi {
namespace {

using detail::Trajectory;

constexpr std::int64_t most_dense = 100;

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

Tensor matrix_power(const Tensor& symmetric, double power) {
  const auto [values, vectors] = torch::linalg_eigh(symmetric);
  return (vectors * values.clamp_min(1e-14).pow(power)).mm(vectors.t());
}

Trajectory::Vector vector_of(const Tensor& t) {
  const Tensor flat = t.contiguous();
  return {flat.data_ptr<double>(), flat.data_ptr<double>() + flat.numel()};
}

/// One chain, as a view of its slices of the state. It moves in coordinates u, where a point is
/// origin + root u; the root is a vector if it is diagonal.
class NutsChain {
 public:
  struct Scalars {
    double iteration, energy;
    double acceptance, divergent, cut_short;  // summed after warm-up
    StepSizeTuner tuner;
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
            {"vectors", zeros({3, size})},
            {"root", size > most_dense ? zeros({size}) : zeros({size, size})},
            {"path", zeros({options.warmup + options.draws, size})},
            {"slopes", zeros({options.warmup, size})}};
  }

  NutsChain(const NamedTensors& state, std::int64_t k, const NutsOptions& options)
      : now(*reinterpret_cast<Scalars*>(state[0].second[k].data_ptr<double>())),
        options_(options),
        seed_(detail::mix(options.seed, k)),
        ends_(window_ends(options.warmup)),
        origin_(state[1].second[k][0]),
        position_(state[1].second[k][1]),
        slope_(state[1].second[k][2]),
        root_(state[2].second[k]),
        path_(state[3].second[k]),
        slopes_(state[4].second[k]) {}

  /// From the best of eight points, since a wild one can cost a chain its whole warm-up. If none is
  /// finite, they are drawn again, nearer to the model's start.
  void start(Energy& energy) {
    const RandomScope scope(seed_);
    for (int attempt = 0; attempt < 25; ++attempt) {
      const double spread = options_.start_spread * std::pow(0.5, std::max(attempt - 3, 0));
      const Tensor points =
          energy.start(/*afresh=*/false) + spread * normal({8, energy.size()}, torch::kFloat64);
      const auto [energies, slopes] = energy(points);
      const auto [least, best] = energies.min(0);
      if (!least.isfinite().item<bool>()) continue;
      origin_.copy_(points[best]);
      slope_.copy_(slopes[best]);
      (root_.dim() == 1 ? root_ : root_.diagonal()).fill_(1);
      now.energy = least.item<double>();
      now.tuner = StepSizeTuner::from(0.1);
      return;
    }
    throw NumericalError(
        "gvi::nuts: the loss or the prior is not finite at any of 200 points near the model's "
        "start");
  }

  std::int64_t iteration() const { return static_cast<std::int64_t>(now.iteration); }
  bool is_moving() const { return trajectory_.has_value(); }

  /// Where it needs the energy next. If it is between trajectories, it begins one.
  Tensor wanted() {
    if (!trajectory_) trajectory_.emplace(next_trajectory());
    return point_at(at::tensor(trajectory_->wanted(), torch::kFloat64));
  }

  void take(double energy, const Tensor& slope) {
    if (!trajectory_ ||
        !trajectory_->take(energy,
                           vector_of(root_.dim() == 1 ? root_ * slope : root_.t().mv(slope))))
      return;
    const Trajectory ended = std::move(*trajectory_);
    trajectory_.reset();
    std::ranges::copy(ended.chosen().position, position_.data_ptr<double>());
    std::ranges::copy(ended.chosen().slope, slope_.data_ptr<double>());
    now.energy = ended.chosen().energy;
    const std::int64_t row = iteration();
    now.iteration += 1;
    if (row < options_.warmup) {
      now.tuner.update(options_.target_acceptance - ended.acceptance());
      path_[row].copy_(position_);
      slopes_[row].copy_(slope_);
      if (const auto end = std::ranges::find(ends_, row + 1); end != ends_.end())
        adapt_metric(end == ends_.begin() ? 0 : *(end - 1));
    } else {
      path_[row].copy_(point_at(position_));
      now.acceptance += ended.acceptance();
      now.divergent += ended.diverged() ? 1 : 0;
      now.cut_short += ended.was_cut_short() ? 1 : 0;
    }
  }

  Scalars& now;

 private:
  Tensor point_at(const Tensor& u) const {
    return root_.dim() == 1 ? origin_.addcmul(root_, u) : origin_.addmv(root_, u);
  }

  Trajectory next_trajectory() const {
    const std::uint64_t seed = detail::mix(seed_, iteration());
    const RandomScope scope(seed);
    return {{vector_of(position_), vector_of(slope_), now.energy},
            vector_of(normal(origin_.sizes(), torch::kFloat64)),
            now.tuner.step(iteration() >= options_.warmup),
            iteration() < 40 ? std::min<std::int64_t>(options_.max_depth, 6) : options_.max_depth,
            seed};
  }

  /// The geometric mean of the draws' covariance and the inverse of their slopes', as in nutpie.
  /// For a Gaussian that is exact, however little of it the chain has seen.
  void adapt_metric(std::int64_t first) {
    const Tensor positions = path_.slice(0, first, iteration());
    const Tensor slopes = slopes_.slice(0, first, iteration());
    Tensor change = (positions.std(0) / slopes.std(0)).sqrt().nan_to_num(1, 10).clamp(1e-6, 1e6);
    if (root_.dim() == 2) {
      const auto covariance = [](const Tensor& draws) {
        const Tensor gaps = draws - draws.mean(0);
        const Tensor matrix = gaps.t().mm(gaps) / draws.size(0);
        // With few draws, correlations are mostly chance.
        const double share = draws.size(0) > 3 * draws.size(1) ? 1e-7 : 0.3;
        return matrix + (share * matrix.diagonal() + 1e-100).diag();
      };
      const Tensor of_slopes = covariance(slopes * change);
      const Tensor unit = of_slopes.diagonal().mean();
      const Tensor half = matrix_power(of_slopes / unit, 0.5);
      const Tensor middle = half.mm(covariance(positions / change) / unit).mm(half);
      change =
          change.unsqueeze(1) * matrix_power(of_slopes / unit, -0.5).mm(matrix_power(middle, 0.25));
    }
    origin_.copy_(point_at(position_));
    root_.copy_(root_.dim() == 1 ? root_ * change : root_.mm(change));
    slope_.copy_(root_.dim() == 1 ? change * slopes[-1] : change.t().mv(slopes[-1]));
    position_.zero_();
    now.tuner = StepSizeTuner::from(0.25);
  }

  const NutsOptions& options_;
  std::uint64_t seed_;
  std::vector<std::int64_t> ends_;
  Tensor origin_, position_, slope_, root_, path_, slopes_;
  std::optional<Trajectory> trajectory_;
};

class Nuts final : public Algorithm {
 public:
  Nuts(Problem& problem, const NutsOptions& options)
      : problem_(problem),
        options_(options),
        energy_(problem.energy()),
        state_(NutsChain::blank_state(options, energy_->size())) {
    for (std::int64_t k = 0; k < options.chains; ++k) chains_.emplace_back(state_, k, options_);
    epochs = 50;
    seed = options.seed;
    plan = {.estimator = Estimator::mean,
            .draws = 1,
            .batch_size = energy_->rows,
            .decisions = energy_->decisions};
  }

  /// Chains run ahead until the slowest has done its share. Then each ends its trajectory, so that
  /// none is in the state.
  Epoch step(const Turn& turn) override {
    const std::int64_t all = options_.warmup + options_.draws;
    const auto is_behind = [&](const NutsChain& chain) {
      return chain.iteration() < all * (turn.epoch + 1) / epochs;
    };
    for (NutsChain& chain : chains_) {
      if (turn.epoch == 0) chain.start(*energy_);
    }
    for (;;) {
      const bool goes_on = std::ranges::any_of(chains_, is_behind);
      std::vector<NutsChain*> running;
      std::vector<Tensor> points;
      for (NutsChain& chain : chains_) {
        if (chain.is_moving() || (goes_on && chain.iteration() < all))
          points.push_back(running.emplace_back(&chain)->wanted());
      }
      if (running.empty())
        return {.loss = sum(&NutsChain::Scalars::energy) /
                        static_cast<double>(options_.chains * energy_->rows)};
      const auto [energies, slopes] = (*energy_)(torch::stack(points));
      for (std::int64_t k = 0; k < std::ssize(running); ++k)
        running[k]->take(energies.accessor<double, 1>()[k], slopes[k]);
    }
  }

  NamedTensors state() const override { return state_; }

  Posterior finish(FitSummary& summary) override {
    summary.steps = options_.warmup + options_.draws;
    summary.figures["acceptance"] = sum(&NutsChain::Scalars::acceptance) /
                                    static_cast<double>(options_.draws * options_.chains);
    const double divergent = summary.figures["divergent_trajectories"] =
        sum(&NutsChain::Scalars::divergent);
    if (divergent > 0)
      summary.messages.push_back(
          detail::warning("divergent", divergent,
                          " trajectories diverged, so the draws may miss a narrow part of the "
                          "posterior. Raise target_acceptance, give bounds to parameters that have "
                          "them, or write a hierarchy as a scale times standard normals"));
    if (const double cut_short = sum(&NutsChain::Scalars::cut_short); cut_short > 0)
      summary.messages.push_back(
          detail::info("max-depth", cut_short,
                       " trajectories were cut short by max_depth, which slows the chains"));
    return problem_.drawn(
        energy_->theta_at(state_[3].second.slice(1, options_.warmup).contiguous()));
  }

 private:
  double sum(double NutsChain::Scalars::* field) const {
    double total = 0;
    for (const NutsChain& chain : chains_) total += chain.now.*field;
    return total;
  }

  Problem& problem_;
  NutsOptions options_;
  std::unique_ptr<Energy> energy_;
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
  return [options](Problem& problem, const Team& /*team*/) {
    return std::make_unique<Nuts>(problem, options);
  };
}

}  // namespace gvi
