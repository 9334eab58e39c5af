#pragma once

#include <vector>

#include "prepare/dataset.hpp"

/// Splits the training rows for validation. The same rows and seed give the same folds.
namespace gvi::detail {

/// The numbers of the rows that a validation fit trains on, and of those that score it.
struct Fold {
  Tensor train;
  Tensor held_out;
  /// Where weights count separate observations, each row is on both sides, with so many held out.
  Tensor held_copies = {};
};

/// Fifths of the rows, shuffled by the seed; or, if the rows have times, the latest tenths, each
/// trained on the rows before it. Neither a group nor a row's copies are ever on both sides. Large
/// tables and slow models use fewer than five folds.
std::vector<Fold> make_folds(const Dataset& data, const Settings& settings);

/// This many such folds, which hold out every row, or with times the later half.
std::vector<Fold> every_fold(const Dataset& data, const Settings& settings, std::int64_t count);

/// The share of the rows left if copies count once. Rows that are equal by chance are not copies.
double distinct_share(Dataset data);

/// One such fold, that holds out the settings' validation share.
Fold validation_fold(const Dataset& data, const Settings& settings);

Dataset training_rows(const Dataset& data, const Fold& fold);
/// The fold's held-out rows, resampled by their weights so that plain means over them are right.
Dataset held_out_rows(const Dataset& data, const Fold& fold);

}  // namespace gvi::detail
