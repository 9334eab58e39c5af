#pragma once

#include "gvi/train/importance.hpp"

namespace gvi::detail {

/// As leave_one_out, in bounded memory. `part` gives the log densities and the weighted losses of
/// the rows from `first` up to `end`.
LeaveOneOut leave_one_out_by_parts(
    std::int64_t rows, std::int64_t draws, double efficiency,
    const std::function<std::pair<Tensor, Tensor>(std::int64_t first, std::int64_t end)>& part);

}  // namespace gvi::detail
