#include "inference/train/distributed.hpp"

#include <numeric>

#include "base/error.hpp"

namespace gvi::detail {
namespace {

class DistributedStep final : public Step {
 public:
  DistributedStep(std::unique_ptr<Step> local, Cluster cluster, const Shard& shard)
      : Step({}), local_(std::move(local)), cluster_(std::move(cluster)), shard_(shard) {
    parameters = local_->parameters;
    gradients = local_->gradients;
    buffers = local_->buffers;
    std::vector<std::int64_t> sizes{2};  // the two terms travel with the gradient
    torch::ScalarType dtype = torch::kFloat32;
    for (const Tensor& gradient : gradients) {
      sizes.push_back(gradient.numel());
      dtype = c10::promoteTypes(dtype, gradient.scalar_type());
    }
    message_ = torch::empty({std::reduce(sizes.begin(), sizes.end())}, dtype);
    parts_ = message_.split_with_sizes(sizes);
  }

  StepValue gradient(std::span<const std::int64_t> batch) override {
    own_.clear();
    for (const std::int64_t row : batch) {
      if (row >= shard_.first && row < shard_.first + shard_.count)
        own_.push_back(row - shard_.first);
    }
    StepValue value;
    std::string failure;
    try {
      if (!own_.empty()) value = local_->gradient(own_);
    } catch (const NumericalError& error) {  // every rank must hear of it, and retry together
      failure = error.what();
      value.loss = NAN;
    }
    parts_[0].copy_(torch::tensor({value.loss, value.divergence}, torch::kFloat64));
    for (std::size_t i = 0; i < gradients.size(); ++i)
      parts_[i + 1].view_as(gradients[i]).copy_(gradients[i]);
    cluster_.sum(
        message_.mul_(static_cast<double>(own_.size()) / static_cast<double>(batch.size())));
    if (!failure.empty()) throw NumericalError(failure);
    for (std::size_t i = 0; i < gradients.size(); ++i)
      gradients[i].copy_(parts_[i + 1].view_as(gradients[i]));
    return {.loss = parts_[0][0].item<double>(), .divergence = parts_[0][1].item<double>()};
  }

  void project() override { local_->project(); }

 private:
  std::unique_ptr<Step> local_;
  Cluster cluster_;
  Shard shard_;
  std::vector<std::int64_t> own_;
  Tensor message_;
  std::vector<Tensor> parts_;
};

}  // namespace

Shard shard_of(const Cluster& cluster, std::int64_t own_rows) {
  require(cluster.rank >= 0 && cluster.rank < cluster.size && (cluster.size == 1 || cluster.sum),
          "gvi::Cluster", "rank", cluster.rank, "from 0 to size - 1, with a sum function");
  if (cluster.size == 1) return {.first = 0, .count = own_rows, .total = own_rows};
  const Tensor counts = torch::zeros({cluster.size}, torch::kFloat64);
  counts[cluster.rank] = own_rows;
  cluster.sum(counts);
  return {.first = counts.slice(0, 0, cluster.rank).sum().item<std::int64_t>(),
          .count = own_rows,
          .total = counts.sum().item<std::int64_t>()};
}

std::unique_ptr<Step> distribute(std::unique_ptr<Step> local, const Cluster& cluster,
                                 const Shard& shard) {
  return std::make_unique<DistributedStep>(std::move(local), cluster, shard);
}

}  // namespace gvi::detail
