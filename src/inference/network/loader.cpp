#include "gvi/train/loader.hpp"

#include "base/error.hpp"
#include "inference/network/problem.hpp"
#include "inference/problem/descent.hpp"

namespace gvi::detail {
namespace {

constexpr std::int64_t most_subset_rows = 2000;
constexpr double most_subset_bytes = 64e6;

/// Reads one epoch. It keeps evenly spaced rows, for the plan and for the check after the fit.
Stream count_batches(const Batches& batches, std::int64_t rows, Data& subset) {
  Stream stream{.batches = batches};
  std::vector<Tensor> x;
  std::vector<Tensor> y;
  std::int64_t stride = 0;
  std::int64_t seen = 0;
  batches([&](const Data& batch) {
    if (!batch.x.defined() || !batch.y.defined() || batch.x.dim() == 0 || batch.y.dim() == 0 ||
        batch.x.size(0) != batch.y.size(0) || batch.x.numel() == 0)
      refuse("gvi::fit: batch ", stream.steps, " (from 0) needs as many targets as rows of data");
    if (!batch.x.isfinite().all().item<bool>() || batch.y.isinf().any().item<bool>())
      refuse("gvi::fit: batch ", stream.steps, " (from 0) holds a value that is not finite");
    if (stride == 0) {
      const double share = static_cast<double>(batch.x[0].nbytes()) / most_subset_bytes;
      stride = 1 + std::max((rows - 1) / most_subset_rows,
                            static_cast<std::int64_t>(share * static_cast<double>(rows)));
    }
    // Sequences may be padded to another length in each batch. The subset has the first one's.
    if (x.empty() || (batch.x.sizes().slice(1) == x[0].sizes().slice(1) && seen < rows)) {
      const std::int64_t first = (stride - seen % stride) % stride;
      x.push_back(batch.x.slice(0, first, std::nullopt, stride).clone());
      y.push_back(batch.y.slice(0, first, std::nullopt, stride).clone());
    }
    seen += batch.x.size(0);
    stream.batch_size = std::max(stream.batch_size, batch.x.size(0));
    ++stream.steps;
  });
  // A loader may drop its last, short batch.
  require(seen <= rows && seen > rows - stream.batch_size, "gvi::fit", "the objective's rows", rows,
          text("the loader's ", seen));
  subset = {.x = torch::cat(x), .y = torch::cat(y)};
  return stream;
}

}  // namespace

FitSummary fit_batches(const Network& network, const Objective& objective, const Batches& batches,
                       const FitOptions& options) {
  if (options.cluster.size > 1 || options.weights.defined() || options.batch_size != 0)
    refuse("gvi::fit: a loader cannot be combined with a cluster, weights or a batch_size");
  Data subset;
  const Stream stream = count_batches(batches, objective->options().rows, subset);
  NetworkProblem problem(network, objective, subset, {}, options.output_dim, {});
  problem.stream = stream;
  return run(problem, stochastic_vi(options), control_of(options));
}

}  // namespace gvi::detail
