#pragma once

#include <utility>
#include <vector>

#include "gvi/nn/forward.hpp"
#include "gvi/nn/layer.hpp"

namespace gvi::detail {

/// The draws of one trip through a network.
class Pass {
 public:
  /// The estimator must be resolved. With `ambient`, the pass is current() while it lives, which is
  /// how it reaches layers through a user's own `forward`.
  explicit Pass(const ForwardOptions& options, bool ambient = false);
  ~Pass();
  Pass(const Pass&) = delete;
  Pass& operator=(const Pass&) = delete;

  static Pass* current();

  const ForwardOptions& options() const { return options_; }
  /// Whether a layer may integrate out this block row by row. That is wrong for a second use.
  bool claim_local(const RandomTensorImpl& block);
  /// [draws, groups, size], the same at every call.
  Tensor weights(const RandomTensorImpl& block);
  /// Draws from the activation's Gaussians.
  Tensor sample(const Activation& activation) const;

 private:
  ForwardOptions options_;
  Pass* outer_;
  std::vector<const RandomTensorImpl*> claimed_;
  std::vector<std::pair<const RandomTensorImpl*, Tensor>> drawn_;
};

}  // namespace gvi::detail
