// Where VariationalAdam keeps its state. Parameters of one group, dtype and device share flat
// tensors, so that a step's operations do not grow with their number.
#pragma once

#include <deque>
#include <unordered_map>

#include "cpu/fused/weight_pass.hpp"
#include "gvi/train/variational_adam.hpp"

namespace gvi::detail {

inline Tensor host_scalar(double value) { return torch::scalar_tensor(value, torch::kFloat64); }

struct WeightBucket : fused::FlatWeights {
  /// What the parameters hold now, as one flat tensor in at least float32.
  Tensor values() const;
  /// The means as the parameters hold them, which may be in half precision.
  Tensor rounded_mean() const { return mean.to(parts[0].parameter.dtype()); }

  std::size_t group = 0;
  Tensor steps = host_scalar(0);        // Adam's
  Tensor steady_rate = host_scalar(0);  // the first step's, or -1 once a later one has differed
  double whole_size = 0;                // with the other ranks' shards
  std::int64_t shard = 0;
};

struct WeightPlace {
  const fused::FlatWeights::Part& part() const { return bucket->parts[index]; }

  WeightTraits traits;
  WeightBucket* bucket = nullptr;  // none until the parameter is trainable
  std::size_t index = 0;
  std::int64_t version = 0;  // of the parameter when it was given a draw
};

class WeightBuckets {
 public:
  explicit WeightBuckets(Prior prior) : prior_(std::move(prior)) {}

  /// Gives a posterior to each trainable parameter that has none yet. Unless `shares`, each gets a
  /// bucket of its own.
  void adopt(const std::vector<torch::optim::OptimizerParamGroup>& groups, bool shares);
  WeightPlace& place_of(const Tensor& parameter) {
    return places_[parameter.unsafeGetTensorImpl()];
  }

  /// The number of weights, with the other ranks' shards.
  double whole_size() const;
  bool has_gradient() const;
  /// It looks only at gradients on the CPU, so that nothing waits for a device.
  void require_finite_gradients() const;

  auto begin() const { return all_.begin(); }
  auto end() const { return all_.end(); }
  std::size_t size() const { return all_.size(); }
  bool empty() const { return all_.empty(); }
  const WeightBucket& operator[](std::size_t k) const { return all_[k]; }

 private:
  double prior_sd_of(const Tensor& parameter);
  void add_part(WeightBucket& bucket, const Tensor& parameter);
  void make_state(WeightBucket& bucket) const;

  Prior prior_;
  std::deque<WeightBucket> all_;
  std::unordered_map<const void*, WeightPlace> places_;
};

}  // namespace gvi::detail
