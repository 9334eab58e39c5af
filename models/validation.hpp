#pragma once

#include <vector>

#include "state.hpp"

/// Cross-validation inside the training rows, for calibration and tuning.
namespace gvi::detail {

struct Fold {
  Dataset train;
  Dataset held_out;
};

struct Validated {
  ModelState model;
  Dataset held_out;
};

/// Fifths of the rows, shuffled by the seed. Large tables and slow models use fewer than all five.
std::vector<Fold> make_folds(const Dataset& data, const Settings& settings);

/// Fits each fold, quietly and with no checkpoint.
std::vector<Validated> validate(const std::vector<Fold>& folds, const Settings& settings,
                                const RunOptions& run);

/// The value of ModelState::calibration that suits the held-out rows.
Tensor calibrate(const std::vector<Validated>& folds);

/// `run`, with its progress mapped into [from, to].
RunOptions within_share(RunOptions run, double from, double to);

}  // namespace gvi::detail
