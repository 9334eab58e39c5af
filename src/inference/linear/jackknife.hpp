#pragma once

#include "gvi/train/deterministic.hpp"
#include "inference/linear/row_losses.hpp"

namespace gvi::detail {

/// A linear model at its optimum. The loss's noise must be the optimum's too.
struct LinearOptimum {
  OutputMoments at;
  Tensor factor;  // of the posterior's covariance
  Tensor prior_precision;
  bool is_update = false;  // whether the prior is an earlier posterior
};

struct Jackknifed {
  Tensor factor;              // in place of the optimum's
  double degrees_of_freedom;  // a whole number
};

/// How far the mean would move if each row, or each group, were left out and one Newton step
/// taken. For least squares that is HC3 (MacKinnon and White 1985). Where the data say nothing, the
/// prior's spread is kept, and where one row or group says it all, the posterior's.
///
/// It is empty if nothing can be left out. Either way, it says what it did in `messages`.
std::optional<Jackknifed> jackknife(const Design& design, const RowLosses& losses,
                                    const LinearOptimum& optimum,
                                    const DeterministicOptions& options,
                                    std::vector<Message>& messages);

}  // namespace gvi::detail
