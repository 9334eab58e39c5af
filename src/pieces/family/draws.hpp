#pragma once

#include <utility>
#include <vector>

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
  BlockDraws(std::int64_t count, Kind kind, bool ambient);
  ~BlockDraws();
  BlockDraws(const BlockDraws&) = delete;
  BlockDraws& operator=(const BlockDraws&) = delete;

  /// What RandomTensor::forward draws from on this thread, or null.
  static BlockDraws* current();

  /// [draws, groups, size], the same at every call.
  Tensor of(const RandomTensorImpl& block);

 private:
  std::int64_t count_;
  Kind kind_;
  BlockDraws* outer_;
  bool with_graph_ = torch::GradMode::is_enabled();
  std::vector<std::pair<const RandomTensorImpl*, Tensor>> drawn_;
};

}  // namespace gvi::detail
