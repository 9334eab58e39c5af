#include "gvi/nn/embedding.hpp"

#include "base/error.hpp"
#include "gvi/random.hpp"
#include "layers/nn/pass.hpp"

namespace gvi {

BayesEmbeddingImpl::BayesEmbeddingImpl(std::int64_t entries, std::int64_t width,
                                       const BlockOptions& options)
    : entries_(detail::positive("gvi::BayesEmbedding", "entries", entries)),
      width_(detail::positive("gvi::BayesEmbedding", "width", width)) {
  adopt(RandomTensor(0.1 * normal({entries, width}), options));
}

BayesEmbeddingImpl::BayesEmbeddingImpl(const torch::nn::Embedding& trained,
                                       const BlockOptions& options)
    : entries_(trained->weight.size(0)), width_(trained->weight.size(1)) {
  if (trained->options.max_norm()) detail::refuse("gvi::BayesEmbedding: max_norm is not supported");
  adopt(RandomTensor(trained->weight, options));
  if (const auto index = trained->options.padding_idx()) {
    padding_index_ = *index < 0 ? *index + entries_ : *index;
    padding_ = register_buffer("padding", trained->weight[padding_index_].detach().clone());
  }
}

void BayesEmbeddingImpl::reset() {
  LayerModule::reset();
  if (padding_.defined()) padding_ = register_buffer("padding", padding_.clone());
}

void BayesEmbeddingImpl::pretty_print(std::ostream& out) const {
  out << "gvi::BayesEmbedding(entries=" << entries_ << ", width=" << width_ << ")";
}

detail::Activation BayesEmbeddingImpl::propagate(const Tensor& h, detail::Pass& pass) const {
  const auto look_up = [](const Tensor& x, const Tensor& table) {
    return torch::embedding(table, x);
  };
  const Tensor vectors =
      detail::for_each_draw(h, pass.weights(*block).reshape({-1, entries_, width_}), look_up);
  if (!padding_.defined()) return {vectors};
  return {torch::where((h == padding_index_).unsqueeze(-1), padding_, vectors)};
}

}  // namespace gvi
