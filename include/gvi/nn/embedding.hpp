#pragma once

#include <torch/nn/modules/embedding.h>

#include <cstdint>
#include <ostream>

#include "gvi/nn/layer.hpp"

namespace gvi {

/// A lookup table of random vectors, as one block of shape `[entries, width]`.
class BayesEmbeddingImpl final : public detail::LayerModule<BayesEmbeddingImpl> {
 public:
  BayesEmbeddingImpl(std::int64_t entries, std::int64_t width, const BlockOptions& options = {});
  /// Centres the posterior on a trained table. Its padding entry stays as it is, with no noise.
  /// `max_norm` rewrites weights in place, and is refused.
  explicit BayesEmbeddingImpl(const torch::nn::Embedding& trained,
                              const BlockOptions& options = {});
  void pretty_print(std::ostream& out) const override;
  void reset() override;

  /// The output under one draw from the posterior, in `eval()` too.
  Tensor forward(const Tensor& x) { return draw_output(x); }

 private:
  detail::Activation propagate(const Tensor& h, detail::Pass& pass) const override;
  std::int64_t entries_;
  std::int64_t width_;
  std::int64_t padding_index_ = -1;
  Tensor padding_;
};
TORCH_MODULE(BayesEmbedding);

}  // namespace gvi
