#include "gvi/blackbox/particles.hpp"

#include "gvi/random.hpp"
#include "inference/blackbox/locate.hpp"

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
Tensor first_points(const detail::Landscape& landscape, const detail::Place& place,
                    const ParticleOptions& options) {
  Tensor points;
  try {
    points = prior_draws(landscape.model, options.particles);
  } catch (const std::invalid_argument& error) {
    if (options.mmd_weight > 0)
      detail::refuse("gvi::sample_particles, with an MMD term: ", error.what());
    points =
        place.centre +
        2 * normal({options.particles, place.centre.size(0)}, torch::kFloat64).mm(place.root.t());
  }
  return torch::where(landscape(points).first.isfinite().unsqueeze(1), points, place.centre);
}

}  // namespace

ParameterDraws sample_particles(const BlackBoxModel& model, const Data& data,
                                const ParticleOptions& options) {
  constexpr const char* where = "gvi::sample_particles";
  const double a = detail::positive(where, "kl_weight", options.kl_weight);
  const double b = detail::require(options.mmd_weight >= 0, where, "mmd_weight", options.mmd_weight,
                                   "at least 0");
  const double h = detail::positive(where, "bandwidth", options.bandwidth);
  const double eta = detail::probability(where, "step_size", options.step_size);
  detail::positive(where, "particles", options.particles);
  detail::require(options.steps >= 2 * kept_steps, where, "steps", options.steps, "at least 20");

  const RandomScope scope(options.seed);
  const torch::NoGradGuard no_grad;
  const BlackBoxModel own = detail::placed(model);
  const detail::Landscape landscape{own, detail::rows_beside(own, data), a};
  const auto place = detail::locate(landscape);
  if (!place)
    throw NumericalError(
        "gvi::sample_particles: it needs at most 300 parameters, and a finite loss near the "
        "model's start");
  // A fixed preconditioner leaves the flow's end as it is. The kernel adds up to b / h² of
  // curvature.
  const std::int64_t size = place->centre.size(0);
  const Tensor identity = torch::eye(size, torch::kFloat64);
  const Tensor unroot =
      torch::linalg_cholesky(identity + b / (h * h) * place->root.t().mm(place->root));
  const Tensor root =
      torch::linalg_solve_triangular(unroot.t(), place->root, /*upper=*/true, /*left=*/false);
  const Tensor whiten = root.inverse().t();

  Tensor points = first_points(landscape, *place, options);
  Tensor slopes = landscape(points).second;
  Tensor noise = normal(points.sizes(), torch::kFloat64);
  std::vector<Tensor> kept;
  for (std::int64_t left = options.steps - 1; left >= 0; --left) {
    const Tensor pull = b == 0 ? slopes
                               : slopes + b * (mean_kernel_slope(points, points, h) -
                                               prior_kernel_slope(own, points, h));
    // Far from the mode, the slope may be much steeper than its curvature says.
    const Tensor drift = eta * pull.mm(root);
    const Tensor reach = 3 * std::sqrt(a * static_cast<double>(size)) +
                         0.2 * (points - place->centre).mm(whiten).norm(2, 1, true);
    // Averaging successive noises takes out the step's bias in a Gaussian (Leimkuhler and Matthews
    // 2013).
    const Tensor earlier = std::exchange(noise, normal(points.sizes(), torch::kFloat64));
    const Tensor move = std::sqrt(eta * a / 2) * (earlier + noise) -
                        drift / (drift.norm(2, 1, true) / reach).clamp_min(1);
    const Tensor next = points.addmm(move, root.t());
    const auto [energies, next_slopes] = landscape(next);
    const Tensor moves = energies.isfinite().unsqueeze(1);
    points = torch::where(moves, next, points);
    slopes = torch::where(moves, next_slopes, slopes);
    const std::int64_t gap = options.steps / (2 * kept_steps);
    if (left % gap == 0 && left < gap * kept_steps) kept.push_back(points);
  }
  return {own, torch::stack(kept, 1).to(own.start.device(), own.start.scalar_type())};
}

}  // namespace gvi
