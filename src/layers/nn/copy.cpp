#include "layers/nn/copy.hpp"

#include <torch/nn/modules/container/sequential.h>

#include <map>
#include <set>

#include "base/error.hpp"

namespace gvi::detail {
namespace {

std::size_t distinct_parameters(const torch::nn::Module& module) {
  std::set<const void*> seen;
  for (const torch::Tensor& parameter : module.parameters())
    seen.insert(parameter.unsafeGetTensorImpl());
  return seen.size();
}

/// Sequential's own clone() copies a child once for each place that it holds.
std::shared_ptr<torch::nn::Module> copy_children_once(const torch::nn::SequentialImpl& original,
                                                      const std::optional<torch::Device>& device) {
  const auto copy = std::make_shared<torch::nn::SequentialImpl>();
  std::map<const torch::nn::Module*, torch::nn::AnyModule> copies;
  const std::vector<std::string> names = original.named_children().keys();
  for (const torch::nn::AnyModule& child : original) {
    const auto [entry, is_new] = copies.try_emplace(child.ptr().get());
    if (is_new) entry->second = child.clone(device);
    copy->push_back(names[copy->size()], entry->second);
  }
  return copy;
}

}  // namespace

void copy_flags(const torch::nn::Module& original, torch::nn::Module& copy) {
  copy.train(original.is_training());
  const auto parameters = copy.named_parameters(/*recurse=*/false);
  for (const auto& item : original.named_parameters(/*recurse=*/false)) {
    if (item.value().defined()) parameters[item.key()].requires_grad_(item.value().requires_grad());
  }
  const auto children = copy.named_children();
  for (const auto& child : original.named_children())
    copy_flags(*child.value(), *children[child.key()]);
}

std::shared_ptr<torch::nn::Module> faithful_copy(const torch::nn::Module& module,
                                                 const std::optional<torch::Device>& device) {
  const bool is_sequential = typeid(module) == typeid(torch::nn::SequentialImpl);
  auto copy = is_sequential ? copy_children_once(*module.as<torch::nn::Sequential>(), device)
                            : module.clone(device);
  if (distinct_parameters(*copy) != distinct_parameters(module)) {
    refuse("gvi: cloning ", module.name(),
           " would untie its shared layers; tie them in its reset()");
  }
  copy_flags(module, *copy);
  return copy;
}

}  // namespace gvi::detail
