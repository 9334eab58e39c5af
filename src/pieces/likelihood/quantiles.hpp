#pragma once

#include <functional>

#include "gvi/piece.hpp"

namespace gvi::detail {

/// A mixture's functions of `[rows, targets]`. Each cell's search is independent of the others.
struct Distribution {
  std::function<Tensor(const Tensor&)> cdf;
  std::function<Tensor(const Tensor&)> density;
};

/// The least whole number at which the cdf reaches `level`.
Tensor whole_quantile(const Distribution& p, double level, const Tensor& mean,
                      const Tensor& variance);

struct Bracket {
  Tensor low;
  Tensor high;
  Tensor start;  // ignored where it is not between them
  Tensor scale;  // the density is about constant over much less than this
};

/// Newton's method, falling back on bisection.
Tensor continuous_quantile(const Distribution& p, double level, Bracket bracket);

}  // namespace gvi::detail
