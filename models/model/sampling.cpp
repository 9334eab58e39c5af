#include "model/sampling.hpp"

#include "catalogue/catalogue.hpp"
#include "inference/network/potential.hpp"
#include "table/encode/schema.hpp"

namespace gvi::detail {
namespace {

/// The log scales of a layer's groups of inputs, `[draws, groups]`, if its prior learns them.
Tensor scale_draws(const Member& member, std::size_t layer) {
  const auto blocks = random_tensors(member.network);
  const auto& [name, block] = blocks[std::min(layer, blocks.size() - 1)];
  const auto* prior = block->prior().as<LearnedScalePriorImpl>();
  if (prior == nullptr) return {};
  const auto& sampled = member.draws.network;
  const auto found =
      std::ranges::find(sampled, name + ".prior.log_scales", &NamedTensors::value_type::first);
  const Tensor all =
      found != sampled.end() ? found->second : prior->log_scales.detach().unsqueeze(0);
  return all.slice(1, 1).to(torch::kFloat64);
}

}  // namespace

void make_room_for_draws(Member& member, const Settings& settings) {
  const auto blank = [&](NamedTensors all) {
    for (auto& [name, values] : all) {
      std::vector<std::int64_t> shape = values.sizes().vec();
      shape.insert(shape.begin(), chains_of(settings) * draws_per_chain(settings));
      values = torch::empty(shape, values.dtype());
    }
    return all;
  };
  if (!member.mixed) member.draws.network = blank(sampled_parameters(member.network.ptr()));
  if (loss_of(settings, member.likelihood)->likelihood())
    member.draws.likelihood = blank(trainable_parameters(*member.likelihood.ptr()));
}

std::vector<std::pair<std::string, double>> column_relevance(const ModelState& state) {
  // Whitening mixes the columns, and an update's scales are only those of its change.
  if (Treatments(state.settings).whiten || state.is_replayed || state.is_mixed()) return {};
  std::vector<Tensor> first;
  std::vector<Tensor> last;
  for (const Member& member : state.members) {
    first.push_back(scale_draws(member, 0));
    last.push_back(scale_draws(member, state.settings.hidden.size()));
    if (!first.back().defined()) return {};
  }
  const Features features = state.feature_groups();
  std::vector<FeatureGroup> on_path;
  if (Treatments(state.settings).linear && last[0].defined()) {
    std::ranges::copy_if(features.groups, std::back_inserter(on_path), &FeatureGroup::feeds_path);
  }
  std::vector<std::pair<std::string, double>> columns;
  for (const ColumnCode& code : schema_of(state.encoding).inputs)
    columns.emplace_back(code.name, 0);
  double total = 1e-300;
  const auto add = [&](const std::vector<FeatureGroup>& groups, const Tensor& shares) {
    for (std::int64_t k = 0; k < std::min(std::ssize(groups), shares.size(1)); ++k) {
      const double variance = shares.select(1, k).mean().item<double>() * groups[k].variance;
      columns[groups[k].column].second += variance;
      total += variance;
    }
  };
  Tensor shares = (2 * torch::cat(first)).softmax(1);
  if (!on_path.empty()) {  // the hidden units count for as much as all of the path's groups
    const Tensor logs = 2 * torch::cat(last);
    logs.select(1, 0).add_(std::log(static_cast<double>(logs.size(1))));
    const Tensor sides = logs.softmax(1);
    add(on_path, sides.slice(1, 1));
    shares = shares * sides.slice(1, 0, 1);
  }
  add(features.groups, shares);
  for (auto& [name, share] : columns) share /= total;
  std::ranges::stable_sort(columns, std::greater(),
                           [](const auto& column) { return column.second; });
  return columns;
}

}  // namespace gvi::detail
