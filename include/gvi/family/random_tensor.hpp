#pragma once

#include "gvi/family/prior.hpp"

// Random parameters as modules. Each block owns a copy of its posterior and of its prior.
namespace gvi {

struct BlockOptions {
  FamilyFactory family = mean_field();
  Prior prior = GaussianPrior();
  double initial_scale = 0.006737946999085467;  // the posterior's starting sd, exp(-5)
};

/// One block of random parameters: its posterior and its prior. Any module that registers one is a
/// Bayesian layer, and the objective finds it.
class RandomTensorImpl final : public detail::CheckedModule<RandomTensorImpl> {
 public:
  /// The posterior starts at `mean`, of any shape. Its first `groups` slices are independent.
  explicit RandomTensorImpl(const Tensor& mean, const BlockOptions& options = {},
                            std::int64_t groups = 1);
  void reset() override;
  void pretty_print(std::ostream& out) const override {
    out << "gvi::RandomTensor(" << at::IntArrayRef(shape_) << ")";
  }
  std::vector<std::int64_t> saved_layout() const override { return shape_; }

  /// One differentiable draw. Within one gvi::forward draw, every call returns the same.
  Tensor forward() const;
  /// `count` independent differentiable draws, along a new first dimension.
  Tensor sample(std::int64_t count) const;
  Tensor mean() const { return family_->mean().view(shape_); }

  at::IntArrayRef shape() const { return shape_; }
  const Family& family() const { return family_; }
  const Prior& prior() const { return prior_; }
  /// Takes a copy of `prior`. FittedPrior(family()) makes today's posterior tomorrow's prior.
  void set_prior(const Prior& prior);

 private:
  std::vector<std::int64_t> shape_;
  Family family_;
  Prior prior_;
};
TORCH_MODULE(RandomTensor);

/// The random tensors under `module`, in order of registration and each once, with their paths.
std::vector<std::pair<std::string, RandomTensor>> random_tensors(
    const std::shared_ptr<torch::nn::Module>& module);
template <class Impl>
auto random_tensors(const torch::nn::ModuleHolder<Impl>& module) {
  return random_tensors(module.ptr());
}

}  // namespace gvi
