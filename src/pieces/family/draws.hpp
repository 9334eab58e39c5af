#pragma once

#include "gvi/family/random_tensor.hpp"

namespace gvi::detail {

/// One set of draws for each block that asks, so that a block used twice sees the same values.
class BlockDraws {
 public:
  enum class Kind : std::uint8_t {
    independent,
    mirrored,  ///< In pairs about the mean where that is possible, which steadies their average.
    mean,      ///< The posterior mean alone.
  };

  /// With `ambient`, it is current() while it lives.
  BlockDraws(std::int64_t count, Kind kind, bool ambient) : count_(count), kind_(kind) {
    if (ambient) current_ = this;
  }
  ~BlockDraws() { current_ = outer_; }
  BlockDraws(const BlockDraws&) = delete;
  BlockDraws& operator=(const BlockDraws&) = delete;

  /// What RandomTensor::forward draws from on this thread, or null.
  static BlockDraws* current() { return current_; }

  /// [draws, groups, size], the same at every call.
  Tensor of(const RandomTensorImpl& block) {
    for (const auto& [owner, values] : drawn_) {
      if (owner == &block) return values;
    }
    // A first use with no graph must not cut off the gradients of later ones.
    const torch::AutoGradMode graph(with_graph_ || torch::GradMode::is_enabled());
    const FamilyBase& family = *block.family();
    Tensor values;
    if (kind_ == Kind::mean) {
      values = family.mean().unsqueeze(0);
    } else if (kind_ == Kind::mirrored && count_ % 2 == 0 && family.gaussian()) {
      const Tensor half = family.sample(count_ / 2);
      values = torch::cat({half, 2 * family.mean() - half});
    } else {
      values = family.sample(count_);
    }
    return drawn_.emplace_back(&block, values).second;
  }

 private:
  static inline thread_local BlockDraws* current_ = nullptr;

  std::int64_t count_;
  Kind kind_;
  BlockDraws* outer_ = current_;
  bool with_graph_ = torch::GradMode::is_enabled();
  std::vector<std::pair<const RandomTensorImpl*, Tensor>> drawn_;
};

}  // namespace gvi::detail
