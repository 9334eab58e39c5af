#include "layers/step.hpp"
#include "gvi/nn/bayesian.hpp"

#include <unordered_set>

namespace gvi::detail {

NamedTensors trainable_parameters(const torch::nn::Module& module, bool recurse) {
  std::unordered_set<const void*> seen;
  for (const Tensor& parameter : stand_ins(module)) seen.insert(parameter.unsafeGetTensorImpl());
  NamedTensors all = module.named_parameters(recurse).pairs();
  std::erase_if(all, [&](const auto& item) {
    return !item.second.requires_grad() || !seen.insert(item.second.unsafeGetTensorImpl()).second;
  });
  return all;
}

}  // namespace gvi::detail
