#include "fit/counts.hpp"

#include "gvi/likelihood/continuous.hpp"
#include "gvi/loss/density.hpp"
#include "inference/network/problem.hpp"
#include "prepare/prepare.hpp"

namespace gvi::detail {

void approach_counts(const Member& member, const Settings& settings, const Overview& whole,
                     const Data& rows, FitOptions& options) {
  const std::int64_t targets = rows.y.size(1);
  const Extent& counts = whole.target_extent;
  if (member.likelihood->outputs() != targets) return;
  shift_outputs(member.network, (counts.median + 0.5).log());
  if (counts.high.max().item<double>() < 30) return;

  // A first fit to the counts' logs. Its Gaussian noise is learned, so it sharpens as the fit
  // improves.
  const GaussianLikelihood noise(NoiseOptions{.targets = targets, .floor = 1e-5});
  const Loss loss = GammaLoss(noise, claims_robustness(settings) ? 1.25 : 1);
  NetworkProblem logs(member.network, build_objective(settings, member, loss, whole.rows),
                      {rows.x, (rows.y + 0.5).log()}, options.weights, 0, options.cluster);
  logs.review = NetworkProblem::Review::none;
  run(logs, stochastic_vi(options), {.cluster = options.cluster});
  options.learning_rate *= std::min(1.0, 3 * noise->scale().min().item<double>());
}

}  // namespace gvi::detail
