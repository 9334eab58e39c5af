// How each treatment reads the training rows.

#include <algorithm>

#include "base/round.hpp"
#include "prepare/features.hpp"
#include "table/encode/schema.hpp"

namespace gvi::detail {
namespace {

using GroupKind = FeatureGroup::Kind;

constexpr std::int64_t most_plain_levels = 16;
constexpr std::int64_t most_kept_levels = 32;
constexpr double least_level_rows = 10;

std::vector<double> numbers_in(const Tensor& tensor) {
  const Tensor values = tensor.contiguous();
  return {values.data_ptr<double>(), values.data_ptr<double>() + values.numel()};
}

/// Quantiles, with no value counting for more than a bin's share of the rows. A column of mostly
/// zeros thus keeps bins for the rest.
std::vector<double> bin_edges(const Tensor& column, std::int64_t bins) {
  const auto [values, inverse, counts] =
      torch::unique_consecutive(std::get<0>(column.sort()), false, /*return_counts=*/true);
  const double most = static_cast<double>(column.size(0)) / static_cast<double>(bins);
  const Tensor reach = counts.to(torch::kFloat64).clamp_max(most).cumsum(0);
  const auto total = reach[-1].item<double>();
  bins = std::clamp<std::int64_t>(static_cast<std::int64_t>(total / 10), 1, bins);
  const Tensor marks = torch::linspace(0, total, bins + 1, torch::kFloat64);
  std::vector<double> edges = numbers_in(
      values.index_select(0, torch::searchsorted(reach, marks).clamp_max(values.size(0) - 1)));
  edges.erase(std::ranges::unique(edges).begin(), edges.end());
  return edges;
}

/// Each edge moves by at most a twentieth of its narrower bin, so they stay in order.
std::vector<double> coarse_edges(const std::vector<double>& edges) {
  std::vector<double> coarse;
  for (std::size_t k = 0; k < edges.size(); ++k) {
    const double below = k > 0 ? edges[k] - edges[k - 1] : HUGE_VAL;
    const double above = k + 1 < edges.size() ? edges[k + 1] - edges[k] : HUGE_VAL;
    coarse.push_back(coarsened(edges[k], std::min(below, above)));
  }
  return std::ranges::adjacent_find(coarse, std::greater_equal()) == coarse.end() ? coarse : edges;
}

/// The harmonics of a day, a week and a year that these times, in seconds, can show.
std::vector<double> periods_in(const Tensor& seconds, bool has_days) {
  constexpr double day = 86'400;
  constexpr double year = 365.2425 * day;
  const auto span = (seconds.max() - seconds.min()).item<double>();
  const auto varies_within = [&](double period) {
    return seconds.remainder(period).std(false).item<double>() > 1e-3 * period;
  };
  std::vector<double> periods;
  if ((!has_days || span > 2 * day) && varies_within(day)) periods = {day, day / 2};
  if (has_days && span > 14 * day && varies_within(7 * day))
    periods.insert(periods.end(), {7 * day, 7 * day / 2, 7 * day / 3});
  if (has_days && span > year) periods.insert(periods.end(), {year, year / 2});
  return periods;
}

/// Up to eight standardised summaries of each row's target, with 0 where it is missing.
Tensor target_summaries(const Tensor& y, std::int64_t classes) {
  Tensor values = y;
  if (classes > 0) {
    const Tensor commonest =
        y.flatten().to(torch::kLong).bincount().argsort(true, 0, /*descending=*/true);
    values =
        (y == commonest.slice(0, 0, std::min<std::int64_t>(classes - 1, 8))).to(torch::kFloat64);
  }
  values = values.slice(1, 0, 8);
  const Tensor gaps = (values - values.nanmean(0)).nan_to_num();
  const Tensor z = (gaps / gaps.std(0, false).clamp_min(1e-300)).clamp(-4, 4);
  return z - z.mean(0);
}

/// A column of categories, one-hot or numbered. A numbered one's first level stands for none.
struct Levels {
  /// Each level's sum of its rows' `values`.
  Tensor sums(const Tensor& values) const {
    if (categories == 0) return cells.t().mm(values);
    return values.new_zeros({categories + 1, values.size(1)})
        .index_add_(0, cells.squeeze(1).to(torch::kLong) + 1, values);
  }
  Tensor counts() const { return sums(cells.new_ones({cells.size(0), 1})); }

