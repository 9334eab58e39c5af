#include "base/error.hpp"
#include "choose/choose.hpp"
#include "file/serialise.hpp"
#include "fit/fit.hpp"
#include "inference/run/cluster.hpp"

namespace gvi::detail {
namespace {

/// Rank 0's rows of `width` numbers. The other ranks' `values` are not read.
Tensor broadcast(const Cluster& cluster, const Tensor& values, std::int64_t width) {
  return gather_rows(cluster, cluster.rank == 0 ? values.to(torch::kFloat64).reshape({-1, width})
                                                : torch::empty({0, width}, torch::kFloat64));
}

/// Rank 0 reads the whole table, and tells the others its encoding and overview.
PreparedTable agree(const std::filesystem::path& file, const ReadOptions& read,
                    const EncodingOptions& columns, const Settings& settings, const RunOptions& run,
                    int rules) {
  const Cluster& cluster = run.cluster;
  Overview own;
  std::string json;
  together(cluster, [&] {
    if (cluster.rank != 0) return;
    Dataset rows = make_dataset(read_table(file, read), columns, settings, run, rules);
    const Settings resolved = resolve(choose(settings, rows, run), rows.encoding);
    const PreparedTable all = prepare(std::move(rows), resolved);
    report_wild_cells(all, resolved, run);
    own = all.whole;
    json = all.data.encoding.to_json();
  });
  const auto shared = [&](std::string text) {
    const Tensor characters =
        broadcast(cluster, torch::from_blob(text.data(), {std::ssize(text)}, torch::kUInt8), 1)
            .to(torch::kUInt8);
    return std::string(static_cast<const char*>(characters.data_ptr()), characters.nbytes());
  };
  Dataset data;
  data.rules = rules;
  data.encoding = Encoding::from_json(shared(json));
  const auto scaling = [&](const Scaling& s) {
    return Scaling{.shift = broadcast(cluster, s.shift, 1).flatten(),
                   .scale = broadcast(cluster, s.scale, 1).flatten()};
  };
  const auto extent = [&](const Extent& e) {
    return Extent{.low = broadcast(cluster, e.low, 1).flatten(),
                  .high = broadcast(cluster, e.high, 1).flatten(),
                  .median = broadcast(cluster, e.median, 1).flatten()};
  };
  const auto number = [&](double value) {
    return broadcast(cluster, torch::full({1}, value, torch::kFloat64), 1).item<double>();
  };
  const Overview whole{
      .rows = broadcast(cluster, torch::full({1}, own.rows, torch::kLong), 1).item<std::int64_t>(),
      .inputs = scaling(own.inputs),
      .targets = scaling(own.targets),
      .input_extent = extent(own.input_extent),
      .target_extent = extent(own.target_extent),
      .subset = broadcast(cluster, own.subset, std::ssize(data.encoding.input_names())),
      .mean_weight = number(own.mean_weight),
      .features = Features::from_json(Json::parse(shared(own.features.to_json(true).dump())),
                                      data.encoding),
      .resolution = broadcast(cluster, own.resolution, 1).flatten(),
      .weight_unit = number(own.weight_unit)};
  return {data, whole, /*is_shard=*/true};
}

void read_own_rows(const std::filesystem::path& file, const ReadOptions& read,
                   const std::string& weight, const Cluster& cluster, std::int64_t total,
                   Dataset& data) {
  const std::int64_t first = total * cluster.rank / cluster.size;
  const std::int64_t end = total * (cluster.rank + 1) / cluster.size;
  data.x = torch::empty({end - first, std::ssize(data.encoding.input_names())}, torch::kFloat64);
  data.y = torch::empty({end - first, std::ssize(data.encoding.target_names())}, torch::kFloat64);
  data.lines = torch::empty({end - first}, torch::kLong);
  if (!weight.empty()) data.weights = torch::empty({end - first}, torch::kFloat64);

  TableReader reader(file, read);
  for (std::int64_t seen = 0; seen < end;) {
    const auto table = reader.next(8192);
    if (!table) refuse(file.string(), " has fewer rows on rank ", cluster.rank, " than on rank 0");
    const Dataset chunk = encode_rows(*table, data.encoding, {.weight = weight});
    const std::int64_t from = std::max(first, seen);
    const std::int64_t count = std::min(end, seen + chunk.rows()) - from;
    for (const auto field : {&Dataset::x, &Dataset::y, &Dataset::lines, &Dataset::weights}) {
      if (count > 0 && (data.*field).defined())
        (data.*field)
            .narrow(0, from - first, count)
            .copy_((chunk.*field).narrow(0, from - seen, count));
    }
    seen += chunk.rows();
  }
}

}  // namespace

PreparedTable prepare_shard(const std::filesystem::path& file, const ReadOptions& read,
                            const EncodingOptions& columns, const Settings& settings,
                            const RunOptions& run, int rules) {
  if (!columns.row_weights.empty()) refuse("a distributed fit takes its weights from a column");
  PreparedTable shard = agree(file, read, columns, settings, run, rules);
  const std::int64_t total = shard.whole.rows;
  if (total < run.cluster.size)
    refuse("there are ", total, " rows for ", run.cluster.size, " ranks");
  together(run.cluster,
           [&] { read_own_rows(file, read, columns.weight, run.cluster, total, shard.data); });
  if (shard.data.weights.defined()) shard.data.weights /= shard.whole.weight_unit;
  return shard;
}

}  // namespace gvi::detail
