#pragma once

#include <map>
#include <vector>

#include "gvi/nn/forward.hpp"
#include "gvi/nn/layer.hpp"
#include "layers/backend.hpp"
#include "pieces/family/draws.hpp"

namespace gvi::detail {

/// One forward pass through a network: its estimator, its draws and its backend.
class Pass {
 public:
  /// The estimator must be resolved. With `ambient`, the pass is current() while it lives, which is
  /// how it reaches layers through a user's own `forward`.
  Pass(const ForwardOptions& options, const Backend& backend, bool ambient = false);
  ~Pass();
  Pass(const Pass&) = delete;
  Pass& operator=(const Pass&) = delete;

  static Pass* current();

  const ForwardOptions& options() const { return options_; }
  const Backend& backend() const { return backend_; }
  /// Whether a layer may integrate out this block row by row. That is wrong for a second use.
  bool claim_local(const RandomTensorImpl& block);
  /// The block's values, [draws, groups, size], the same at every call.
  Tensor weights(const RandomTensorImpl& block) { return draws_.of(block); }
  /// For whatever else the block's layer draws: the same at every call.
  std::uint64_t seed_for(const RandomTensorImpl& block);
  /// The layer's output, in the precision of its posterior even under autocast.
  Activation propagate(const Layer& layer, const Tensor& h);
  /// Draws from the activation's Gaussians.
  Tensor draw(const Activation& activation) const;

 private:
  ForwardOptions options_;
  const Backend& backend_;
  BlockDraws draws_;
  Pass* outer_;
  std::vector<const RandomTensorImpl*> claimed_;
  std::map<const RandomTensorImpl*, std::uint64_t> seeds_;
};

/// Stacks output(input, weights) for each draw of the `weights`. `h` has one draw, or as many.
Tensor for_each_draw(const Tensor& h, const Tensor& weights, const auto& output) {
  const std::vector<Tensor> inputs = h.unbind();
  std::vector<Tensor> draws = weights.unbind();
  for (std::size_t i = 0; i < draws.size(); ++i)
    draws[i] = output(inputs[i % inputs.size()], draws[i]);
  return torch::stack(draws);
}

/// gvi::forward, with the fast paths of `backend`.
Latent forward(const Network& network, const Tensor& x, const ForwardOptions& options,
               const Backend& backend);

}  // namespace gvi::detail
