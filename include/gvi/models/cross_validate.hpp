#pragma once

#include "gvi/models/model.hpp"
#include "gvi/train/metrics.hpp"

namespace gvi {

struct CrossValidationOptions {
  std::int64_t folds = 5;
  double level = 0.95;      // of the intervals
  RowColumns columns = {};  // each that is empty is the model's own
};

/// Scores over all the held-out rows. Only the kind that suits the target has any rows.
struct HeldOutScores {
  RegressionMetrics numbers;
  ClassificationMetrics classes;
};

struct CrossValidation {
  HeldOutScores model;
  HeldOutScores linear;  // of ridge regression or its logistic twin, on the same folds
  std::int64_t folds;    // fewer than were asked for, if there are too few groups or times
};

/// Fits the model's settings afresh without each fold of the table, and scores that fold. A group
/// is never on both sides. With times, the folds divide the later half, and each is predicted from
/// the rows before it.
CrossValidation cross_validate(const Model& model, const Table& table,
                               const CrossValidationOptions& options = {},
                               const RunOptions& run = {});

}  // namespace gvi
