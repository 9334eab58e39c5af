#include "inference/optimiser/weight_buckets.hpp"

#include "base/messages.hpp"
#include "gvi/random.hpp"
#include "inference/optimiser/weight_rule.hpp"

namespace gvi::detail {

double WeightBuckets::prior_sd_of(const Tensor& parameter) {
  const WeightTraits& traits = place_of(parameter).traits;
  if (traits.is_point) return 0;
  if (const auto* gaussian = prior_.as<GaussianPriorImpl>()) return gaussian->scale();
  if (!prior_)
    return usual_prior_sd(traits.whole_shape.empty() ? parameter.sizes() : traits.whole_shape);
  const RandomScope scope(0);  // for any other prior, this only bounds the posterior's sd
  return 2 * prior_->sample(4096, torch::zeros({1, 1})).std().item<double>();
}

void WeightBuckets::add_part(WeightBucket& bucket, const Tensor& parameter) {
  if (!parameter.is_floating_point())
    refuse("gvi::VariationalAdam: a parameter's dtype is ", parameter.dtype());
  WeightPlace& place = place_of(parameter);
  place.bucket = &bucket;
  place.index = bucket.parts.size();
  const std::int64_t offset =
      bucket.parts.empty() ? 0 : bucket.parts.back().offset + bucket.parts.back().parameter.numel();
  bucket.parts.push_back({parameter, offset, host_scalar(prior_sd_of(parameter))});
  const auto& whole = place.traits.whole_shape;
  bucket.whole_size +=
      static_cast<double>(whole.empty() ? parameter.numel() : c10::multiply_integers(whole));
  bucket.shard = std::max(bucket.shard, place.traits.shard);
}

void WeightBuckets::make_state(WeightBucket& bucket) const {
  const auto* gaussian = prior_.as<GaussianPriorImpl>();
  bucket.mean = bucket.values().clone();
  bucket.prior_mean =
      prior_ ? torch::full_like(bucket.mean, gaussian != nullptr ? gaussian->mean() : 0)
             : bucket.mean.clone();
  constexpr double first_curvature = 1e-3;
  bucket.curvature = torch::full_like(bucket.mean, first_curvature);
  bucket.first = torch::zeros_like(bucket.mean);
  bucket.second = torch::zeros_like(bucket.mean);
}

Tensor WeightBucket::values() const {
  std::vector<Tensor> all;
  all.reserve(parts.size());
  for (const Part& part : parts) all.push_back(part.parameter);
  return at::flatten_dense_tensors(all).to(
      c10::promoteTypes(all[0].scalar_type(), torch::kFloat32));
}

void WeightBuckets::adopt(const std::vector<torch::optim::OptimizerParamGroup>& groups,
                          bool shares) {
  const auto known = std::ssize(all_);
  for (std::size_t group = 0; group < groups.size(); ++group) {
    for (const Tensor& parameter : groups[group].params()) {
      if (const WeightBucket* home = place_of(parameter).bucket;
          home != nullptr && home->mean.defined() && home->mean.device() != parameter.device())
        refuse(
            "gvi::VariationalAdam: a parameter has moved to another device; move the module "
            "before it trains");
      if (!parameter.requires_grad() || place_of(parameter).bucket != nullptr) continue;
      const auto like =
          std::find_if(all_.begin() + known, all_.end(), [&](const WeightBucket& bucket) {
            return shares && bucket.group == group &&
                   bucket.parts[0].parameter.options().type_equal(parameter.options()) &&
                   bucket.parts[0].parameter.device() == parameter.device();
          });
      WeightBucket& bucket = like != all_.end() ? *like : all_.emplace_back();
      bucket.group = group;
      add_part(bucket, parameter);
    }
  }
  if (all_.empty()) refuse("gvi::VariationalAdam: no parameter requires a gradient");
  std::for_each(all_.begin() + known, all_.end(),
                [&](WeightBucket& bucket) { make_state(bucket); });
}

double WeightBuckets::whole_size() const {
  double total = 0;
  for (const WeightBucket& bucket : all_) total += bucket.whole_size;
  return total;
}

bool WeightBuckets::has_gradient() const {
  return std::ranges::any_of(all_, [](const WeightBucket& bucket) {
    return std::ranges::any_of(bucket.parts, &FlatWeights::Part::has_gradient);
  });
}

void WeightBuckets::require_finite_gradients() const {
  for (const WeightBucket& bucket : all_) {
    std::vector<Tensor> all;
    for (const FlatWeights::Part& part : bucket.parts) {
      if (part.has_gradient() && part.parameter.is_cpu()) all.push_back(part.parameter.grad());
    }
    if (all.size() > 1 && !fused::is_fusable(bucket) &&
        std::ranges::none_of(all, &Tensor::is_sparse))
      all = {at::flatten_dense_tensors(all)};
    if (!std::ranges::all_of(all, fused::is_finite))
      throw NumericalError(
          "the gradient is not finite, so no step was taken; check the batch for NaN, or lower "
          "the learning rate");
  }
}

}  // namespace gvi::detail
