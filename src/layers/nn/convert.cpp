#include "gvi/nn/convert.hpp"

#include <algorithm>
#include <map>
#include <optional>

#include "base/error.hpp"
#include "gvi/nn/conv.hpp"
#include "gvi/nn/embedding.hpp"
#include "gvi/nn/linear.hpp"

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

}  // namespace

nn::Sequential to_bayesian(const nn::Sequential& trained, Convert which,
                           const BlockOptions& options) {
  std::map<const nn::Module*, nn::AnyModule> copies;
  bool converted = false;
  for (auto child = trained->end(); child != trained->begin();) {
    --child;
    const auto [entry, fresh] = copies.try_emplace(child->ptr().get());
    if (!fresh) continue;
    if ((which == Convert::all_layers || !converted) &&
        convert_child(*child, options, entry->second)) {
      converted = true;
    } else {
      entry->second = child->clone();
    }
  }
  if (!converted) {
    detail::refuse(
        "gvi::to_bayesian: the network has no Linear, Conv1d, Conv2d or Embedding child");
  }
  nn::Sequential result;
  for (const auto& child : trained->named_children()) {
    result->push_back(child.key(), copies.at(child.value().get()));
  }
  result->train(trained->is_training());
  return result;
}

}  // namespace gvi
