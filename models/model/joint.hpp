#pragma once

#include "inference/joint/source.hpp"
#include "model/state.hpp"

namespace gvi::detail {

/// A member's share of the functions, in scaled units.
FunctionSource functions_of(const Member& member, const JointOptions& options,
                            double logit_factor = 1);

}  // namespace gvi::detail
