#include "scaling.hpp"

#include "base/error.hpp"

namespace gvi::detail {
namespace {

/// A constant column has no spread to divide by, and rounding can fake a tiny one.
bool usable_spread(double spread, double centre) { return spread > 1e-14 * std::abs(centre); }

/// Codes such as -999 would swamp the sd, and leave the real noise under its floor.
Tensor without_wild_values(const Tensor& values) {
  const std::int64_t n = values.numel();
  const auto at = [&](std::int64_t rank) {
    return std::get<0>(values.kthvalue(rank)).item<double>();
  };
  const double low = at(1 + n / 4);
  const double high = at(n - n / 4);
  return high > low ? values.masked_select((values - (low + high) / 2).abs() <= 50 * (high - low))
                    : values;
}

}  // namespace

Scaling learn_scaling(const Tensor& columns, const std::string& method,
                      const std::vector<std::string>& names) {
  Scaling scaling{.shift = columns.new_zeros({columns.size(1)}),
                  .scale = columns.new_ones({columns.size(1)})};
  if (method == "none") return scaling;
  for (std::int64_t j = 0; j < columns.size(1); ++j) {
    const Tensor cells = columns.select(1, j).contiguous();
    Tensor values = cells.masked_select(cells.isnan().logical_not());
    if (values.numel() == 0) continue;
    if (method == "trimmed") values = without_wild_values(values);
    const auto centre = (method == "robust" ? values.median() : values.mean()).item<double>();
    // The MAD is 0 when most values are tied, and the sd then stands in.
    double spread = method == "robust"
                        ? 1.482602218505602 * (values - centre).abs().median().item<double>()
                        : 0;
    if (!usable_spread(spread, centre)) spread = values.std(/*unbiased=*/false).item<double>();
    if (!std::isfinite(spread)) refuse("column \"", names[j], "\" has values too large to scale");
    scaling.shift[j] = centre;
    if (usable_spread(spread, centre)) scaling.scale[j] = spread;
  }
  return scaling;
}

Tensor scaled(const Tensor& columns, const Scaling& scaling, torch::ScalarType dtype) {
  constexpr std::int64_t chunk = 8192;  // no float64 copy of a large table
  const Tensor result = torch::empty(columns.sizes(), dtype);
  for (std::int64_t row = 0; row < columns.size(0); row += chunk) {
    result.slice(0, row, row + chunk)
        .copy_((columns.slice(0, row, row + chunk) - scaling.shift) / scaling.scale);
  }
  return result;
}

}  // namespace gvi::detail
