#pragma once

#include <functional>

#include "gvi/train/algorithm.hpp"

/// What ranks do together. Every rank must make the same calls, in the same order.
namespace gvi::detail {

/// Rows are numbered through the ranks in order. This rank has `count` of them, from `first`.
struct Shard {
  std::int64_t first;
  std::int64_t count;
  std::int64_t total;
};

Shard shard_of(const Cluster& cluster, std::int64_t own_rows);

/// Every rank's float64 rows, in order.
Tensor gather_rows(const Cluster& cluster, const Tensor& rows);

/// This rank's part of at most `count` rows that are evenly spaced over all the ranks'. It may be
/// empty.
Data thinned(const Cluster& cluster, const Data& data, std::int64_t count);

bool on_any_rank(const Cluster& cluster, bool holds);

/// Runs `work`, which must not itself call on the other ranks. If it throws on any, it does on all.
void together(const Cluster& cluster, const std::function<void()>& work);

}  // namespace gvi::detail
