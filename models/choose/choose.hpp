#pragma once

#include "prepare/dataset.hpp"

namespace gvi::detail {

/// Makes the choices that depend on the rows and the run, and reports them. Whatever is given
/// stands. resolve() fills in the rest, and is all that a stored model's settings go through.
Settings choose(Settings settings, const Dataset& data, const RunOptions& run);

}  // namespace gvi::detail
