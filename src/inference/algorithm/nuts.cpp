#include "gvi/blackbox/hmc.hpp"

#include <algorithm>
#include <bit>
#include <deque>
#include <iomanip>

#include "base/messages.hpp"
#include "base/seed.hpp"
#include "gvi/random.hpp"
#include "inference/algorithm/trajectory.hpp"
#include "inference/blackbox/evaluate.hpp"

namespace gvi {
namespace {

using detail::Trajectory;

constexpr std::int64_t most_dense = 100;

/// Nesterov's dual averaging of the log step size. Hoffman and Gelman (2014), algorithm 5.
class StepSizeTuner {
 public:
  StepSizeTuner(double start, double target)
      : target_(target),
        centre_(std::log(10 * start)),
        current_(std::log(start)),
        average_(current_) {}

  void update(double acceptance) {
    ++count_;
    shortfall_ += (target_ - acceptance - shortfall_) / (count_ + 10);
    current_ = centre_ - std::sqrt(count_) / 0.05 * shortfall_;
    average_ += (current_ - average_) * std::pow(count_, -0.75);
  }
  double step(bool warm) const { return std::exp(warm ? average_ : current_); }

 private:
  double target_, centre_, current_, average_;
  double count_ = 0;
  double shortfall_ = 0;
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

/// One chain. It moves in coordinates u, where theta = origin + root u; the root is a vector if it
/// is diagonal.
class Chain {
 public:
  Chain(const Tensor& start, double energy, const Tensor& slope, const NutsOptions& options,
        std::uint64_t seed)
      : options_(options),
        seed_(seed),
        ends_(window_ends(options.warmup)),
        origin_(start),
        root_(start.size(0) > most_dense ? torch::ones_like(start)
                                         : torch::eye(start.size(0), torch::kFloat64)),
        point_{.position = Trajectory::Vector(start.size(0)),
               .slope = vector_of(slope),
               .energy = energy},
        tuner_(0.1, options.target_acceptance),
        trajectory_(next_trajectory()) {}

  bool is_done() const { return iteration_ == options_.warmup + options_.draws; }
  Tensor wanted() const { return theta_at(trajectory_.wanted()); }

  void take(double energy, const Tensor& slope) {
    if (!trajectory_.take(energy,
                          vector_of(root_.dim() == 1 ? root_ * slope : root_.t().mv(slope))))
      return;
    point_ = trajectory_.chosen();
    if (++iteration_ <= options_.warmup) {
      tuner_.update(trajectory_.acceptance());
      positions_.push_back(torch::tensor(point_.position, torch::kFloat64));
      slopes_.push_back(torch::tensor(point_.slope, torch::kFloat64));
      if (std::ranges::count(ends_, iteration_) > 0) adapt_metric();
    } else {
      kept.push_back(theta_at(point_.position));
      acceptance += trajectory_.acceptance();
      divergent += trajectory_.diverged() ? 1 : 0;
      cut_short += trajectory_.was_cut_short() ? 1 : 0;
    }
    trajectory_ = next_trajectory();
  }

  std::vector<Tensor> kept;
  double acceptance = 0;  // summed
  std::int64_t divergent = 0;
  std::int64_t cut_short = 0;

 private:
  Tensor theta_at(const Trajectory::Vector& position) const {
    const Tensor u = at::tensor(position, torch::kFloat64);
    return root_.dim() == 1 ? origin_.addcmul(root_, u) : origin_.addmv(root_, u);
  }

  Trajectory next_trajectory() const {
    const std::uint64_t seed = detail::mix(seed_, iteration_);
    const RandomScope scope(seed);
    return {point_, vector_of(normal(origin_.sizes(), torch::kFloat64)),
            tuner_.step(iteration_ >= options_.warmup),
            iteration_ < 40 ? std::min<std::int64_t>(options_.max_depth, 6) : options_.max_depth,
            seed};
  }

  /// The geometric mean of the draws' covariance and the inverse of their slopes', as in nutpie.
  /// For a Gaussian that is exact, however little of it the chain has seen.
  void adapt_metric() {
    const Tensor positions = torch::stack(std::exchange(positions_, {}));
    const Tensor slopes = torch::stack(std::exchange(slopes_, {}));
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
    origin_ = theta_at(point_.position);
    root_ = root_.dim() == 1 ? root_ * change : root_.mm(change);
    point_.slope = vector_of(root_.dim() == 1 ? change * slopes[-1] : change.t().mv(slopes[-1]));
    std::ranges::fill(point_.position, 0);
    tuner_ = StepSizeTuner(0.25, options_.target_acceptance);
  }

