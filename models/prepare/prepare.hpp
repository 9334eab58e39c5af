#pragma once

#include "prepare/dataset.hpp"

/// A table is read, encoded, scaled and given its features, in that order. Fitting, tuning,
/// calibration and the checks only read the result. Here, `settings` must be resolved.
namespace gvi::detail {

/// What a fit needs to know about all the training rows together.
struct Overview {
  std::int64_t rows = 0;
  Scaling inputs = {};
  Scaling targets = {};
  Extent input_extent;
  Extent target_extent;
  Tensor subset;  // unscaled inputs, from which a GP takes its inducing points
  double mean_weight = 1;
  Features features = {};
  Tensor resolution = {};  // [targets]: the usual gap between a target's tied values, or else 0
  double weight_unit = 1;  // what the given weights were divided by
};

struct PreparedTable {
  Dataset data;
  Overview whole;
  bool is_shard = false;  // whether `data` is only this rank's part of the rows

  /// Whether a wild input is taken for a missing one. A linear model's robust start can
  /// judge the whole row instead, and so does not mistake a skewed input for a slip.
  bool tames_inputs(const Settings& settings) const;
  /// The unscaled inputs, with the wild ones tamed if they are to be.
  Tensor tame_inputs(const Settings& settings) const;
  /// Those that these settings call for, which need not be the ones that it was prepared with.
  Features features_for(const Settings& settings) const;
};

PreparedTable prepare(Dataset rows, const Settings& settings);

/// Whether the loss or the likelihood bounds the pull of a wild target.
bool claims_robustness(const Settings& settings);

/// Too few rows cannot say which of them is wild.
constexpr std::int64_t least_rows_to_judge = 20;

}  // namespace gvi::detail
