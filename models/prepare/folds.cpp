#include "prepare/folds.hpp"

#include <algorithm>
#include <numeric>
#include <random>
#include <span>
#include <unordered_map>

#include "catalogue/catalogue.hpp"
#include "gvi/random.hpp"
#include "inference/predict/rows.hpp"

namespace gvi::detail {
namespace {

using RowNumbers = std::vector<std::int64_t>;

constexpr std::int64_t most_folds = 5;
constexpr std::int64_t most_held_out = 10'000;

/// For each row, the first row that is equal to it in all of `parts`.
RowNumbers first_copies(const std::vector<Tensor>& parts) {
  RowNumbers first(parts[0].size(0));
  std::vector<std::size_t> hashes(first.size());
  for (const Tensor& part : parts) {
    const Tensor cells = part.contiguous();
    const std::size_t bytes = cells.nbytes() / first.size();
    for (std::size_t row = 0; row < first.size(); ++row) {
      const std::string_view content(static_cast<const char*>(cells.data_ptr()) + row * bytes,
                                     bytes);
      hashes[row] = c10::hash_combine(hashes[row], std::hash<std::string_view>()(content));
    }
  }
  std::unordered_map<std::size_t, std::int64_t> seen;
  for (std::size_t row = 0; row < first.size(); ++row)
    first[row] = seen.try_emplace(hashes[row], row).first->second;
  return first;
}

double distinct(const RowNumbers& first) {
  double count = 0;
  for (std::int64_t row = 0; row < std::ssize(first); ++row) count += first[row] == row ? 1 : 0;
  return count;
}

/// Where inputs and targets both take few values, equal rows are separate observations. Holding
/// them all out together would leave each input with only its other outcomes to learn from.
bool repeats_by_chance(const Dataset& data, double distinct_rows) {
  if (data.formula) return true;  // it may have dropped what told them apart
  return distinct(first_copies({data.x})) < 0.8 * distinct_rows &&
         distinct(first_copies({data.y})) <= 0.5 * distinct_rows;
}

/// For each row, the first of the rows that must stay on its side.
RowNumbers groups_of(const Dataset& data) {
  RowNumbers copies = first_copies({data.x, data.y});
  const double rows = distinct(copies);
  const bool by_chance = rows < most_folds ||
                         (rows < static_cast<double>(data.rows()) && repeats_by_chance(data, rows));
  if (by_chance) std::iota(copies.begin(), copies.end(), 0);
  if (!data.groups.defined()) return copies;

  RowNumbers group = first_copies({data.groups});
  const auto root = [&](std::int64_t row) {
    while (group[row] != row) row = group[row] = group[group[row]];
    return row;
  };
  // A chance copy would chain the user's groups into one, so only continuous rows join them.
  if (distinct(first_copies({data.x})) > 0.5 * rows && !data.has_classes()) {
    for (std::int64_t row = 0; row < data.rows(); ++row) {
      const auto [early, late] = std::minmax({root(row), root(copies[row])});
      group[late] = early;
    }
  }
  for (std::int64_t row = 0; row < data.rows(); ++row) group[row] = root(row);
  return group;
}

Tensor as_tensor(std::span<const std::int64_t> rows) {
  return torch::tensor(at::IntArrayRef(rows.data(), rows.size()), torch::kLong);
}

/// Up to `most` folds of about `size` rows, until `wanted` rows are held out.
struct FoldSizes {
  double size;
  std::int64_t wanted;
  std::int64_t most = most_folds;
  std::int64_t least_rows = 20;
};

/// Whether the rows are a table of counts: each stands for as many observations as its weight.
bool is_tally(const Dataset& data, const Settings& settings) {
  const Tensor& w = data.weights;
  return w.defined() && settings.weight_kind != "sampling" && !data.groups.defined() &&
         !data.times.defined() && w.equal(w.round()) && w.max().item<double>() > 1 &&
         w.max().item<double>() < 1e15 &&
         repeats_by_chance(data, distinct(first_copies({data.x, data.y})));
}

/// Deals each row's observations among the folds.
std::vector<Fold> dealt_folds(const Tensor& weights, std::uint64_t seed, const FoldSizes& sizes) {
  std::mt19937_64 generator(seed);
  const Tensor rows = torch::arange(weights.size(0));
  const Tensor left = weights.clone();
  const auto total = static_cast<double>(weights.size(0));
  std::vector<Fold> folds;
  for (std::int64_t k = 0; k < sizes.most; ++k) {
    const double taken = static_cast<double>(k) * sizes.size;
    if (taken >= std::min(static_cast<double>(sizes.wanted), total)) break;
    const double chance = std::min(sizes.size / (total - taken), 1.0);
    const Tensor held = left.clone();
    for (double& copies : std::span(held.data_ptr<double>(), held.numel()))
      copies = static_cast<double>(
          std::binomial_distribution<std::int64_t>(std::llround(copies), chance)(generator));
    left.sub_(held);
    if (held.any().item<bool>() && !held.equal(weights)) folds.push_back({rows, rows, held});
  }
  return folds;
}

std::vector<Fold> shuffled_folds(const RowNumbers& group, std::uint64_t seed,
                                 const FoldSizes& sizes) {
  const auto [size, wanted, most, least_rows] = sizes;
  const auto rows = std::ssize(group);
  const RandomScope scope(seed);
  const Tensor by_group = as_tensor(group).argsort(/*stable=*/true, 0);
  const Tensor keys = normal({rows}).index_select(0, as_tensor(group)).index_select(0, by_group);
  const Tensor order = by_group.index_select(0, keys.argsort(/*stable=*/true, 0));
  const auto* row = order.data_ptr<std::int64_t>();
  std::vector<Fold> folds;
  for (std::int64_t start = 0; std::ssize(folds) < most && start < std::min(wanted, rows);) {
    std::int64_t end = std::clamp<std::int64_t>(
        std::llround(static_cast<double>(folds.size() + 1) * size), start + 1, rows);
    while (end < rows && group[row[end]] == group[row[end - 1]]) ++end;
    if (rows - (end - start) >= 2) {
      folds.push_back({.train = torch::cat({order.slice(0, 0, start), order.slice(0, end)}),
                       .held_out = order.slice(0, start, end)});
    }
    start = end;
  }
  return folds;
}

std::vector<Fold> forward_folds(const RowNumbers& group, const Tensor& times,
                                const FoldSizes& sizes) {
  const std::int64_t size = std::max<std::int64_t>(std::llround(sizes.size), 1);
  const auto rows = std::ssize(group);
  const auto [sorted, order] = times.sort(/*stable=*/true, 0, /*descending=*/false);
  const double* time = sorted.data_ptr<double>();
  const Tensor groups = as_tensor(group).index_select(0, order);
  std::vector<Fold> folds;
  for (std::int64_t end = rows;
       std::ssize(folds) < sizes.most && rows - end < sizes.wanted && end > rows / 2;) {
    std::int64_t start = end - size;
    while (start > 0 && time[start - 1] == time[start]) --start;
    const Tensor is_held =
        torch::zeros({rows}, torch::kBool).index_fill_(0, groups.slice(0, start, end), true);
    const Tensor train =
        order.slice(0, 0, start).index({~is_held.index_select(0, groups.slice(0, 0, start))});
    if (train.size(0) >= 2)
      folds.push_back({.train = train, .held_out = order.slice(0, start, end)});
    end = start;
  }
  return folds;
}

std::vector<Fold> folds_of(const Dataset& data, const Settings& settings, const FoldSizes& sizes) {
  const bool deals = is_tally(data, settings);
  const std::int64_t rows = deals ? data.weights.sum().item<std::int64_t>() : data.rows();
  if (rows < sizes.least_rows)
    refuse("validation needs ", sizes.least_rows, " rows or more, and there are ", rows);
  std::vector<Fold> folds = deals ? dealt_folds(data.weights, settings.seed, sizes)
                            : data.times.defined()
                                ? forward_folds(groups_of(data), data.times, sizes)
                                : shuffled_folds(groups_of(data), settings.seed, sizes);
  if (folds.empty()) {
    refuse("no rows can be held out: validation needs ",
           !data.times.defined()   ? "two groups or more"
           : data.groups.defined() ? "late rows whose groups do not fill the earlier ones; give "
                                     "only one of --group and --time"
                                   : "two distinct times or more");
  }
  return folds;
}

}  // namespace

std::vector<Fold> make_folds(const Dataset& data, const Settings& settings) {
  const std::int64_t size = data.rows() / (data.times.defined() ? 2 * most_folds : most_folds);
  const double exact = static_cast<double>(data.rows()) / most_folds;
  return folds_of(data, settings,
                  {.size = std::min<double>(
                       is_tally(data, settings) ? exact : static_cast<double>(size), most_held_out),
                   .wanted = model_traits(settings).validation_rows});
}

std::vector<Fold> every_fold(const Dataset& data, const Settings& settings, std::int64_t count) {
  const auto parts = static_cast<double>(data.times.defined() ? 2 * count : count);
  return folds_of(data, settings,
                  {static_cast<double>(data.rows()) / parts, data.rows(), count,
                   std::max<std::int64_t>(count, 4)});
}

double distinct_share(Dataset data) {
  data.groups = Tensor();
  return distinct(groups_of(data)) / static_cast<double>(data.rows());
}

Fold validation_fold(const Dataset& data, const Settings& settings) {
  const std::int64_t size = std::llround(settings.validation * static_cast<double>(data.rows()));
  if (size < 5)
    refuse("a validation share of ", settings.validation, " is ", size,
           " rows, but it takes 5 or more to choose an epoch");
  return folds_of(data, settings, {.size = static_cast<double>(size), .wanted = 1}).front();
}

Dataset training_rows(const Dataset& data, const Fold& fold) {
  return fold.held_copies.defined() ? data.with_weights(data.weights - fold.held_copies)
                                    : data.select(fold.train);
}

Dataset held_out_rows(const Dataset& data, const Fold& fold) {
  if (fold.held_copies.defined())
    return data.select(
        rows_by_weight(fold.held_copies, fold.held_copies.sum().item<std::int64_t>()));
  Dataset rows = data.select(fold.held_out);
  return rows.weights.defined() ? rows.select(rows_by_weight(rows.weights, 8 * rows.rows())) : rows;
}

}  // namespace gvi::detail