  NutsOptions options_;
  std::uint64_t seed_;
  std::vector<std::int64_t> ends_;
  Tensor origin_;
  Tensor root_;
  Trajectory::Point point_;
  StepSizeTuner tuner_;
  std::int64_t iteration_ = 0;
  Trajectory trajectory_;
  std::vector<Tensor> positions_;  // in this window
  std::vector<Tensor> slopes_;
};

/// The best of eight points, since a wild one can cost a chain its whole warm-up. If none is
/// finite, they are drawn again, nearer to the model's start.
Chain start_chain(const detail::Landscape& landscape, const NutsOptions& options,
                  std::uint64_t seed) {
  const RandomScope scope(seed);
  const Tensor start = detail::on_host(landscape.model.start.detach());
  for (int attempt = 0; attempt < 25; ++attempt) {
    const double spread = options.start_spread * std::pow(0.5, std::max(attempt - 3, 0));
    const Tensor points = start + spread * normal({8, start.size(0)}, torch::kFloat64);
    const auto [energies, slopes] = landscape(points);
    const auto [least, best] = energies.min(0);
    if (least.isfinite().item<bool>())
      return {points[best], least.item<double>(), slopes[best], options, seed};
  }
  throw NumericalError(
      "gvi::sample_nuts: the loss or the prior is not finite at any of 200 points near the model's "
      "start");
}

std::vector<Message> warnings_for(const NutsFit& fit, std::int64_t cut_short) {
  const Tensor values = fit.draws.values();
  const Diagnostics d = diagnose(values);
  // A derived value may well be constant.
  const Tensor is_fixed = (values == values[0][0]).flatten(0, 1).all(0) &
                          (fit.draws.theta() != fit.draws.theta()[0][0]).any().cpu();
  const auto [r_hat, unmixed] = d.r_hat.masked_fill(is_fixed, 1).max(0);
  const auto [size, slowest] =
      torch::minimum(d.bulk_size, d.tail_size).masked_fill(is_fixed, HUGE_VAL).min(0);
  const auto name = [&](const Tensor& index) {
    return fit.draws.names()[index.item<std::int64_t>()];
  };
  std::vector<Message> all;
  if (r_hat.item<double>() > 1.01)
    all.push_back(detail::warning(
        "r-hat", "the chains disagree: R-hat is ", std::setprecision(4), r_hat.item<double>(),
        " for ", name(unmixed),
        ". Take more draws, and look for several modes or a parameter that nothing pins down"));
  if (size.item<double>() < 100 * static_cast<double>(values.size(0)))
    all.push_back(detail::warning("few-effective-draws", "the draws of ", name(slowest),
                                  " are worth only ", std::lround(size.item<double>()),
                                  " independent ones; take more"));
  if (fit.divergent_trajectories > 0)
    all.push_back(detail::warning(
        "divergent", fit.divergent_trajectories,
        " trajectories diverged, so the draws may miss a narrow part of the posterior. Raise "
        "target_acceptance, give bounds to "
        "parameters that have them, or write a hierarchy as a scale times standard normals"));
  if (cut_short > 0)
    all.push_back(
        detail::info("max-depth", cut_short,
                     " trajectories were cut short by max_depth, which slows the chains"));
  return all;
}

}  // namespace

NutsFit sample_nuts(const BlackBoxModel& model, const Data& data, const NutsOptions& options) {
  constexpr const char* where = "gvi::sample_nuts";
  detail::positive(where, "chains", options.chains);
  detail::positive(where, "max_depth", options.max_depth);
  detail::probability(where, "target_acceptance", options.target_acceptance);
  detail::require(options.warmup >= 100, where, "warmup", options.warmup, "at least 100");
  detail::require(options.draws >= 8, where, "draws", options.draws, "at least 8");

  const RandomScope scope(options.seed);
  const BlackBoxModel own = detail::placed(model);
  const detail::Landscape landscape{own, detail::rows_beside(own, data)};
  std::deque<Chain> chains;
  std::vector<Chain*> running(options.chains);
  for (std::size_t k = 0; k < running.size(); ++k)
    running[k] =
        &chains.emplace_back(start_chain(landscape, options, detail::mix(options.seed, k)));
  while (!running.empty()) {
    std::vector<Tensor> points(running.size());
    std::ranges::transform(running, points.begin(), &Chain::wanted);
    const auto [energies, slopes] = landscape(torch::stack(points));
    for (std::int64_t k = 0; k < std::ssize(running); ++k)
      running[k]->take(energies.accessor<double, 1>()[k], slopes[k]);
    std::erase_if(running, std::mem_fn(&Chain::is_done));
  }

  std::vector<Tensor> draws(chains.size());
  std::ranges::transform(chains, draws.begin(),
                         [](const Chain& chain) { return torch::stack(chain.kept); });
  NutsFit fit{.draws = {own, torch::stack(draws).to(own.start.device(), own.start.scalar_type())},
              .messages = {}};
  std::int64_t cut_short = 0;
  for (const Chain& chain : chains) {
    fit.acceptance += chain.acceptance / static_cast<double>(options.draws * options.chains);
    fit.divergent_trajectories += chain.divergent;
    cut_short += chain.cut_short;
  }
  fit.messages = warnings_for(fit, cut_short);
  return fit;
}

}  // namespace gvi
