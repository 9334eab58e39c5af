#pragma once

#include <algorithm>
#include <span>

#include "base/error.hpp"
#include "gvi/piece.hpp"

namespace gvi::detail {

[[noreturn]] inline void refuse_state(const auto&... why) {
  refuse("gvi: the state to resume from belongs to another model or run, or to another optimiser",
         why...);
}

/// Copies `saved` into `own`, or changes nothing if their shapes differ.
inline void copy_state(const NamedTensors& own, std::span<const Tensor> saved) {
  const auto same_shape = [](const auto& item, const Tensor& t) {
    return item.second.sizes() == t.sizes();
  };
  if (!std::ranges::equal(own, saved, same_shape)) refuse_state();
  for (std::size_t i = 0; i < saved.size(); ++i) own[i].second.detach().copy_(saved[i]);
}

}  // namespace gvi::detail
