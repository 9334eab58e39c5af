#include "fit/replay.hpp"

#include "base/error.hpp"
#include "base/round.hpp"
#include "base/seed.hpp"
#include "catalogue/catalogue.hpp"
#include "gvi/random.hpp"
#include "inference/predict/rows.hpp"
#include "table/encode/schema.hpp"

namespace gvi::detail {
namespace {

constexpr std::int64_t least_region_rows = 10;
constexpr std::int64_t most_region_numbers = 20'000;
constexpr std::int64_t most_replayed_rows = 200'000;

/// Halves the rows along their widest input, until there are `count` parts.
void divide(const Tensor& z, const Tensor& rows, std::int64_t count, std::vector<Tensor>& parts) {
  if (count < 2) return parts.push_back(rows);
  const Tensor own = z.index_select(0, rows);
  const Tensor values = own.select(1, own.var(0).argmax().item<std::int64_t>());
  const auto [sorted, order] = values.sort(/*stable=*/true, 0, /*descending=*/false);
  const std::int64_t size = rows.size(0);
  // A cut between two values is worth more than an even one.
  const Tensor places = torch::arange(1, size);
  const Tensor cost = (places - size / 2).abs() + size * (sorted.diff() == 0) +
                      2 * size * (places.minimum(size - places) < least_region_rows);
  const std::int64_t cut = 1 + cost.argmin().item<std::int64_t>();
  const std::int64_t first =
      std::clamp(count * cut / size, std::int64_t{1}, cut / least_region_rows);
  const Tensor arranged = rows.index_select(0, order);
  divide(z, arranged.slice(0, 0, cut), first, parts);
  divide(z, arranged.slice(0, cut), std::min(count - first, (size - cut) / least_region_rows),
         parts);
}

Tensor uniform(at::IntArrayRef shape) {
  return torch::special::ndtr(normal(shape, torch::kFloat64));
}

/// For each row of `shares`, the index at which their running sum passes that level of their total.
Tensor index_at(const Tensor& shares, const Tensor& levels) {
  const Tensor reach = shares.cumsum(1);
  return (reach < levels * reach.slice(1, -1)).sum(1, true).clamp_max(shares.size(1) - 1);
}

/// Within a region, the columns are independent.
Tensor inputs_like(const ModelState& earlier, std::int64_t count) {
  const std::int64_t width = earlier.inputs.shift.size(0);
  const Tensor shares = earlier.regions.select(1, 0).cumsum(0);
  const Tensor marks = (torch::arange(count, shares.options()) + 0.5) / static_cast<double>(count);
  const Tensor own =
      earlier.regions.index_select(0, torch::searchsorted(shares, marks * shares[-1]));
  const Tensor mean = own.narrow(1, 1, width);
  Tensor x = (mean + own.narrow(1, 1 + width, width) * normal({count, width}, torch::kFloat64))
                 .clamp(earlier.input_extent.low, earlier.input_extent.high);
  const auto flip = [&](std::int64_t j) {
    x.select(1, j).copy_(uniform({count}) < mean.select(1, j));
  };
  std::int64_t first = 0;
  for (const ColumnCode& code : schema_of(earlier.encoding).inputs) {
    const std::int64_t levels = std::ssize(code.categories);
    if (code.is_numbered) {
      std::vector<double> each(levels);
      std::ranges::transform(code.categories, each.begin(), &Category::share);
      const Tensor reach = torch::tensor(each, torch::kFloat64).cumsum(0);
      x.select(1, first).copy_(torch::searchsorted(reach, uniform({count}) * reach[-1]));
    } else if (levels > 0) {
      x.narrow(1, first, levels)
          .zero_()
          .scatter_(1, index_at(mean.narrow(1, first, levels), uniform({count, 1})), 1);
    } else if (code.kind == ColumnCode::Kind::boolean) {
      flip(first);
    }
    first += static_cast<std::int64_t>(code.width());
    if (!code.marks_missing) continue;
    flip(first - 1);
    if (levels == 0) x.select(1, first - 2).masked_fill_(x.select(1, first - 1) > 0, code.fill);
  }
  return x;
}

/// The noise's share of the predictive's variance, as its quartiles show it. A mixture's rare, wide
/// component would hide how much of the central width is the model's own doubt.
Tensor noise_share_at_centre(const Predictive& p) {
  const auto [lower, upper] = p.interval(0.5);
  return (1 - p.model_variance() / ((upper - lower) / 1.349).square()).clamp_min(0.5);
}

}  // namespace

Tensor regions_of(const PreparedTable& table) {
  const Dataset& data = table.data;
  const std::int64_t width = data.x.size(1);
  const Tensor chosen = rows_by_weight(torch::ones({data.rows()}, torch::kFloat64),
                                       std::min(data.rows(), 20 + 4'000'000 / width));
  const Tensor x = table.whole.input_extent.tamed(data.x.index_select(0, chosen));
  const Tensor weights =
      data.weights.defined() ? data.weights.index_select(0, chosen) : x.new_ones({x.size(0)});
  const Tensor spread = x.std(0, false);
  const Tensor z = x / spread.clamp_min(1e-300);
  std::int64_t first = 0;
  for (const ColumnCode& code : schema_of(data.encoding).inputs) {
    const auto own = static_cast<std::int64_t>(code.width());
    if (!code.categories.empty())
      z.narrow(1, first, own).copy_(x.narrow(1, first, own) * (code.is_numbered ? 0 : 2));
    first += own;
  }
  std::vector<Tensor> parts;
  divide(z, torch::arange(x.size(0)),
         std::min({x.size(0) / least_region_rows, most_region_numbers / width, std::int64_t{256}}),
         parts);
  for (Tensor& part : parts) {
    const Tensor rows = x.index_select(0, part);
    part = torch::cat({(weights.index_select(0, part).sum() / weights.sum()).view({1}),
                       rows.mean(0), rows.std(0, false)});
  }
  Tensor regions = torch::stack(parts);
  auto cells = regions.accessor<double, 2>();
  for (std::int64_t j = 0; j < 2 * width; ++j) {
    const auto unit = spread[j % width].item<double>();
    for (std::int64_t k = 0; k < regions.size(0); ++k)
      cells[k][1 + j] = coarsened(cells[k][1 + j], unit);
  }
  return regions;
}

// Each input comes twice, with targets at opposite quantiles, so that little new noise comes in.
Dataset with_earlier_rows(const Dataset& data, const ModelState& earlier,
                          const Settings& settings) {
  if (!earlier.regions.defined())
    refuse(
        "the model that supplies the prior was sampled by an earlier release, which kept too "
        "little to update it; fit it again");
  if (earlier.encoding.input_names() != data.encoding.input_names() ||
      earlier.encoding.target_names() != data.encoding.target_names())
    refuse("the model that supplies the prior has other columns");
  const RandomScope scope(mix(settings.seed, earlier.counted_rows));
  const auto known = static_cast<double>(earlier.counted_rows);
  const std::int64_t count =
      std::clamp<std::int64_t>(earlier.counted_rows / 2, 160, most_replayed_rows / 2);
  const Tensor x = inputs_like(earlier, count).index_select(0, normal({count}).argsort());
  const bool shrinks = outcome_of(earlier.settings) == Outcome::numbers;
  std::vector<Tensor> inputs;
  std::vector<Tensor> targets;
  std::vector<Tensor> weights;
  const std::vector<Tensor> blocks = x.tensor_split(16);
  for (std::size_t k = 0; k < blocks.size(); ++k) {
    const double level = (static_cast<double>(k) + 0.4) / static_cast<double>(2 * blocks.size());
    earlier.predict_in_chunks(
        blocks[k], {}, [&](const Predictive& p, std::int64_t start, std::int64_t end) {
          const Tensor sure =
              shrinks ? p.noise_variance() / p.variance() : x.new_ones({end - start, 1});
          const Tensor own_share = shrinks ? sure.minimum(noise_share_at_centre(p)) : sure;
          for (const double side : {level, 1 - level}) {
            inputs.push_back(blocks[k].slice(0, start, end));
            weights.push_back(sure.mean(1));
            if (data.has_classes()) {
              const Tensor near =
                  side + (uniform({end - start, 1}) - 0.5) / static_cast<double>(2 * blocks.size());
              targets.push_back(index_at(p.probabilities(), near).to(torch::kFloat64));
            } else {
              targets.push_back(shrinks ? torch::lerp(p.mean(), p.quantile(side), own_share.sqrt())
                                        : p.quantile(side));
            }
          }
        });
  }
  const auto joined = [](const Tensor& given, const Tensor& made) {
    return torch::cat({given, made});
  };
  Dataset all = data;
  Tensor own = data.weights.defined() ? data.weights : x.new_ones({data.rows()});
  if (settings.weight_kind == "sampling" ||
      (settings.weight_kind == "auto" && !own.equal(own.round())))
    own = own / own.mean();
  all.x = joined(data.x, torch::cat(inputs));
  all.y = joined(data.y, torch::cat(targets));
  all.weights =
      joined(own, torch::cat(weights).clamp_min(1e-6) * (known / static_cast<double>(2 * count)));
  all.lines = joined(data.lines, data.lines.new_zeros({2 * count}));
  if (data.groups.defined())
    all.groups = joined(data.groups, data.groups.min() - 1 - torch::arange(2 * count, x.options()));
  if (data.times.defined())
    all.times = joined(data.times, (data.times.min() - 1).expand({2 * count}));
  return all;
}

}  // namespace gvi::detail
