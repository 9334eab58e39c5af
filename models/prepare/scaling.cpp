#include "prepare/scaling.hpp"

#include "base/error.hpp"

namespace gvi::detail {
namespace {

/// A constant column has no spread to divide by, and rounding can fake a tiny one.
bool usable_spread(double spread, double centre) { return spread > 1e-14 * std::abs(centre); }

}  // namespace

Extent quartile_extent(const Tensor& targets) {
  const Tensor bounds = torch::full({2, targets.size(1)}, HUGE_VAL, torch::kFloat64);
  bounds[0].neg_();
  for (std::int64_t j = 0; j < targets.size(1); ++j) {
    const Tensor values = targets.select(1, j).index({targets.select(1, j).isfinite()});
    const std::int64_t n = values.numel();
    if (n == 0) continue;
    const auto low = std::get<0>(values.kthvalue(1 + n / 4)).item<double>();
    const auto high = std::get<0>(values.kthvalue(n - n / 4)).item<double>();
    if (high == low) continue;
    bounds[0][j] = (low + high) / 2 - 50 * (high - low);
    bounds[1][j] = (low + high) / 2 + 50 * (high - low);
  }
  return {.low = bounds[0], .high = bounds[1], .median = {}};
}

Scaling learn_scaling(const Tensor& columns, const std::string& method,
                      const std::vector<std::string>& names, const Extent* extent) {
  Scaling scaling{.shift = columns.new_zeros({columns.size(1)}),
                  .scale = columns.new_ones({columns.size(1)})};
  if (method == "none") return scaling;
  for (std::int64_t j = 0; j < columns.size(1); ++j) {
    const Tensor cells = columns.select(1, j).contiguous();
    const Tensor values = cells.masked_select(cells.isnan().logical_not());
    if (values.numel() == 0) continue;
    const Tensor ordinary =
        extent == nullptr
            ? values
            : values.masked_select((values >= extent->low[j]) & (values <= extent->high[j]));
    const auto centre = (method == "robust" ? values.median() : ordinary.mean()).item<double>();
    // The MAD is 0 when most values are tied, and the sd then stands in.
    double spread = method == "robust"
                        ? 1.482602218505602 * (values - centre).abs().median().item<double>()
                        : 0;
    if (!usable_spread(spread, centre)) spread = ordinary.std(/*unbiased=*/false).item<double>();
    if (!std::isfinite(spread)) refuse("column \"", names[j], "\" has values too large to scale");
    scaling.shift[j] = centre;
    if (usable_spread(spread, centre)) scaling.scale[j] = spread;
  }
  return scaling;
}

Tensor scaled(const Tensor& columns, const Scaling& scaling, torch::ScalarType dtype,
              const Extent* extent) {
  const std::int64_t chunk = 1 + (1 << 18) / columns.size(1);  // no float64 copy of a large table
  const Tensor result = torch::empty(columns.sizes(), dtype);
  for (std::int64_t row = 0; row < columns.size(0); row += chunk) {
    const Tensor rows = columns.slice(0, row, row + chunk);
    result.slice(0, row, row + chunk)
        .copy_(((extent != nullptr ? extent->tamed(rows) : rows) - scaling.shift) / scaling.scale);
  }
  return result;
}

}  // namespace gvi::detail
