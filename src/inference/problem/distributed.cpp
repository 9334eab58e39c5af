#include "inference/problem/distributed.hpp"

#include <numeric>

namespace gvi::detail {
namespace {

class DistributedStep final : public Step {
 public:
  DistributedStep(std::unique_ptr<Step> local, Cluster cluster, const Shard& shard,
                  std::int64_t least_rows)
      : Step({}),
        local_(std::move(local)),
        cluster_(std::move(cluster)),
        shard_(shard),
        least_rows_(least_rows) {
    parameters = local_->parameters;
    gradients = local_->gradients;
    buffers = local_->buffers;
    std::vector<std::int64_t> sizes{header_size};
    torch::ScalarType dtype = torch::kFloat32;
    for (const Tensor& gradient : gradients) {
      sizes.push_back(gradient.numel());
      dtype = c10::promoteTypes(dtype, gradient.scalar_type());
    }
    for (const auto& [name, buffer] : buffers) sizes.push_back(buffer.numel());
    message_ = torch::empty({std::reduce(sizes.begin(), sizes.end())}, dtype);
    parts_ = message_.split_with_sizes(sizes);
  }

  StepValue gradient(std::span<const std::int64_t> batch) override {
    take_own_rows(batch);
    local_->divergence_factor = divergence_factor;
    std::vector<Tensor> before;
    before.reserve(buffers.size());
    for (const auto& [name, buffer] : buffers) before.push_back(buffer.clone());
    StepValue value;
    std::exception_ptr failure;
    bool is_fatal = false;
    try {
      if (!own_.empty()) value = local_->gradient(own_);
    } catch (const NumericalError&) {  // every rank must hear of it, and retry together
      failure = std::current_exception();
      value.loss = NAN;
    } catch (...) {
      failure = std::current_exception();
      is_fatal = true;
    }

    parts_[0].copy_(
        torch::tensor({value.loss, value.divergence, 1.0, is_fatal ? 1.0 : 0.0}, torch::kFloat64));
    for (std::size_t i = 0; i < gradients.size(); ++i) gradient_part(i).copy_(gradients[i]);
    for (std::size_t i = 0; i < buffers.size(); ++i) {
      const Tensor was = before[i].to(message_.options());
      const Tensor now = buffers[i].second.to(message_.options());
      buffer_part(i).copy_((now - was).masked_fill(now == was, 0));  // it may hold infinities
    }
    cluster_.sum(message_.mul_(static_cast<double>(own_.size())));
    if (failure && (is_fatal || parts_[0][3].item<double>() == 0)) std::rethrow_exception(failure);
    if (parts_[0][3].item<double>() > 0) throw std::runtime_error("another rank failed");
    message_.div_(std::max(parts_[0][2].item<double>(), 1.0));
    for (std::size_t i = 0; i < gradients.size(); ++i) gradients[i].copy_(gradient_part(i));
    for (std::size_t i = 0; i < buffers.size(); ++i) {
      const Tensor change = before[i].is_floating_point() ? buffer_part(i) : buffer_part(i).round();
      buffers[i].second.copy_(before[i] + change.to(before[i].device()));
    }
    return {.loss = parts_[0][0].item<double>(), .divergence = parts_[0][1].item<double>()};
  }

  void begin_epoch() override { local_->begin_epoch(); }
  void project() override { local_->project(); }

 private:
  /// The loss, the divergence, the rows, and whether a rank failed beyond a retry.
  static constexpr std::int64_t header_size = 4;

  void take_own_rows(std::span<const std::int64_t> batch) {
    own_.clear();
    for (const std::int64_t row : batch) {
      if (row >= shard_.first && row < shard_.first + shard_.count)
        own_.push_back(row - shard_.first);
    }
    if (std::ssize(own_) < least_rows_) own_.clear();
  }

  Tensor gradient_part(std::size_t i) const { return parts_[1 + i].view_as(gradients[i]); }
  Tensor buffer_part(std::size_t i) const {
    return parts_[1 + gradients.size() + i].view_as(buffers[i].second);
  }

  std::unique_ptr<Step> local_;
  Cluster cluster_;
  Shard shard_;
  std::int64_t least_rows_;
  std::vector<std::int64_t> own_;
  Tensor message_;
  std::vector<Tensor> parts_;
};

}  // namespace

std::unique_ptr<Step> distribute(std::unique_ptr<Step> local, const Cluster& cluster,
                                 const Shard& shard, std::int64_t least_rows) {
  return std::make_unique<DistributedStep>(std::move(local), cluster, shard, least_rows);
}

}  // namespace gvi::detail
