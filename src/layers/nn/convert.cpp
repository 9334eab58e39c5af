#include "gvi/nn/convert.hpp"

#include <algorithm>
#include <map>
#include <optional>

#include "base/messages.hpp"
#include "gvi/nn/conv.hpp"
#include "gvi/nn/embedding.hpp"
#include "gvi/nn/linear.hpp"
#include "layers/nn/copy.hpp"
#include "layers/step.hpp"

namespace gvi {
namespace {

namespace nn = torch::nn;

template <class Ordinary, class Bayesian>
bool convert_as(const nn::AnyModule& child, const BlockOptions& options, nn::AnyModule& result) {
  const auto impl = std::dynamic_pointer_cast<typename Ordinary::ContainedType>(child.ptr());
  if (impl) result = nn::AnyModule(Bayesian(Ordinary(impl), options));
  return impl != nullptr;
}

bool convert_child(const nn::AnyModule& child, const BlockOptions& options, nn::AnyModule& result) {
  return convert_as<nn::Linear, BayesLinear>(child, options, result) ||
         convert_as<nn::Conv1d, BayesConv1d>(child, options, result) ||
         convert_as<nn::Conv2d, BayesConv2d>(child, options, result) ||
         convert_as<nn::Embedding, BayesEmbedding>(child, options, result);
}

bool is_convertible(const nn::AnyModule& child) {
  const nn::Module& module = *child.ptr();
  return module.as<nn::Linear>() != nullptr || module.as<nn::Conv1d>() != nullptr ||
         module.as<nn::Conv2d>() != nullptr || module.as<nn::Embedding>() != nullptr;
}

bool is_trainable(const nn::AnyModule& child) {
  return std::ranges::all_of(child.ptr()->parameters(),
                             [](const Tensor& p) { return p.requires_grad(); });
}

/// Names the children whose trainable weights stayed points. It is a warning if most weights did.
std::optional<Message> what_was_skipped(const nn::Sequential& converted) {
  std::int64_t random = 0;
  for (const auto& [name, block] : random_tensors(converted)) random += block->mean().numel();
  std::int64_t skipped = 0;
  std::string names;
  for (const auto& child : converted->named_children()) {
    if (!random_tensors(child.value()).empty()) continue;
    const NamedTensors own = detail::trainable_parameters(*child.value());
    for (const auto& [name, parameter] : own) skipped += parameter.numel();
    if (!own.empty())
      names +=
          detail::text(names.empty() ? "" : ", ", child.key(), " (", child.value()->name(), ")");
  }
  if (skipped == 0) return std::nullopt;
  Message message = detail::info("layers-skipped", "to_bayesian made ", random, " of ",
                                 random + skipped, " weights random, and skipped ", names,
                                 ". gvi::make_bayesian takes any module whole");
  if (skipped > random) message.level = Message::Level::warning;
  return message;
}

}  // namespace

nn::Sequential to_bayesian(const nn::Sequential& trained, Convert which,
                           const BlockOptions& options, const OnMessage& on_message) {
  std::map<const nn::Module*, nn::AnyModule> copies;
  bool converted = false;
  // If every layer is frozen, as for serving, converting them is all that the caller can mean.
  const bool skips_frozen = std::ranges::any_of(*trained, [](const nn::AnyModule& child) {
    return is_convertible(child) && is_trainable(child);
  });
  for (auto child = trained->end(); child != trained->begin();) {
    --child;
    const auto [entry, fresh] = copies.try_emplace(child->ptr().get());
    if (!fresh) continue;
    if ((which == Convert::all_layers || !converted) && (!skips_frozen || is_trainable(*child)) &&
        convert_child(*child, options, entry->second)) {
      converted = true;
      entry->second.ptr()->train(child->ptr()->is_training());
    } else {
      entry->second = child->clone();
      detail::copy_flags(*child->ptr(), *entry->second.ptr());
    }
  }
  if (!converted) {
    detail::refuse(
        "gvi::to_bayesian: the network has no Linear, Conv1d, Conv2d or Embedding child; "
        "gvi::make_bayesian takes any module");
  }
  nn::Sequential result;
  result->train(trained->is_training());  // while it is empty, so each child keeps its own mode
  for (const auto& child : trained->named_children()) {
    result->push_back(child.key(), copies.at(child.value().get()));
  }
  const auto skipped = which == Convert::all_layers ? what_was_skipped(result) : std::nullopt;
  if (!skipped) return result;
  if (on_message) on_message(*skipped);
  for (const auto& child : result->children()) {
    if (auto* layer = dynamic_cast<detail::Layer*>(child.get()); layer != nullptr) {
      layer->note = skipped;
      break;
    }
  }
  return result;
}

}  // namespace gvi
