#include "prepare/prepare.hpp"

#include "base/round.hpp"
#include "catalogue/catalogue.hpp"
#include "prepare/scaling.hpp"
#include "table/encode/schema.hpp"

namespace gvi::detail {
namespace {

Tensor log_counts(const Tensor& y) { return (y + 0.5).log(); }

/// Counts are judged by their logs.
Extent target_extent(const Dataset& data, Outcome outcome) {
  if (outcome != Outcome::counts) return extent_of(data.y, Role::targets);
  const auto [low, high, median] = extent_of(log_counts(data.y), Role::targets);
  return {.low = low.exp().floor(), .high = high.exp().floor(), .median = median.exp().floor()};
}

/// No category's number is wild.
Extent input_extent(const Dataset& data) {
  Extent extent = extent_of(data.x, Role::inputs);
  std::int64_t j = 0;
  for (const ColumnCode& code : schema_of(data.encoding).inputs) {
    if (code.is_numbered) {
      extent.low[j] = -1;
      extent.high[j] = static_cast<double>(code.categories.size());
    }
    j += static_cast<std::int64_t>(code.width());
  }
  return extent;
}

void coarsen_medians(const Scaling& scaling) {
  auto shift = scaling.shift.accessor<double, 1>();
  const auto scale = scaling.scale.accessor<double, 1>();
  for (std::int64_t j = 0; j < shift.size(0); ++j) shift[j] = coarsened(shift[j], scale[j] / 10);
}

/// Where all rows but one or two share a value, the mean and the sd would give the others away.
/// Indicators have nothing to give.
void hide_lone_values(const Tensor& columns, const Scaling& scaling) {
  if (columns.size(0) < least_rows_to_judge) return;
  const Tensor usual = std::get<0>(columns.slice(0, 0, 5).nanmedian(0));
  const Tensor early = (columns.slice(0, 0, least_rows_to_judge) - usual).abs().gt(0).sum(0);
  for (std::int64_t j = 0; j < columns.size(1); ++j) {
    if (early[j].item<std::int64_t>() > 2) continue;
    const Tensor gaps = (columns.select(1, j) - usual[j]).abs();
    const Tensor others = gaps.masked_select(gaps > 0);
    if (others.numel() > 2 || (others == 1).all().item<bool>()) continue;
    scaling.shift[j] = usual[j];
    scaling.scale[j] = scaling.scale[j].log2().round().exp2();
  }
}

/// For each target, the median gap from a value to the nearest other, if most rows are tied.
Tensor resolution_of(const Tensor& y) {
  const Tensor result = y.new_zeros({y.size(1)});
  for (std::int64_t j = 0; j < y.size(1); ++j) {
    const Tensor some = y.select(1, j).slice(0, 0, std::nullopt, 1 + y.size(0) / 200'000);
    const auto [values, row_value, counts] =
        torch::unique_consecutive(std::get<0>(some.index({some.isfinite()}).sort()),
                                  /*return_inverse=*/true, /*return_counts=*/true);
    if (values.size(0) < 2 || counts.index_select(0, row_value).median().item<std::int64_t>() < 2)
      continue;
    const Tensor gaps = torch::constant_pad_nd(values.diff(), {1, 1}, HUGE_VAL);
    result[j] = gaps.slice(0, 1).minimum(gaps.slice(0, 0, -1)).median();
  }
  return result;
}

bool trims_inputs(const Dataset& data, const Settings& settings) {
  return data.rules > 1 && (settings.scaling == "trimmed" || settings.scaling == "robust");
}

}  // namespace

bool claims_robustness(const Settings& settings) {
  return losses().find(settings.loss).entry.traits.robust ||
         likelihoods().find(settings.likelihood).entry.traits.robust;
}

bool PreparedTable::tames_inputs(const Settings& settings) const {
  return trims_inputs(data, settings) && !is_deterministic(settings) && !data.is_mixed();
}

Tensor PreparedTable::tame_inputs(const Settings& settings) const {
  const bool tames = tames_inputs(settings) && !wild_cells(data.x, whole.input_extent).empty();
  return tames ? whole.input_extent.tamed(data.x) : data.x;
}

Features PreparedTable::features_for(const Settings& settings) const {
  Treatments treatments(settings);
  treatments.as_format_2 = data.rules < 3;
  return Features::learn(data.encoding, has_features(settings) ? tame_inputs(settings) : data.x,
                         data.y, whole.inputs, whole.input_extent, treatments);
}

PreparedTable prepare(Dataset rows, const Settings& settings) {
  PreparedTable table{.data = std::move(rows), .whole = {}};
  const Dataset& data = table.data;
  const Outcome outcome = outcome_of(settings);
  const std::int64_t wanted = model_traits(settings).subset_rows;
  Overview& whole = table.whole = {
      .rows = data.rows(),
      .input_extent = input_extent(data),
      .target_extent = target_extent(data, outcome),
      .subset = data.x.slice(0, 0, std::nullopt, (data.rows() + wanted - 1) / wanted),
      .resolution = resolution_of(data.y)};
  if (data.weights.defined() && settings.weight_kind == "sampling") {
    whole.weight_unit = data.weights.mean().item<double>();
    table.data.weights = data.weights / whole.weight_unit;
  }
  if (data.weights.defined()) whole.mean_weight = data.weights.mean().item<double>();
  const bool tames = trims_inputs(data, settings);
  if (tames) whole.subset = whole.input_extent.tamed(whole.subset);
  whole.inputs = learn_scaling(data.x, settings.scaling, data.encoding.input_names(),
                               tames ? &whole.input_extent : nullptr);
  const Extent kept = data.rules == 1 ? quartile_extent(data.y) : whole.target_extent;
  const bool trims = tames || settings.scaling == "trimmed";
  whole.targets = learn_scaling(data.y, outcome == Outcome::numbers ? settings.scaling : "none",
                                data.encoding.target_names(), trims ? &kept : nullptr);
  if (settings.scaling == "robust" && data.rules >= 3) {
    coarsen_medians(whole.inputs);
    coarsen_medians(whole.targets);
  }
  if (settings.scaling != "none" && data.rules >= 3) hide_lone_values(data.x, whole.inputs);
  whole.features = table.features_for(settings);
  return table;
}

}  // namespace gvi::detail
