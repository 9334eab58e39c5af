#pragma once

#include "cli/fit_options.hpp"

namespace gvi::cli {

/// Gives the cores to independent fits if there are `many_fits`, and otherwise to LibTorch if one
/// step is large enough to gain from them.
void choose_threads(FitArguments& arguments, bool many_fits);

}  // namespace gvi::cli
