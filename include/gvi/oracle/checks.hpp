#pragma once

#include <functional>

#include "gvi/divergence/divergence.hpp"
#include "gvi/loss/loss.hpp"

// Checks for pieces of your own. Each works on a float64 copy, with fixed draws.
namespace gvi {

struct Check {
  std::vector<std::string> problems;

  explicit operator bool() const { return problems.empty(); }
  /// The problems, one on each line.
  std::string report() const;
};

struct GradientCheckOptions {
  double step = 1e-6;
  double tolerance = 1e-6;  // on |autograd - difference| / max(1, |autograd|, |difference|)
};

/// Compares autograd's gradient of the scalar `function` with central differences, in every entry
/// of `parameters`, which are float64. Draws by gvi::normal are the same at every evaluation.
Check check_gradient(const std::function<Tensor()>& function, const std::vector<Tensor>& parameters,
                     const GradientCheckOptions& options = {});

/// Shapes, finiteness, gradients, missing targets, and that a closed form agrees with Monte Carlo.
/// `y` holds a few valid targets.
Check check_loss(const Loss& loss, const Tensor& y);

/// Gradients, and that it is zero at the prior and positive elsewhere, between Gaussians.
Check check_divergence(const Divergence& divergence);

/// Shapes, gradients, the starting point, cloning, and that the density is that of the draws.
Check check_family(const FamilyFactory& make_family);

}  // namespace gvi
