#pragma once

#include <barrier>
#include <future>

#include "test.hpp"

namespace gvi::test {

/// Runs `body(cluster)` as two ranks, each on a thread. The futures are ready.
template <class Body>
auto on_two_ranks(const Body& body) {
  std::barrier meeting(2);
  std::array<Tensor, 2> offers;
  const auto start = [&](int rank) {
    const auto sum = [&, rank](const Tensor& t) {
      offers[rank] = t.clone();
      meeting.arrive_and_wait();
      t.copy_(offers[0] + offers[1]);
      meeting.arrive_and_wait();
    };
    return std::async(std::launch::async, body, Cluster{.rank = rank, .size = 2, .sum = sum});
  };
  std::array results{start(0), start(1)};
  for (const auto& result : results) result.wait();
  return results;
}

/// This rank's rows, where rank 0 has the first `split`.
inline Data shard(const Data& data, const Cluster& cluster, std::int64_t split) {
  return {data.x.tensor_split(at::IntArrayRef{split})[cluster.rank],
          data.y.tensor_split(at::IntArrayRef{split})[cluster.rank]};
}

}  // namespace gvi::test
