#pragma once

#include "gvi/train/fit.hpp"
#include "inference/predict/positions.hpp"

/// A user's rows, as a step takes them.
namespace gvi::detail {

/// Checked, and in the network's dtype and on its device.
struct Rows {
  Data data;
  Tensor weights = {};
  Positions positions = {};

  /// The targets of a batch of these rows, with each position as a row.
  static Tensor targets(const Tensor& y, const Positions& positions) {
    return positions.count == 1 ? y : y.reshape({y.size(0) * positions.count, -1});
  }
};

/// Refuses what cannot be trained on. `what` names the rows in messages, as in "gvi::fit".
Rows checked_rows(const Network& network, const ObjectiveImpl& objective, const Data& data,
                  const Tensor& weights, std::int64_t output_dim, std::string_view what);

/// As many row numbers as are wanted, up to 20,000, in which each row appears in proportion to its
/// weight.
Tensor rows_by_weight(const Tensor& weights, std::int64_t wanted);
/// Those rows, or all if `weights` is undefined.
Data by_weight(const Data& data, const Tensor& weights);

}  // namespace gvi::detail
