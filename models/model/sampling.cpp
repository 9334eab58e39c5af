#include "model/sampling.hpp"

#include "catalogue/catalogue.hpp"
#include "inference/network/potential.hpp"
#include "table/encode/schema.hpp"

namespace gvi::detail {

void make_room_for_draws(Member& member, const Settings& settings) {
  const auto blank = [&](NamedTensors all) {
    for (auto& [name, values] : all) {
      std::vector<std::int64_t> shape = values.sizes().vec();
      shape.insert(shape.begin(), chains_of(settings) * draws_per_chain(settings));
      values = torch::empty(shape, values.dtype());
    }
    return all;
  };
  member.draws.network = blank(sampled_parameters(member.network.ptr()));
  if (loss_of(settings, member.likelihood)->likelihood())
    member.draws.likelihood = blank(trainable_parameters(*member.likelihood.ptr()));
}

std::vector<std::pair<std::string, double>> column_relevance(const ModelState& state) {
  std::vector<Tensor> draws;
  for (const Member& member : state.members) {
    const auto [name, block] = random_tensors(member.network)[0];
    const auto* prior = block->prior().as<LearnedScalePriorImpl>();
    if (prior == nullptr) return {};
    const auto& sampled = member.draws.network;
    const auto found =
        std::ranges::find(sampled, name + ".prior.log_scales", &NamedTensors::value_type::first);
    draws.push_back(found != sampled.end() ? found->second
                                           : prior->log_scales.detach().unsqueeze(0));
  }
  const Tensor shares = (2 * torch::cat(draws).slice(1, 1).to(torch::kFloat64)).softmax(1).mean(0);
  std::vector<std::pair<std::string, double>> columns;
  for (const ColumnCode& code : schema_of(state.encoding).inputs)
    columns.emplace_back(code.name, 0);
  double total = 1e-300;
  const Features features = state.feature_groups();
  for (std::int64_t k = 0; k < std::ssize(features.groups); ++k) {
    const double variance = shares[k].item<double>() * features.groups[k].variance;
    columns[features.groups[k].column].second += variance;
    total += variance;
  }
  for (auto& [name, share] : columns) share /= total;
  std::ranges::stable_sort(columns, std::greater(),
                           [](const auto& column) { return column.second; });
  return columns;
}

}  // namespace gvi::detail
