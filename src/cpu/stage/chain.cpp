#include "cpu/stage/chain.hpp"

#include <torch/nn/modules/activation.h>

#include <algorithm>

#include "layers/nn/route.hpp"

namespace gvi::fused {
namespace {

std::optional<loops::Activation> activation_of(const torch::nn::Module& module) {
  // A derived class may have a forward of its own.
  if (typeid(module) == typeid(torch::nn::ReLUImpl)) return loops::Activation::relu;
  if (typeid(module) == typeid(torch::nn::TanhImpl)) return loops::Activation::tanh;
  if (typeid(module) == typeid(torch::nn::SiLUImpl)) return loops::Activation::silu;
  if (typeid(module) == typeid(torch::nn::GELUImpl) &&
      module.as<torch::nn::GELU>()->options.approximate() == "none") {
    return loops::Activation::gelu;
  }
  return std::nullopt;
}

Stage::Kind kind_for(Estimator estimator) {
  if (estimator == Estimator::mean) return Stage::Kind::point;
  return estimator == Estimator::weights ? Stage::Kind::weights : Stage::Kind::local;
}

}  // namespace

Stage::Stage(const BayesLinearImpl& layer, MeanField posterior, Kind kind)
    : posterior(std::move(posterior)),
      kind(kind),
      inputs(layer.inputs()),
      lines(inputs + (layer.has_bias() ? 1 : 0)),
      outputs(layer.outputs()),
      spread(lines * outputs) {}

Attempt<Chain> Chain::of(const detail::Route& route) {
  constexpr Declined other{
      "the network is not a Sequential of BayesLinear layers and ReLU, Tanh, SiLU or GELU"};
  if (route.stages.empty()) return other;
  if (route.repeats) return Declined{"a layer is used twice"};
  std::vector<Stage> stages;
  for (const auto& [layer, ordinary, joins] : route.stages) {
    if (const auto* linear = dynamic_cast<const BayesLinearImpl*>(layer)) {
      GVI_TRY(posterior, match_family(linear->block));
      stages.emplace_back(*linear, posterior, kind_for(route.estimator));
      if (joins) stages.back().carried = route.bypass->options().carried;
      continue;
    }
    const auto activation = ordinary != nullptr ? activation_of(*ordinary->ptr()) : std::nullopt;
    if (!activation || joins || stages.empty() ||
        stages.back().activation != loops::Activation::identity)
      return other;
    stages.back().activation = *activation;
  }
  if (route.estimator == Estimator::moments) stages.back().kind = Stage::Kind::moments;
  if (route.carries_tail()) stages.end()[-2].kind = Stage::Kind::rectified;
  return checked(std::move(stages), route.bypass);
}

Attempt<Chain> Chain::of_tail(const BayesLinearImpl& hidden, const BayesLinearImpl& last) {
  GVI_TRY(first, match_family(hidden.block));
  GVI_TRY(second, match_family(last.block));
  std::vector<Stage> stages;
  stages.reserve(2);
  stages.emplace_back(hidden, first, Stage::Kind::rectified);
  stages.emplace_back(last, second, Stage::Kind::moments);
  return checked(std::move(stages));
}

Attempt<Chain> Chain::checked(std::vector<Stage> stages, const BypassImpl* bypass) {
  constexpr Declined unequal{"the layers' widths disagree"};
  const BypassOptions shape =
      bypass != nullptr ? bypass->options() : BypassOptions{stages[0].inputs};
  if (stages[0].inputs != shape.read || stages[0].carried > 0) return unequal;
  constexpr std::int64_t most_correlated_outputs = 32;
  for (std::size_t k = 1; k < stages.size(); ++k) {
    if (stages[k].inputs != stages[k - 1].outputs + stages[k].carried) return unequal;
    if (stages[k - 1].kind == Stage::Kind::rectified && stages[k].outputs > most_correlated_outputs)
      return Declined{"it carries the moments of at most 32 outputs"};
  }
  return Chain(std::move(stages), shape.inputs);
}

Chain::Chain(std::vector<Stage> stages, std::int64_t inputs)
    : stages_(std::move(stages)),
      inputs_(inputs),
      pairs_(carries_tail() ? stages_.back().inputs * covariances() : 0) {}

void Chain::prepare(const loops::Loops& loops) {
  ++version_;
  for (Stage& stage : stages_) {
    const loops::Block block = stage.posterior.block();
    stage.mean = block.mean;
    if (stage.kind == Stage::Kind::point) continue;
    loops.exponentiate(block.size, block.log_variance, stage.marginalises() ? 1 : 0.5F,
                       stage.spread.data());
  }
  if (!carries_tail()) return;
  const Stage& last = stages_.back();
  float* pair = pairs_.data();
  if (last.outputs == 1) {
    std::transform(last.mean, last.mean + last.inputs, pair, [](float w) { return w * w; });
    return;
  }
  for (std::int64_t i = 0; i < last.inputs; ++i) {
    const std::span weights(last.mean + i * last.outputs, last.outputs);
    for (const float first : weights) {
      for (const float second : weights) *pair++ = first * second;
    }
  }
}

std::int64_t Chain::covariances() const {
  if (stages_.back().kind != Stage::Kind::moments) return 0;
  return carries_tail() ? outputs() * outputs() : outputs();
}

bool Chain::carries_tail() const {
  return stages_.size() > 1 && stages_.end()[-2].kind == Stage::Kind::rectified;
}

bool Chain::draws() const { return std::ranges::any_of(stages_, &Stage::draws); }

std::int64_t Chain::weights() const {
  std::int64_t count = 0;
  for (const Stage& stage : stages_) count += stage.lines * stage.outputs;
  return count;
}

std::int64_t Chain::chunk() const {
  const auto wide = [](const Stage& stage) { return is_wide(stage.inputs, stage.outputs); };
  return std::ranges::any_of(stages_, wide) ? 256 : 64;
}

}  // namespace gvi::fused
