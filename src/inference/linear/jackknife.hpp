#pragma once

#include "gvi/train/deterministic.hpp"
#include "inference/linear/penalty.hpp"

namespace gvi::detail {

struct Jackknifed {
  Tensor factor;              // in place of the estimate's
  double degrees_of_freedom;  // a whole number
  std::int64_t groups;        // 0 if rows were left out one by one
};

/// How far the mean would move if each row, or each group, were left out and one Newton step
/// taken. For least squares that is HC3 (MacKinnon and White 1985). Where the data say nothing, the
/// prior's spread is kept, and where one row or group says it all, the posterior's.
///
/// It is empty if nothing can be left out. The loss's noise must be that of `estimate`.
std::optional<Jackknifed> jackknife(const LinearModel& model, const Design& design,
                                    const RowLosses& losses, const Penalty& penalty,
                                    const Estimate& estimate, const DeterministicOptions& options);

}  // namespace gvi::detail