  Tensor cells;
  std::int64_t categories;  // if they are numbered
};

/// For each summary, the rows that a level needs before its own mean counts for half: the variance
/// within levels, over that between them.
Tensor rows_to_trust(const Levels& levels, const Tensor& summaries) {
  const Tensor counts = levels.counts();
  const auto rows = static_cast<double>(summaries.size(0));
  const auto seen = (counts > 0).sum().item<double>();
  const Tensor explained = (levels.sums(summaries).square() / counts.clamp_min(1)).sum(0);
  const Tensor within = (summaries.square().sum(0) - explained) / std::max(rows - seen, 1.0);
  const Tensor between = ((explained - seen * within) / rows).clamp_min(1e-12);
  return (within / between).clamp(0.1, 50);
}

/// For each level, its rows' mean summaries, shrunk toward 0, and then the log of their number.
std::vector<double> level_means(const Levels& levels, const Tensor& summaries,
                                const Tensor& counted, const Tensor& trusted) {
  const Tensor means = levels.sums(summaries * counted) / (levels.sums(counted) + trusted);
  const Tensor counts = levels.counts();
  const Tensor sizes = 0.25 * counts.log1p();
  if (levels.categories > 0) sizes[0] = (sizes * counts).sum() / counts.sum();
  return numbers_in(torch::cat({means, sizes}, 1));
}

class FeatureLearner {
 public:
  FeatureLearner(const Tensor& x, const Treatments& treatments) : x_(x), treatments_(treatments) {}

  /// Inputs of 0 and 1. Under `clip` they are centred but not scaled, so a rare one stays small.
  void add_flags(const FeatureGroup& plain, const std::vector<std::int64_t>& inputs) {
    FeatureGroup group{.column = plain.column, .inputs = inputs};
    if (treatments_.clip) return add(group);
    for (const std::int64_t j : inputs) {
      group.shift.push_back(plain.shift[j - plain.inputs[0]]);
      group.scale.push_back(plain.scale[j - plain.inputs[0]]);
    }
    add(group);
  }

  void add_number(const FeatureGroup& plain, ColumnCode::Kind kind, const Extent& extent) {
    const std::int64_t j = plain.inputs[0];
    const Tensor column = x_.select(1, j).contiguous();
    FeatureGroup value{.column = plain.column,
                       .inputs = {j},
                       .shift = {plain.shift[0]},
                       .scale = {plain.scale[0]}};
    if (treatments_.clip) {
      const Tensor ordinary =
          column.index({(column >= extent.low[j]) & (column <= extent.high[j])});
      value.kind = GroupKind::clipped;
      if (const auto sd = ordinary.std(false).item<double>();
          sd > 1e-14 * std::abs(plain.shift[0])) {
        value.shift = {ordinary.mean().item<double>()};
        value.scale = {sd};
      }
    }
    add(value);
    const bool has_days = kind == ColumnCode::Kind::date;
    if (treatments_.linear && treatments_.clip) {
      const auto low = extent.low[j].item<double>();
      const auto high = extent.high[j].item<double>();
      const double reach = (has_days ? 100 : 1) * (high - low);
      value.kind = GroupKind::bounded;
      value.numbers = {coarsened(low - reach, reach, Round::down),
                       coarsened(high + reach, reach, Round::up)};
      add(value);
    }
    if (treatments_.bins > 0) {
      const auto edges = bin_edges(column, treatments_.bins * (has_days ? 2 : 1));
      if (edges.size() > 2)
        add({.kind = GroupKind::bins,
             .column = plain.column,
             .inputs = {j},
             .numbers = treatments_.as_format_2 ? edges : coarse_edges(edges)});
    }
    if (!treatments_.dates || (!has_days && kind != ColumnCode::Kind::time)) return;
    if (const auto periods = periods_in(column, has_days); !periods.empty())
      add({.kind = GroupKind::cycles, .column = plain.column, .inputs = {j}, .numbers = periods});
  }

  /// `categories` is 0 unless they are numbered.
  void add_many_levels(const FeatureGroup& plain, const std::vector<std::int64_t>& inputs,
                       std::int64_t categories, const Tensor& summaries) {
    const Levels levels{x_.narrow(1, inputs[0], std::ssize(inputs)), categories};
    const std::vector<double> counts = numbers_in(levels.counts().slice(0, categories > 0 ? 1 : 0));
    std::vector<std::int64_t> kept;
    for (std::int64_t k = 0; k < std::ssize(counts); ++k) {
      if (counts[k] >= least_level_rows) kept.push_back(k);
    }
    std::ranges::stable_sort(kept, std::greater(), [&](std::int64_t k) { return counts[k]; });
    kept.resize(std::min(std::ssize(kept), most_kept_levels));
    if (categories > 0 && !kept.empty()) {
      add({.kind = GroupKind::levels,
           .column = plain.column,
           .inputs = inputs,
           .numbers = {kept.begin(), kept.end()}});
    } else if (!kept.empty()) {
      for (std::int64_t& k : kept) k += inputs[0];
      add_flags(plain, kept);
    }
    if (kept.size() == counts.size()) return;

    const Tensor folds = feature_folds(0, x_.size(0)).unsqueeze(1);
    const Tensor trusted = treatments_.as_format_2 ? summaries.new_full({1}, least_level_rows)
                                                   : rows_to_trust(levels, summaries);
    const auto without = [&](std::int64_t fold) {
      return level_means(levels, summaries, (folds != fold).to(torch::kFloat64), trusted);
    };
    FeatureGroup group{.kind = categories > 0 ? GroupKind::lookup : GroupKind::means,
                       .column = plain.column,
                       .inputs = inputs,
                       .numbers = without(-1),
                       .categories = categories};
    for (std::int64_t k = 0; k < feature_fold_count; ++k) group.out_of_fold.push_back(without(k));
    add(group);
  }

