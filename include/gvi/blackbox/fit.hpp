#pragma once

#include <cstdint>

#include "gvi/blackbox/draws.hpp"
#include "gvi/divergence/power.hpp"
#include "gvi/train/fit.hpp"

namespace gvi {

enum class Gradient : std::uint8_t {
  reparameterised,
  score_function,  ///< For a loss with no derivative. Each draw's baseline is the others' mean.
};

struct BlackBoxOptions {
  FamilyFactory family = mean_field();
  double initial_scale = 0.1;
  Gradient gradient = Gradient::reparameterised;
  /// By default, rounds of 3,000 steps until the fit settles, with 16 draws on every row, or on
  /// batches of 1,024 if the rows are many. With `epochs` or checkpoints there is one round. A fit
  /// that has not settled has a warning.
  FitOptions fit = {};
  /// Start at a mode near the model's start, with its Laplace approximation, and step in those sds.
  bool locate = true;
};

struct BlackBoxFit {
  RandomTensor posterior;  // posterior->sample(n) is [n, size]
  FitSummary summary;      // its messages warn if the fit is not to be trusted
  /// 4,000 draws. Under KL they are corrected by importance sampling, unless the summary's figure
  /// "pareto_k" is too high for that.
  ParameterDraws draws{Posterior()};
};

/// Black-box GVI. Either tensor of `data` may be undefined.
BlackBoxFit fit(const BlackBoxModel& model, const Divergence& divergence, const Data& data,
                const BlackBoxOptions& options = {});

/// The same as a problem, for gvi::run. Its algorithm takes the place of `options.fit`.
std::unique_ptr<Problem> make_problem(const BlackBoxModel& model, const Data& data,
                                      const Divergence& divergence = KlDivergence(),
                                      const BlackBoxOptions& options = {});

/// The paper's baselines. They measure q against the Bayes posterior, not the prior, so they are
/// objectives of their own and not divergences of GVI. With r = prior · exp(-loss) / q:
namespace discrepancy_vi {

/// Maximises log E_q[r^(1-α)] / (1-α), for α > 0. Li and Turner (2016).
BlackBoxFit fit_renyi_bound(const BlackBoxModel& model, double alpha, const Data& data,
                            const BlackBoxOptions& options = {});

/// Minimises log E_q[r²] / 2, with self-normalised weights. Dieng et al. (2017).
BlackBoxFit fit_chi_square_bound(const BlackBoxModel& model, const Data& data,
                                 const BlackBoxOptions& options = {});

/// Applies the power α to each row's factor; α near 0 is VI. Hernández-Lobato et al. (2016).
BlackBoxFit fit_black_box_alpha(const BlackBoxModel& model, double alpha, const Data& data,
                                const BlackBoxOptions& options = {});

/// Minimises the sliced 2-Wasserstein distance to a sampler's draws `theta`, `[..., size]`.
BlackBoxFit fit_wasserstein(const BlackBoxModel& model, const Tensor& theta,
                            const BlackBoxOptions& options = {});

}  // namespace discrepancy_vi
}  // namespace gvi
