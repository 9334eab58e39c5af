#include "inference/run/cluster.hpp"

#include "base/error.hpp"
#include "base/parallel.hpp"

namespace gvi::detail {
namespace {

bool is_alone(const Cluster& cluster) {
  require(cluster.rank >= 0 && cluster.rank < cluster.size && (cluster.size == 1 || cluster.sum),
          "gvi::Cluster", "rank", cluster.rank, "from 0 to size - 1, with a sum function");
  return cluster.size == 1;
}

}  // namespace

Shard shard_of(const Cluster& cluster, std::int64_t own_rows) {
  if (is_alone(cluster)) return {.first = 0, .count = own_rows, .total = own_rows};
  const Tensor counts = torch::zeros({cluster.size}, torch::kFloat64);
  counts[cluster.rank] = own_rows;
  cluster.sum(counts);
  return {.first = counts.slice(0, 0, cluster.rank).sum().item<std::int64_t>(),
          .count = own_rows,
          .total = counts.sum().item<std::int64_t>()};
}

Tensor gather_rows(const Cluster& cluster, const Tensor& rows) {
  if (is_alone(cluster)) return rows;
  const Shard shard = shard_of(cluster, rows.size(0));
  const Tensor all = rows.new_zeros({shard.total, rows.size(1)});
  all.narrow(0, shard.first, shard.count).copy_(rows);
  cluster.sum(all);
  return all;
}

Data thinned(const Cluster& cluster, const Data& data, std::int64_t count) {
  const Shard shard = shard_of(cluster, data.x.size(0));
  const std::int64_t stride = (shard.total + count - 1) / count;
  const std::int64_t start = (stride - shard.first % stride) % stride;
  return {.x = data.x.slice(0, start, std::nullopt, stride),
          .y = data.y.slice(0, start, std::nullopt, stride)};
}

bool on_any_rank(const Cluster& cluster, bool holds) {
  if (is_alone(cluster)) return holds;
  const Tensor count = torch::full({1}, holds ? 1 : 0, torch::kFloat64);
  cluster.sum(count);
  return count.item<double>() > 0;
}

void together(const Cluster& cluster, const std::function<void()>& work) {
  if (is_alone(cluster)) return work();
  std::exception_ptr failure;
  bool is_bad_input = false;
  try {
    work();
  } catch (const std::invalid_argument&) {
    failure = std::current_exception();
    is_bad_input = true;
  } catch (...) {
    failure = std::current_exception();
  }
  if (!on_any_rank(cluster, failure != nullptr)) return;
  is_bad_input = on_any_rank(cluster, is_bad_input);
  if (failure) std::rethrow_exception(failure);
  if (is_bad_input) refuse("another rank refused its input");
  throw std::runtime_error("another rank failed");
}

}  // namespace gvi::detail

void gvi::Team::share(std::int64_t count, std::int64_t threads,
                      const std::function<void(std::int64_t, std::int64_t)>& work) const {
  detail::together(cluster, [&] {
    detail::run_jobs(threads, static_cast<int>(threads), [&](std::int64_t thread) {
      for (std::int64_t item = cluster.rank + thread * cluster.size; item < count;
           item += threads * cluster.size)
        work(item, thread);
    });
  });
}

void gvi::Team::gather(const Tensor& items) const {
  if (cluster.size == 1) return;
  for (std::int64_t item = 0; item < items.size(0); ++item) {
    if (item % cluster.size != cluster.rank) items[item].zero_();
  }
  cluster.sum(items);
}
