#include "model/sampling.hpp"

#include "base/messages.hpp"
#include "catalogue/catalogue.hpp"
#include "inference/network/review.hpp"
#include "inference/network/sample.hpp"
#include "inference/predict/rows.hpp"
#include "layers/nn/network_traits.hpp"
#include "layers/step.hpp"
#include "table/encode/schema.hpp"

namespace gvi::detail {

FitSummary sample_member(Member& member, const Objective& objective, const Data& rows,
                         const Settings& settings, const FitOptions& options,
                         const RunOptions& run) {
  const std::int64_t count = rows.x.size(0);
  const double cost_per_row = NetworkTraits(member.network).workload.per_row;
  const std::int64_t batch = options.batch_size > 0 ? std::min(options.batch_size, count)
                                                    : default_sample_batch(count, cost_per_row);
  SampleOptions sampling{.chains = chains_of(settings),
                         .draws = draws_per_chain(settings),
                         .steps = options.epochs * ((count + batch - 1) / batch),
                         .batch_size = batch,
                         .learning_rate = options.learning_rate,
                         .seed = options.seed,
                         .weights = options.weights,
                         .on_checkpoint = options.on_checkpoint,
                         .checkpoint_seconds = options.checkpoint_seconds,
                         .resume = options.resume,
                         .workers = run.workers,
                         .cluster = run.cluster};
  if (options.on_epoch) {
    sampling.on_progress = [&](double share) {
      constexpr std::int64_t ticks = 100;
      return options.on_epoch(std::vector<Epoch>(std::lround(share * ticks)), ticks);
    };
  }
  SampleSummary sampled = sample_network(member.network, objective, rows, sampling);
  FitSummary summary{.history = sampled.history, .messages = sampled.messages};
  if (sampled.draws.network.empty()) {
    summary.stop = FitSummary::Stop::callback;
    return summary;
  }
  member.draws = std::move(sampled.draws);
  member.disagreement = sampled.disagreement;
  const Fitted fitted{.predict = [&](const Tensor& x) { return member.predict(x, {.draws = 8}); },
                      .rows = by_weight(rows, options.weights),
                      .loss = objective->loss()};
  std::ranges::copy(check_noise(fitted), std::back_inserter(summary.messages));
  summary.messages.push_back(info("plan", sampling.chains, " chains of ", sampled.steps,
                                  " steps of ", batch, " rows, ", sampled.plan.describe()));
  return summary;
}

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
