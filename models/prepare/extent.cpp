#include "prepare/extent.hpp"

#include <algorithm>
#include <cmath>

namespace gvi::detail {
namespace {

using Values = std::vector<double>;

constexpr std::size_t least_values = 8;

double at_share(const Values& sorted, double share) {
  return sorted[static_cast<std::size_t>(share * static_cast<double>(sorted.size() - 1))];
}

/// A few thousand of the values, evenly spaced and sorted.
Values sorted_subset(const Values& values) {
  Values subset;
  for (std::size_t i = 0; i < values.size(); i += 1 + values.size() / 10'007)
    subset.push_back(values[i]);
  std::ranges::sort(subset);
  return subset;
}

/// The interquartile range or, where most values are tied, the others' usual distance from them.
double unit_of(Values subset, double median) {
  const double range = at_share(subset, 0.75) - at_share(subset, 0.25);
  if (range > 0) return range;
  std::erase(subset, median);
  for (double& value : subset) value = std::abs(value - median);
  std::ranges::sort(subset);
  subset.erase(std::ranges::unique(subset).begin(), subset.end());
  return subset.empty() ? HUGE_VAL : at_share(subset, 0.5);
}

/// 99, -999, 9999 and so on, which stand for "unknown" in many files.
bool is_code(double value) {
  const double digits = std::log10(std::abs(value) + 1);
  return digits >= 2 && digits == std::round(digits);
}

/// The distance from the median beyond which a value is wild.
double fence_of(const Values& values, const Values& subset, double median, Role role) {
  const double unit = unit_of(subset, median);
  const auto distance = [median](double value) { return std::abs(value - median); };
  Values far;
  double near = unit;
  for (const double value : values) {
    if (distance(value) > 5 * unit) {
      far.push_back(value);
    } else {
      near = std::max(near, distance(value));
    }
  }
  std::ranges::sort(far, std::greater(), distance);
  const auto nth = [&](std::size_t k) { return k < far.size() ? distance(far[k]) : near; };

  // Wild values lie beyond a gap, or far beyond all but a few of the others.
  const std::size_t few = std::max<std::size_t>(2, values.size() / 20);
  double fence = 20 * nth(few);
  bool all_codes = true;
  for (std::size_t k = 0; k < std::min(far.size(), values.size() / 4); ++k) {
    all_codes = all_codes && is_code(far[k]);
    if (k >= few && !all_codes && role == Role::inputs) break;  // so many may be a real group
    if (nth(k) > 3 * nth(k + 1)) fence = std::min(fence, nth(k + 1));
  }
  return role == Role::targets ? std::min(fence, 50 * unit) : fence;
}

}  // namespace

Extent extent_of(const Tensor& columns, Role role) {
  const std::int64_t width = columns.size(1);
  const Tensor cells = torch::zeros({3, width}, torch::kFloat64);
  auto out = cells.accessor<double, 2>();
  const auto [least, most] = columns.aminmax(0);
  const auto in = columns.accessor<double, 2>();
  Values values;
  for (std::int64_t j = 0; j < width; ++j) {
    if (least[j].item<double>() == 0 && most[j].item<double>() == 1) {  // an indicator, most likely
      out[1][j] = 1;
      continue;
    }
    values.clear();
    for (std::int64_t row = 0; row < in.size(0); ++row) {
      if (!std::isnan(in[row][j])) values.push_back(in[row][j]);
    }
    if (values.empty()) continue;
    const Values subset = sorted_subset(values);
    const double median = at_share(subset, 0.5);
    const double fence =
        values.size() < least_values ? HUGE_VAL : fence_of(values, subset, median, role);
    out[0][j] = out[1][j] = out[2][j] = median;
    for (const double value : values) {
      if (std::abs(value - median) > fence) continue;
      out[0][j] = std::min(out[0][j], value);
      out[1][j] = std::max(out[1][j], value);
    }
  }
  return {.low = cells[0], .high = cells[1], .median = cells[2]};
}

std::vector<WildCells> wild_cells(const Tensor& columns, const Extent& extent) {
  std::vector<WildCells> found;
  const auto [least, most] = columns.aminmax(0);
  for (const Tensor& index :
       ((least >= extent.low) & (most <= extent.high)).logical_not().nonzero().unbind()) {
    const auto j = index.item<std::int64_t>();
    const Tensor values = columns.select(1, j).contiguous();
    const Tensor is_wild = (values < extent.low[j]) | (values > extent.high[j]);
    const auto count = is_wild.sum().item<std::int64_t>();
    if (count == 0) continue;
    const Tensor seen = values.isnan().logical_not();
    const Tensor ordinary = values.index({seen & ~is_wild});
    // LibTorch would print a warning for the sd of no values.
    const Tensor inflation = values.index({seen}).std(false) /
                             (ordinary.numel() > 0 ? ordinary.std(false) : ordinary.sum());
    found.push_back({.column = j,
                     .count = count,
                     .row = ((values - extent.median[j]).abs().nan_to_num() * is_wild)
                                .argmax()
                                .item<std::int64_t>(),
                     .inflation = inflation.nan_to_num(INFINITY).item<double>()});
  }
  return found;
}

}  // namespace gvi::detail
