#pragma once

#include <memory>

#include "inference/run/cluster.hpp"
#include "layers/step.hpp"

namespace gvi::detail {

/// A step on a global batch. Each rank takes the rows that it has, and the gradients and the
/// buffers' changes are averaged with weights that sum to 1, so the divergence counts once. A rank
/// with fewer than `least_rows` of a batch sits it out.
std::unique_ptr<Step> distribute(std::unique_ptr<Step> local, const Cluster& cluster,
                                 const Shard& shard, std::int64_t least_rows = 1);

}  // namespace gvi::detail
