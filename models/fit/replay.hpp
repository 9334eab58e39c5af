#pragma once

#include "model/state.hpp"

/// Updates a sampled model. Its draws have no density, so rows that it makes up stand in for the
/// ones that it has seen. docs/maths.md has the method.
namespace gvi::detail {

/// `[regions, 1 + 2 * inputs]`: each region's share of the rows, and its inputs' rounded means and
/// sds. A region has ten rows or more.
Tensor regions_of(const PreparedTable& table);

/// `data`, and then rows of line 0, whose weights add up to what the earlier model knows.
Dataset with_earlier_rows(const Dataset& data, const ModelState& earlier, const Settings& settings);

}  // namespace gvi::detail
