#pragma once

#include <string>
#include <vector>

#include "gvi/blackbox/model.hpp"
#include "gvi/message.hpp"

namespace gvi {

/// How far to trust draws (Vehtari et al. 2021). Each is `[size]`.
struct Diagnostics {
  Tensor r_hat;      // rank-normalised and folded; distrust the draws above 1.01
  Tensor bulk_size;  // effective sample sizes; distrust those under 100 for each chain
  Tensor tail_size;
  Tensor mean_error;  // Monte Carlo standard errors
  Tensor sd_error;
};

/// Of `[chains, draws, size]`.
Diagnostics diagnose(const Tensor& draws);

/// Draws of a model's parameters, under their names and in their own units.
class ParameterDraws {
 public:
  /// `theta` is `[chains, draws, size]`, or `[draws, size]` as from a fitted posterior's sample().
  ParameterDraws(const BlackBoxModel& model, const Tensor& theta);

  /// One parameter's, `[chains, draws, count]`.
  Tensor operator[](const std::string& name) const;
  /// All of them side by side, `[chains, draws, columns]`, for summarise() and diagnose().
  Tensor values() const;
  /// Each column's, such as "tau" or "z[1]".
  std::vector<std::string> names() const;
  /// The model's own coordinates, `[chains, draws, size]`.
  const Tensor& theta() const { return theta_; }

  /// A table for people: each column's mean, sd, 95% interval and diagnostics.
  std::string describe() const;
  /// The columns `.chain`, `.iteration` and `.draw`, from 1, which R's `posterior` package looks
  /// for, and then one for each of names().
  std::string csv() const;

 private:
  Tensor theta_;
  NamedTensors values_;
};

}  // namespace gvi
