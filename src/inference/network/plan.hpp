#pragma once

#include "inference/optimiser/natural.hpp"

namespace gvi::detail {

/// A plan with all but its decisions. Whatever `options` leaves at 0 suits the network and the
/// rows.
Plan plan_sizes(const Network& network, Estimator estimator, const Loss& loss, std::int64_t rows,
                const FitOptions& options, Stepping stepping = Stepping::ordinary);

}  // namespace gvi::detail
