#include "prepare/overview.hpp"

#include "base/messages.hpp"
#include "base/round.hpp"
#include "catalogue/catalogue.hpp"
#include "model/state.hpp"
#include "prepare/scaling.hpp"
#include "table/cell/text.hpp"

namespace gvi::detail {
namespace {

/// Too few rows cannot say which of them is wild.
constexpr std::int64_t least_rows_to_judge = 20;

Tensor log_counts(const Tensor& y) { return (y + 0.5).log(); }

/// Counts are judged by their logs.
Extent target_extent(const Dataset& data, Outcome outcome) {
  if (outcome != Outcome::counts) return extent_of(data.y, Role::targets);
  const auto [low, high, median] = extent_of(log_counts(data.y), Role::targets);
  return {.low = low.exp().floor(), .high = high.exp().floor(), .median = median.exp().floor()};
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

Extent widened(const Extent& extent, double widths) {
  const Tensor margin = widths * (extent.high - extent.low);
  return {.low = extent.low - margin, .high = extent.high + margin, .median = extent.median};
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

}  // namespace

bool claims_robustness(const Settings& settings) {
  return losses().find(settings.loss).entry.traits.robust ||
         likelihoods().find(settings.likelihood).entry.traits.robust;
}

bool tames_inputs(const Dataset& data, const Settings& settings) {
  return !data.as_first_release && (settings.scaling == "trimmed" || settings.scaling == "robust");
}

Features features_of(const Dataset& data, const Overview& whole, const Settings& settings) {
  if (settings.features == Settings().features) return {};
  const bool tames =
      tames_inputs(data, settings) && !wild_cells(data.x, whole.input_extent).empty();
  Treatments treatments(settings);
  treatments.exact_edges = data.as_format_2;
  return Features::learn(data.encoding, tames ? whole.input_extent.tamed(data.x) : data.x, data.y,
                         whole.inputs, whole.input_extent, treatments);
}

Overview overview_of(const Dataset& data, const Settings& settings) {
  if (data.whole) return *data.whole;
  const Outcome outcome = outcome_of(settings);
  const std::int64_t wanted = model_traits(settings).subset_rows;
  Overview whole{.rows = data.rows(),
                 .input_extent = extent_of(data.x, Role::inputs),
                 .target_extent = target_extent(data, outcome),
                 .subset = data.x.slice(0, 0, std::nullopt, (data.rows() + wanted - 1) / wanted)};
  if (data.weights.defined()) whole.mean_weight = data.weights.mean().item<double>();
  const bool tames = tames_inputs(data, settings);
  if (tames) whole.subset = whole.input_extent.tamed(whole.subset);
  whole.inputs = learn_scaling(data.x, settings.scaling, data.encoding.input_names(),
                               tames ? &whole.input_extent : nullptr);
  const Extent kept = data.as_first_release ? first_release_extent(data.y) : whole.target_extent;
  const bool trims = tames || settings.scaling == "trimmed";
  whole.targets = learn_scaling(data.y, outcome == Outcome::numbers ? settings.scaling : "none",
                                data.encoding.target_names(), trims ? &kept : nullptr);
  if (settings.scaling == "robust" && !data.as_format_2) {
    coarsen_medians(whole.inputs);
    coarsen_medians(whole.targets);
  }
  if (settings.scaling != "none" && !data.as_format_2) hide_lone_values(data.x, whole.inputs);
  whole.features = features_of(data, whole, settings);
  whole.resolution = resolution_of(data.y);
  return whole;
}

void report_wild_cells(const Dataset& data, const Overview& whole, const Settings& settings,
                       const RunOptions& run) {
  const OnMessage tell = listener(run.on_message);
  Extent inputs = whole.input_extent;
  Extent targets = whole.target_extent;
  const bool by_earlier_rows = run.prior_from != nullptr && whole.rows < least_rows_to_judge;
  if (by_earlier_rows) {
    const ModelState& earlier = ModelState::of(*run.prior_from);
    inputs = widened(earlier.input_extent, 10);
    const auto& [shift, scale] = earlier.targets;
    if (outcome_of(settings) == Outcome::numbers && settings.scaling != "none")
      targets = widened({shift - scale, shift + scale, shift}, 15);
  }
  const auto place = [&](const WildCells& cells, const Tensor& columns, const std::string& name) {
    const auto line = data.lines[cells.row].item<std::int64_t>();
    return text(at_line(data.source.empty() ? std::string(columns_source) : data.source, line),
                ", column \"", name, "\": ", columns[cells.row][cells.column].item<double>(),
                " is far from the column's other values",
                cells.count > 1 ? text(", as are ", cells.count - 1, " more") : "");
  };
  constexpr const char* remedy =
      ". If that is a mistake, mend it, or use a robust loss such as gamma:1.25 with trimmed "
      "scaling";
  const bool tames = tames_inputs(data, settings) && !by_earlier_rows;
  for (const WildCells& cells : wild_cells(data.x, inputs)) {
    const std::string& name = data.encoding.input_names()[cells.column];
    if (tames) {
      tell(about(name, info("wild-input-imputed", place(cells, data.x, name),
                            "; such cells are taken as missing, unless the scaling is standard")));
    } else if (cells.inflation > 2 && !Treatments(settings).clip) {
      tell(about(name, warning("wild-input", place(cells, data.x, name), ", and swamps them",
                               remedy, "; if it is real, take the column's log")));
    }
  }
  if (data.has_classes() || likelihoods().find(settings.likelihood).entry.traits.fits_tails ||
      (claims_robustness(settings) &&
       (settings.scaling != "standard" || outcome_of(settings) == Outcome::counts)))
    return;
  for (const WildCells& cells : wild_cells(data.y, targets)) {
    const std::string& name = data.encoding.target_names()[cells.column];
    if (cells.inflation > 2)
      tell(about(name, warning("wild-target", place(cells, data.y, name), ", and will drag the fit",
                               remedy)));
  }
}

}  // namespace gvi::detail
