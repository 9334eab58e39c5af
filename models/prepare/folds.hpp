#pragma once

#include <vector>

#include "prepare/dataset.hpp"

/// Splits the training rows for validation. The same rows and seed give the same folds.
namespace gvi::detail {

/// The numbers of the rows that a validation fit trains on, and of those that score it.
struct Fold {
  Tensor train;
  Tensor held_out;
};

/// Fifths of the rows, shuffled by the seed; or, if the rows have times, the latest tenths, each
/// trained on the rows before it. Neither a group nor a row's copies are ever on both sides. Large
/// tables and slow models use fewer than five folds.
std::vector<Fold> make_folds(const Dataset& data, const Settings& settings);

/// The share of the rows left if copies count once. Rows that are equal by chance are not copies.
double distinct_share(Dataset data);

/// One such fold, that holds out the settings' validation share.
Fold validation_fold(const Dataset& data, const Settings& settings);

/// The fold's held-out rows, resampled by their weights so that plain means over them are right.
Dataset held_out_rows(const Dataset& data, const Fold& fold);

}  // namespace gvi::detail
