#pragma once

#include <vector>

#include "fit/fit.hpp"
#include "prepare/folds.hpp"

/// Cross-validation inside the training rows, for calibration and tuning.
namespace gvi::detail {

struct Validated {
  ModelState model;
  Dataset held_out;  // with its wild inputs tamed, so that they decide nothing
  Tensor is_wild;    // for each held-out target
};

void require_memory_to_validate(const Dataset& data, const RunOptions& run);

/// Fits each fold, quietly and with no checkpoint.
std::vector<Validated> validate(const PreparedTable& table, const std::vector<Fold>& folds,
                                const Settings& settings, const RunOptions& run);

/// The held-out rows' Brier score, summed over the folds, with the logits multiplied by `factor`.
double held_out_brier(const std::vector<Validated>& folds, double factor,
                      const PredictOptions& options = {});

/// The value of ModelState::calibration that suits the held-out rows.
Tensor calibrate(const std::vector<Validated>& folds);

/// `run`, with its progress mapped into [from, to].
RunOptions within_share(RunOptions run, double from, double to);

}  // namespace gvi::detail
