#pragma once

#include <memory>

#include "gvi/train/fit.hpp"
#include "layers/step.hpp"

namespace gvi::detail {

/// Rows are numbered through the ranks in order. This rank has `count` of them, from `first`.
struct Shard {
  std::int64_t first;
  std::int64_t count;
  std::int64_t total;
};

Shard shard_of(const Cluster& cluster, std::int64_t own_rows);

/// A step on a global batch. Each rank takes the rows that it has, and the results are averaged
/// with weights that sum to 1, so the divergence counts once.
std::unique_ptr<Step> distribute(std::unique_ptr<Step> local, const Cluster& cluster,
                                 const Shard& shard);

}  // namespace gvi::detail
