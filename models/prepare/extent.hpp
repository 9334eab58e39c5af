#pragma once

#include <vector>

#include "gvi/piece.hpp"

/// Tells a column's ordinary values from a few wild ones, such as a typing slip or a code of -999.
namespace gvi::detail {

/// For each column, in float64. A value outside [low, high] is wild.
struct Extent {
  Tensor low;
  Tensor high;
  Tensor median;

  Tensor is_wild(const Tensor& columns) const { return (columns < low) | (columns > high); }
  /// `columns`, with the median in place of each wild value.
  Tensor tamed(const Tensor& columns) const {
    return torch::where(is_wild(columns), median, columns);
  }
};

enum class Role : std::uint8_t { inputs, targets };

/// NaN cells are left out. docs/hard-data.md gives the rule.
Extent extent_of(const Tensor& columns, Role role);

/// The wild cells of one column.
struct WildCells {
  std::int64_t column;
  std::int64_t count;
  std::int64_t row;  // of the wildest
  double inflation;  // the column's sd with them, over its sd without
};

/// Beyond this inflation, even a mixture cannot tell the ordinary values apart.
constexpr double swamping_inflation = 20;

std::vector<WildCells> wild_cells(const Tensor& columns, const Extent& extent);

}  // namespace gvi::detail