  /// The principal components of these inputs that vary least, each scaled to an sd of 1. Where
  /// inputs are nearly collinear, a network could hardly find them for itself.
  void add_minor_components(std::int64_t column, const std::vector<std::int64_t>& inputs) {
    const Tensor some = x_.slice(0, 0, std::nullopt, 1 + x_.size(0) / 20'000)
                            .index_select(1, torch::tensor(inputs));
    const Tensor sd = some.std(0, false).clamp_min(1e-300);
    const Tensor z = (some - some.mean(0)) / sd;
    const auto [variances, directions] = torch::linalg_eigh(z.t().mm(z) / z.size(0));
    const Tensor kept =
        ((variances > 1e-12) & (variances < 0.1)).nonzero().squeeze(1).slice(0, 0, 32);
    if (kept.numel() == 0) return;
    const Tensor matrix = (directions / variances.sqrt()).index_select(1, kept) / sd.unsqueeze(1);
    add({.kind = GroupKind::means,
         .column = column,
         .inputs = inputs,
         .numbers = numbers_in(matrix)});
  }

  Features features;

 private:
  /// A group with no shift is centred.
  void add(FeatureGroup group) {
    const Tensor values =
        group.raw(x_.slice(0, 0, std::nullopt, 1 + x_.size(0) / 20'000), group.numbers);
    if (group.shift.empty()) {
      group.shift = numbers_in(values.mean(0));
      group.scale.assign(group.shift.size(), 1);
    }
    group.variance = group.finished(values).var(0, false).sum().item<double>();
    features.groups.push_back(std::move(group));
  }

  const Tensor& x_;
  const Treatments& treatments_;
};

}  // namespace

Features Features::learn(const Encoding& encoding, const Tensor& x, const Tensor& y,
                         const Scaling& scaling, const Extent& extent,
                         const Treatments& treatments) {
  if (!treatments.clip && !treatments.dates && !treatments.levels && !treatments.linear &&
      !treatments.whiten && treatments.bins == 0 &&
      std::ranges::none_of(schema_of(encoding).inputs, &ColumnCode::is_numbered))
    return {};
  FeatureLearner learner(x, treatments);
  Tensor summaries;
  std::vector<std::int64_t> numbers;
  std::int64_t last_number = 0;
  for (const FeatureGroup& plain : Features(encoding, scaling).groups) {
    const ColumnCode& code = schema_of(encoding).inputs[plain.column];
    const std::vector<std::int64_t> inputs(plain.inputs.begin(),
                                           plain.inputs.end() - (code.marks_missing ? 1 : 0));
    if (code.is_numbered || (treatments.levels && std::ssize(inputs) > most_plain_levels)) {
      if (!summaries.defined()) summaries = target_summaries(y, std::ssize(encoding.classes()));
      learner.add_many_levels(plain, inputs, code.is_numbered ? std::ssize(code.categories) : 0,
                              summaries);
    } else if (code.kind == ColumnCode::Kind::category || code.kind == ColumnCode::Kind::boolean) {
      learner.add_flags(plain, inputs);
    } else {
      learner.add_number(plain, code.kind, extent);
      if ((extent.high[inputs[0]] > extent.low[inputs[0]]).item<bool>())
        numbers.push_back(inputs[0]);
      last_number = plain.column;
    }
    if (code.marks_missing) learner.add_flags(plain, {plain.inputs.back()});
  }
  if (treatments.whiten && numbers.size() > 1 &&
      std::ssize(numbers) <= std::min<std::int64_t>(x.size(0) / 10, 1000))
    learner.add_minor_components(last_number, numbers);
  if (treatments.linear)
    std::ranges::stable_sort(learner.features.groups, {}, [](const FeatureGroup& group) {
      return std::pair(group.feeds_path(), !group.feeds_units());
    });
  return std::move(learner.features);
}

}  // namespace gvi::detail
