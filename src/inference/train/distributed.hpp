#pragma once

#include <memory>

#include "inference/train/step.hpp"

namespace gvi::detail {

/// Rows are numbered through the ranks in order. This rank has `count` of them, from `first`.
struct Share {
  std::int64_t first;
  std::int64_t count;
  std::int64_t total;
};

Share share_of(const Cluster& cluster, std::int64_t own_rows);

/// A step on a global batch. Each rank takes the rows that it has, and the results are averaged
/// with weights that sum to 1, so the divergence counts once.
std::unique_ptr<Step> distribute(std::unique_ptr<Step> local, const Cluster& cluster,
                                 const Share& share);

}  // namespace gvi::detail
