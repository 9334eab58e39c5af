// Natural gradients behind LibTorch's interface for optimisers.

#include <torch/serialize/archive.h>

#include "base/error.hpp"
#include "gvi/nn/bayesian.hpp"
#include "gvi/train/natural.hpp"
#include "layers/step.hpp"

namespace gvi {
namespace {

/// LibTorch's schedulers set the rate through this.
struct Rate final : torch::optim::OptimizerOptions {
  explicit Rate(double rate) : rate(rate) {}
  std::unique_ptr<OptimizerOptions> clone() const override { return std::make_unique<Rate>(rate); }
  double get_lr() const override { return rate; }
  void set_lr(double value) override { rate = value; }

  double rate;
};

}  // namespace

NaturalGradient::NaturalGradient(Objective objective, const NaturalGradientOptions& options)
    : Optimizer(objective->parameters(), std::make_unique<Rate>(options.learning_rate)),
      objective_(std::move(objective)),
      steps_(options.steps) {
  detail::positive("gvi::NaturalGradient", "learning_rate", options.learning_rate);
  detail::require(steps_ >= 0, "gvi::NaturalGradient", "steps", steps_, "at least 0");
}

void NaturalGradient::attach() {
  if (param_groups_.size() != 1) {
    detail::refuse(
        "gvi::NaturalGradient: it trains its objective's parameters as one group; give "
        "others an optimiser of their own");
  }
  // The rule holds on to memory, so it is made anew if a parameter has moved, or joined or left.
  const NamedTensors parameters = detail::trainable_parameters(*objective_);
  const auto same_memory = [](const auto& a, const auto& b) {
    return a.second.is_alias_of(b.second);
  };
  const bool stands = rule_ && std::ranges::equal(parameters, trained_, same_memory);
  if (!stands) {
    trained_.clear();
    gradients_.clear();
    param_groups_[0].params().clear();
    for (const auto& [name, parameter] : parameters) {
      trained_.emplace_back(name, parameter.detach());
      gradients_.push_back(torch::zeros_like(parameter));
      param_groups_[0].params().push_back(parameter);
    }
  }
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    Tensor& gradient = parameters[i].second.mutable_grad();
    gradient = gradient.defined() ? gradients_[i].copy_(gradient) : gradients_[i].zero_();
  }
  if (stands) return;
  const NamedTensors earlier = rule_ ? rule_->state() : NamedTensors();
  rule_ = natural_gradient()({.parameters = parameters,
                              .rows = objective_->options().rows,
                              .steps = steps_,
                              .objective = objective_.ptr()});
  for (const auto& [name, tensor] : rule_->state()) {
    const auto was = std::ranges::find(earlier, name, &NamedTensors::value_type::first);
    if (was != earlier.end() && was->second.sizes() == tensor.sizes()) tensor.copy_(was->second);
  }
}

Tensor NaturalGradient::step(LossClosure closure) {
  Tensor loss;
  if (closure) {
    const torch::AutoGradMode graph(true);
    loss = closure();
  }
  const torch::NoGradGuard no_grad;
  for (const Tensor& parameter : detail::stand_ins(*objective_)) {
    if (!parameter.grad().defined()) continue;
    parameter.mutable_grad().reset();
    detail::refuse(
        "gvi::NaturalGradient: the loss came from the original module, which has no draws; call "
        "the one that make_bayesian returned");
  }
  const std::vector<Tensor>& parameters = param_groups_[0].params();
  if (std::ranges::none_of(parameters, [](const Tensor& p) { return p.grad().defined(); }))
    return loss;
  attach();
  rule_->update(param_groups_[0].options().get_lr(), ++taken_);
  objective_->project();
  return loss;
}

void NaturalGradient::save(torch::serialize::OutputArchive& archive) const {
  archive.write("taken", c10::IValue(taken_));
  archive.write("steps", c10::IValue(steps_));
  archive.write("rate", c10::IValue(param_groups_[0].options().get_lr()));
  std::vector<Tensor> tensors;
  if (rule_) {
    for (const auto& [name, tensor] : rule_->state()) tensors.push_back(tensor);
  }
  archive.write("state", c10::IValue(tensors));
}

void NaturalGradient::load(torch::serialize::InputArchive& archive) {
  const auto read = [&](const char* key) {
    c10::IValue value;
    if (!archive.try_read(key, value))
      detail::refuse("gvi::NaturalGradient: the archive is another optimiser's; it has no ", key);
    return value;
  };
  const std::vector<Tensor> tensors = read("state").toTensorVector();
  restore(read("taken").toInt(), read("steps").toInt(), read("rate").toDouble(), tensors);
}

NamedTensors NaturalGradient::named_state() const {
  NamedTensors all{{"taken", torch::full({}, taken_, torch::kLong)},
                   {"steps", torch::full({}, steps_, torch::kLong)},
                   {"rate", torch::full({}, param_groups_[0].options().get_lr(), torch::kFloat64)}};
  if (rule_) std::ranges::copy(rule_->state(), std::back_inserter(all));
  return all;
}

void NaturalGradient::restore(const NamedTensors& state) {
  if (state.size() < 3 || state[0].first != "taken")
    detail::refuse("gvi::NaturalGradient: the state is another optimiser's");
  std::vector<Tensor> tensors;
  for (std::size_t i = 3; i < state.size(); ++i) tensors.push_back(state[i].second);
  restore(state[0].second.item<std::int64_t>(), state[1].second.item<std::int64_t>(),
          state[2].second.item<double>(), tensors);
}

void NaturalGradient::restore(std::int64_t taken, std::int64_t steps, double rate,
                              const std::vector<Tensor>& tensors) {
  const torch::NoGradGuard no_grad;
  rule_.reset();
  steps_ = steps;
  attach();
  zero_grad();
  if (!tensors.empty()) rule_->restore(tensors);
  taken_ = taken;
  param_groups_[0].options().set_lr(rate);
}

}  // namespace gvi
