#include "gvi/blackbox/particles.hpp"

#include "gvi/random.hpp"
#include "gvi/train/algorithm.hpp"
#include "inference/blackbox/problem.hpp"
#include "inference/problem/locate.hpp"

namespace gvi {
namespace {

constexpr std::int64_t kept_steps = 10;

/// The gradient, at each of `points`, of the mean of the kernel between it and `others`.
Tensor mean_kernel_slope(const Tensor& points, const Tensor& others, double bandwidth) {
  const Tensor k = (-0.5 * (torch::cdist(points, others) / bandwidth).square()).exp();
  return (k.mm(others) - k.sum(1, true) * points) /
         (bandwidth * bandwidth * static_cast<double>(others.size(0)));
}

Tensor prior_draws(const BlackBoxModel& model, std::int64_t count) {
  return detail::on_host(model.prior->sample(count, model.start.unsqueeze(0)).detach().squeeze(1));
}

/// The same against the prior: exactly if that is a diagonal Gaussian, and else from fresh draws.
Tensor prior_kernel_slope(const BlackBoxModel& model, const Tensor& points, double bandwidth) {
  const auto prior = model.prior->gaussian(model.start.unsqueeze(0));
  if (!prior || !prior->diagonal())
    return mean_kernel_slope(points, prior_draws(model, 256), bandwidth);
  const Tensor spread = bandwidth * bandwidth + detail::on_host(prior->variance());
  const Tensor gaps = points - detail::on_host(prior->mean);
  const Tensor height =
      (0.5 * ((bandwidth * bandwidth / spread).log() - gaps.square() / spread).sum(1, true)).exp();
  return -height * gaps / spread;
}

/// From the prior, so that they find every mode. Any that is not finite there starts at the one
/// known mode.
Tensor first_points(const BlackBoxModel& model, Energy& energy, const detail::Place& place,
                    const ParticleOptions& options) {
  Tensor points;
  try {
    points = prior_draws(model, options.particles);
  } catch (const std::invalid_argument& error) {
    if (options.mmd_weight > 0)
      detail::refuse("gvi::sample_particles, with an MMD term: ", error.what());
    points =
        place.centre +
        2 * normal({options.particles, place.centre.size(0)}, torch::kFloat64).mm(place.root.t());
  }
  return torch::where(energy(points).first.isfinite().unsqueeze(1), points, place.centre);
}

class Particles final : public Algorithm {
 public:
  /// The problem's energy must weigh its prior by the options' `kl_weight`.
  Particles(Problem& problem, const BlackBoxModel& model, const ParticleOptions& options)
      : problem_(problem), model_(model), options_(options), energy_(problem.energy()) {
    epochs = options.steps;
    seed = options.seed;
    const RandomScope scope(seed);
    const torch::NoGradGuard no_grad;
    const auto place = detail::locate(*energy_);
    if (!place)
      throw NumericalError(
          "gvi::sample_particles: it needs at most 300 parameters, and a finite loss near the "
          "model's start");
    // A fixed preconditioner leaves the flow's end as it is. The kernel adds up to b / h² of
    // curvature.
    const double curvature = options.mmd_weight / (options.bandwidth * options.bandwidth);
    const Tensor identity = torch::eye(energy_->size(), torch::kFloat64);
    const Tensor unroot =
        torch::linalg_cholesky(identity + curvature * place->root.t().mm(place->root));
    centre_ = place->centre;
    root_ = torch::linalg_solve_triangular(unroot.t(), place->root, /*upper=*/true, /*left=*/false);
    whiten_ = root_.inverse().t();
    points_ = first_points(model, *energy_, *place, options);
    slopes_ = (*energy_)(points_).second.clone();
    noise_ = normal(points_.sizes(), torch::kFloat64);
    kept_ = points_.new_zeros({options.particles, kept_steps, energy_->size()});
  }

  Epoch step(const Turn& turn) override {
    const torch::NoGradGuard no_grad;
    const double a = options_.kl_weight;
    const double b = options_.mmd_weight;
    const double h = options_.bandwidth;
    const double eta = options_.step_size;
    const Tensor pull = b == 0 ? slopes_
                               : slopes_ + b * (mean_kernel_slope(points_, points_, h) -
                                                prior_kernel_slope(model_, points_, h));
    // Far from the mode, the slope may be much steeper than its curvature says.
    const Tensor drift = eta * pull.mm(root_);
    const Tensor reach = 3 * std::sqrt(a * static_cast<double>(energy_->size())) +
                         0.2 * (points_ - centre_).mm(whiten_).norm(2, 1, true);
    // Averaging successive noises takes out the step's bias in a Gaussian (Leimkuhler and Matthews
    // 2013).
    const Tensor earlier = std::exchange(noise_, normal(points_.sizes(), torch::kFloat64));
    const Tensor move = std::sqrt(eta * a / 2) * (earlier + noise_) -
                        drift / (drift.norm(2, 1, true) / reach).clamp_min(1);
    const Tensor next = points_.addmm(move, root_.t());
    const auto [energies, next_slopes] = (*energy_)(next);
    const Tensor moves = energies.isfinite();
    points_ = torch::where(moves.unsqueeze(1), next, points_);
    slopes_ = torch::where(moves.unsqueeze(1), next_slopes, slopes_);
    const std::int64_t left = epochs - 1 - turn.epoch;
    const std::int64_t gap = epochs / (2 * kept_steps);
    if (left % gap == 0 && left < gap * kept_steps)
      kept_.select(1, kept_steps - 1 - left / gap).copy_(points_);
    return {.loss = energies.masked_select(moves).mean().item<double>() /
                    static_cast<double>(energy_->rows)};
  }

  NamedTensors state() const override {
    return {{"points", points_}, {"slopes", slopes_}, {"noise", noise_}, {"kept", kept_}};
  }
  Posterior finish(FitSummary& /*summary*/) override { return problem_.drawn(kept_); }

 private:
  Problem& problem_;
  const BlackBoxModel& model_;
  ParticleOptions options_;
  std::unique_ptr<Energy> energy_;
  Tensor centre_, root_, whiten_;
  Tensor points_, slopes_, noise_, kept_;
};

/// Particles are not chains that should agree.
struct Unchecked final : detail::BlackBoxProblem {
  using BlackBoxProblem::BlackBoxProblem;
  void check_draws(FitSummary& summary) override {
    evaluator->check(summary.posterior.theta()[0].slice(0, 0, 2));
    report_route(summary.messages);
  }
};

}  // namespace

ParameterDraws sample_particles(const BlackBoxModel& model, const Data& data,
                                const ParticleOptions& options, const RunControl& control) {
  constexpr const char* where = "gvi::sample_particles";
  detail::positive(where, "kl_weight", options.kl_weight);
  detail::require(options.mmd_weight >= 0, where, "mmd_weight", options.mmd_weight, "at least 0");
  detail::positive(where, "bandwidth", options.bandwidth);
  detail::probability(where, "step_size", options.step_size);
  detail::positive(where, "particles", options.particles);
  detail::require(options.steps >= 2 * kept_steps, where, "steps", options.steps, "at least 20");
  return detail::with_sound_tape([&](std::string obstacle) {
    Unchecked problem(model, data, options.kl_weight, std::move(obstacle));
    const auto particles = [&](Problem& /*same*/, const Team& /*team*/) {
      return std::make_unique<Particles>(problem, problem.model, options);
    };
    return detail::finished_draws(run(problem, particles, control));
  });
}

}  // namespace gvi
