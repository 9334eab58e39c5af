#include "base/error.hpp"
#include "inference/train/distributed.hpp"
#include "state.hpp"

namespace gvi::detail {
namespace {

/// Rank 0's rows of `width` numbers. The other ranks' `values` are not read.
Tensor broadcast(const Cluster& cluster, const Tensor& values, std::int64_t width) {
  return gather_rows(cluster, cluster.rank == 0 ? values.to(torch::kFloat64).reshape({-1, width})
                                                : torch::empty({0, width}, torch::kFloat64));
}

/// Rank 0 reads the whole table, and tells the others its encoding and overview.
Dataset agree(const std::filesystem::path& file, const ReadOptions& read,
              const EncodingOptions& columns, const Settings& settings, const RunOptions& run) {
  const Cluster& cluster = run.cluster;
  Overview own;
  std::string json;
  if (cluster.rank == 0) {
    const Dataset all = make_dataset(read_table(file, read), columns, settings, run);
    own = overview_of(all, resolve(settings, all.encoding));
    json = all.encoding.to_json();
  }
  const Tensor characters =
      broadcast(cluster, torch::from_blob(json.data(), {std::ssize(json)}, torch::kUInt8), 1)
          .to(torch::kUInt8);
  Dataset data;
  data.encoding =
      Encoding::from_json({static_cast<const char*>(characters.data_ptr()), characters.nbytes()});
  const auto scaling = [&](const Scaling& s) {
    return Scaling{.shift = broadcast(cluster, s.shift, 1).flatten(),
                   .scale = broadcast(cluster, s.scale, 1).flatten()};
  };
  data.whole = {
      .rows = broadcast(cluster, torch::full({1}, own.rows, torch::kLong), 1).item<std::int64_t>(),
      .inputs = scaling(own.inputs),
      .targets = scaling(own.targets),
      .sample = broadcast(cluster, own.sample, std::ssize(data.encoding.input_names()))};
  return data;
}

}  // namespace

Tensor gather_rows(const Cluster& cluster, const Tensor& rows) {
  if (cluster.size == 1) return rows;
  const Shard shard = shard_of(cluster, rows.size(0));
  const Tensor all = rows.new_zeros({shard.total, rows.size(1)});
  all.narrow(0, shard.first, shard.count).copy_(rows);
  cluster.sum(all);
  return all;
}

Dataset make_shard(const std::filesystem::path& file, const ReadOptions& read,
                   const EncodingOptions& columns, const Settings& settings,
                   const RunOptions& run) {
  if (file == "-")
    refuse("a distributed fit needs a file that every rank can read, not standard input");
  Dataset data = agree(file, read, columns, settings, run);
  const std::int64_t total = overview_of(data, settings).rows;
  if (total < run.cluster.size)
    refuse("there are ", total, " rows for ", run.cluster.size, " ranks");
  const std::int64_t first = total * run.cluster.rank / run.cluster.size;
  const std::int64_t end = total * (run.cluster.rank + 1) / run.cluster.size;
  data.x = torch::empty({end - first, std::ssize(data.encoding.input_names())}, torch::kFloat64);
  data.y = torch::empty({end - first, std::ssize(data.encoding.target_names())}, torch::kFloat64);
  data.lines = torch::empty({end - first}, torch::kLong);

  TableReader reader(file, read);
  for (std::int64_t seen = 0; seen < end;) {
    const auto table = reader.next(8192);
    if (!table)
      refuse(file.string(), " has fewer rows on rank ", run.cluster.rank, " than on rank 0");
    const Dataset chunk = encode_rows(*table, data.encoding, {});
    const std::int64_t from = std::max(first, seen);
    const std::int64_t count = std::min(end, seen + chunk.rows()) - from;
    for (const auto field : {&Dataset::x, &Dataset::y, &Dataset::lines}) {
      if (count > 0)
        (data.*field)
            .narrow(0, from - first, count)
            .copy_((chunk.*field).narrow(0, from - seen, count));
    }
    seen += chunk.rows();
  }
  return data;
}

}  // namespace gvi::detail
