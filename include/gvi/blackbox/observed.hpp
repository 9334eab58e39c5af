// Any of gvi's losses, on a distribution whose parameters come from your own model.
#pragma once

#include <functional>

#include "gvi/loss/loss.hpp"

namespace gvi {

/// The distributions of independent observations. Each tensor is `[rows]` unless stated.
struct Observed {
  enum class Shape : std::uint8_t {
    normal,
    laplace,
    student_t,  ///< With `dof` degrees of freedom, a whole number from 3 to 100.
    poisson,    ///< Its `centre` is the rate.
    classes,    ///< Its `centre` holds logits, `[rows, classes]`.
    /// The last two are any other, with only a density, so they take the losses that need no more.
    /// Their `centre` and `scale` say roughly where the mass is, for quadrature.
    continuous,
    counts,
  };

  Shape shape;
  Tensor centre;
  Tensor scale = {};
  double dof = 0;
  std::function<Tensor(const Tensor& y)> log_density = {};  // of `[any, rows]`
  Tensor lower = {};                                        // bounds, if there are any
  Tensor upper = {};
};

/// Scores one set of observations. Numbers are measured in their own robust spread, so that the
/// posterior does not depend on their units. One thread at a time may call it.
class ObservedLoss {
 public:
  explicit ObservedLoss(std::function<Loss(const Likelihood&)> make) : make_(std::move(make)) {}

  /// Each row's loss. `y` must be the same at every call.
  Tensor operator()(const Observed& given, const Tensor& y);

 private:
  std::function<Loss(const Likelihood&)> make_;
  Likelihood likelihood_;
  Loss loss_;
  double unit_ = 1;
};

}  // namespace gvi
