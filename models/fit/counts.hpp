#pragma once

#include "model/state.hpp"

namespace gvi::detail {

/// Brings a fresh member near its counts, and lowers the learning rate to suit. A large count's
/// likelihood is so sharp that, from afar, the log loss takes wild steps and a robust one none.
void approach_counts(const Member& member, const Settings& settings, const Overview& whole,
                     const Data& rows, FitOptions& options);

}  // namespace gvi::detail
