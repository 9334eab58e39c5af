#include "prepare/features.hpp"

#include <nlohmann/json.hpp>
#include <numbers>
#include <numeric>

#include "base/error.hpp"
#include "base/seed.hpp"
#include "catalogue/registry.hpp"
#include "table/encode/schema.hpp"
#include "table/io/json.hpp"

namespace gvi::detail {
namespace {

const std::vector<std::string>& feature_kinds() {
  static const std::vector<std::string> names{"values", "clipped", "bins",   "cycles",
                                              "means",  "levels",  "lookup", "bounded"};
  return names;
}

Tensor float64(const std::vector<double>& values) { return torch::tensor(values, torch::kFloat64); }

/// With no copy, so it must not outlive them.
Tensor viewed(const std::vector<double>& values) {
  return torch::from_blob(const_cast<double*>(values.data()), {std::ssize(values)},
                          torch::kFloat64);
}

void check_group(const FeatureGroup& group, const Encoding& encoding) {
  using Kind = FeatureGroup::Kind;
  const auto is_input = [&](std::int64_t j) {
    return j >= 0 && j < std::ssize(encoding.input_names());
  };
  const auto& edges = group.numbers;
  const bool sound =
      group.column >= 0 && group.column < std::ssize(schema_of(encoding).inputs) &&
      !group.inputs.empty() && std::ranges::all_of(group.inputs, is_input) &&
      (group.inputs.size() == 1 || group.kind == Kind::values || group.kind == Kind::clipped ||
       group.kind == Kind::means) &&
      (group.kind != Kind::bounded || group.numbers.size() == 2) &&
      (group.kind != Kind::lookup || std::ssize(group.numbers) % (group.categories + 1) == 0) &&
      (group.kind != Kind::means || group.numbers.size() % group.inputs.size() == 0) &&
      (group.kind != Kind::bins ||
       std::ranges::adjacent_find(edges, std::greater_equal()) == edges.end()) &&
      group.width() > 0 && std::ssize(group.shift) == group.width() &&
      group.scale.size() == group.shift.size() && std::ranges::min(group.scale) > 0 &&
      group.variance >= 0;
  if (!sound) refuse("a group of its features is impossible");
}

}  // namespace

Treatments::Treatments(const Settings& settings) {
  for (const std::string& word : settings.features) {
    if (name_in(word) == "bins") {
      const double count = parameter_in("features", word, {"bins:COUNT", "", 16});
      require(count >= 2 && count <= 256 && count == std::floor(count), "features",
              "the number of bins", count, "a whole number from 2 to 256");
      bins = static_cast<std::int64_t>(count);
      continue;
    }
    one_of(
        "features", word,
        {"auto", "none", "clip", "bins:COUNT", "missing", "dates", "levels", "linear", "whiten"});
    if ((word == "auto" || word == "none") && settings.features.size() > 1)
      refuse("features has ", word, ", and others too");
    clip = clip || word == "clip";
    missing = missing || word == "missing";
    dates = dates || word == "dates";
    levels = levels || word == "levels";
    linear = linear || word == "linear";
    whiten = whiten || word == "whiten";
  }
}

std::int64_t FeatureGroup::width() const {
  if (kind == Kind::bins) return std::ssize(numbers) - 1;
  if (kind == Kind::cycles) return 2 * std::ssize(numbers);
  if (kind == Kind::levels) return std::ssize(numbers);
  if (kind == Kind::lookup) return std::ssize(numbers) / (categories + 1);
  return kind == Kind::means ? std::ssize(numbers) / std::ssize(inputs) : std::ssize(inputs);
}

Tensor FeatureGroup::raw(const Tensor& x, const std::vector<double>& with) const {
  Tensor values =
      inputs.size() == 1 ? x.narrow(1, inputs[0], 1) : x.index_select(1, torch::tensor(inputs));
  if (kind == Kind::levels) return (values == float64(with)).to(values.dtype());
  if (kind == Kind::bounded) return values.clamp(with[0], with[1]);
  if (kind == Kind::lookup) {
    const Tensor index = values.detach().squeeze(1);
    const Tensor rows = (index + 1).masked_fill(~((index >= 0) & (index < categories)), 0);
    return viewed(with).view({categories + 1, -1}).index_select(0, rows.to(torch::kLong));
  }
  if (kind == Kind::means) return values.mm(float64(with).view({std::ssize(inputs), -1}));
  if (kind == Kind::bins) {
    const Tensor edges = float64(with);
    return ((values - edges.slice(0, 0, -1)) / edges.diff()).clamp(0, 1);
  }
  if (kind != Kind::cycles) return values;
  const Tensor angles = values * (2 * std::numbers::pi / float64(with));
  return torch::cat({angles.sin(), angles.cos()}, 1);
}

Tensor FeatureGroup::finished(const Tensor& values) const {
  Tensor z = (values - float64(shift)) / float64(scale);
  if (kind != Kind::clipped) return z;
  z = z.clamp(-1e100, 1e100);
  return z * (1 + z.square() / 9).rsqrt();
}

Features::Features(const Encoding& encoding, const Scaling& scaling) {
  const auto* shift = scaling.shift.const_data_ptr<double>();
  const auto* scale = scaling.scale.const_data_ptr<double>();
  std::int64_t first = 0;
  for (const ColumnCode& code : schema_of(encoding).inputs) {
    const auto width = static_cast<std::int64_t>(code.width());
    FeatureGroup group{.column = std::ssize(groups),
                       .inputs = std::vector<std::int64_t>(width),
                       .shift = {shift + first, shift + first + width},
                       .scale = {scale + first, scale + first + width},
                       .variance = static_cast<double>(width)};
    std::iota(group.inputs.begin(), group.inputs.end(), first);
    first += width;
    groups.push_back(std::move(group));
  }
}

std::int64_t Features::width() const {
  std::int64_t total = 0;
  for (const FeatureGroup& group : groups) total += group.width();
  return total;
}

BypassOptions Features::path() const {
  BypassOptions path{.inputs = width(), .read = 0, .carried = 0};
  for (const FeatureGroup& group : groups) {
    path.read += group.feeds_units() ? group.width() : 0;
    path.carried += group.feeds_path() ? group.width() : 0;
  }
  return path;
}

std::vector<std::int64_t> Features::group_numbers() const {
  std::vector<std::int64_t> numbers;
  for (std::int64_t k = 0; k < std::ssize(groups); ++k)
    numbers.insert(numbers.end(), groups[k].width(), k);
  return numbers;
}

Tensor feature_folds(std::int64_t first, std::int64_t count) {
  std::vector<std::int64_t> folds(count);
  for (std::int64_t i = 0; i < count; ++i)
    folds[i] = static_cast<std::int64_t>(mix(0, first + i) % feature_fold_count);
  return torch::tensor(folds);
}

Tensor Features::of(const Tensor& x, torch::ScalarType dtype, const Extent* extent,
                    std::optional<std::int64_t> first_row) const {
  const std::int64_t chunk = std::max<std::int64_t>((1 << 20) / (x.size(1) + width()), 512);
  const Tensor result = torch::empty({x.size(0), width()}, dtype);
  for (std::int64_t row = 0; row < x.size(0); row += chunk) {
    Tensor rows = x.slice(0, row, row + chunk).to(torch::kFloat64);
    if (extent != nullptr) rows = extent->tamed(rows);
    std::int64_t first = 0;
    for (const FeatureGroup& group : groups) {
      Tensor values = group.raw(rows, group.numbers);
      for (std::int64_t k = 0; first_row && k < std::ssize(group.out_of_fold); ++k) {
        const Tensor in_fold = feature_folds(*first_row + row, rows.size(0)).unsqueeze(1) == k;
        values = torch::where(in_fold, group.raw(rows, group.out_of_fold[k]), values);
      }
      result.slice(0, row, row + chunk)
          .narrow(1, first, group.width())
          .copy_(group.finished(values));
      first += group.width();
    }
  }
  return result;
}

Json Features::to_json(bool with_folds) const {
  Json list = Json::array();
  for (const FeatureGroup& group : groups) {
    list.push_back({{"kind", feature_kinds()[static_cast<std::size_t>(group.kind)]},
                    {"column", group.column},
                    {"inputs", group.inputs},
                    {"numbers", group.numbers},
                    {"shift", group.shift},
                    {"scale", group.scale},
                    {"variance", group.variance}});
    if (with_folds) list.back()["out_of_fold"] = group.out_of_fold;
  }
  return list;
}

Features Features::from_json(const Json& json, const Encoding& encoding) {
  Features features;
  for (const Json& item : json) {
    FeatureGroup& group = features.groups.emplace_back();
    group.kind = static_cast<FeatureGroup::Kind>(
        one_of("a feature's kind", item.at("kind"), feature_kinds()));
    whole_field(item, "column").get_to(group.column);
    whole_field(item, "inputs").get_to(group.inputs);
    item.at("numbers").get_to(group.numbers);
    item.at("shift").get_to(group.shift);
    item.at("scale").get_to(group.scale);
    item.at("variance").get_to(group.variance);
    group.out_of_fold = item.value("out_of_fold", group.out_of_fold);
    const auto& columns = schema_of(encoding).inputs;
    if (group.column >= 0 && group.column < std::ssize(columns))
      group.categories = std::ssize(columns[group.column].categories);
    check_group(group, encoding);
    for (const auto& numbers : group.out_of_fold) {
      if (numbers.size() != group.numbers.size()) refuse("a group of its features is impossible");
    }
  }
  return features;
}

}  // namespace gvi::detail
