#pragma once

#include <torch/nn/modules/container/sequential.h>

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <ostream>

#include "gvi/gp/kernel.hpp"
#include "gvi/nn/layer.hpp"

/// A Gaussian process as a layer of a network, and how a fitted one takes in new rows.
namespace gvi {

struct GpLayerOptions {
  Kernel kernel = {};  // RBF if empty
  FamilyFactory family = full_covariance();
  Prior prior = GaussianPrior();  // on the whitened values; anything else is no longer that GP
  double initial_scale = 1;       // the whitened posterior's starting sd
  Tensor mean_weights = {};       // [inputs, outputs]: a fixed linear mean, zero if undefined
  bool learn_inducing = true;
  double jitter = 1e-6;  // added to Kzz's diagonal, and raised tenfold until it factorises
};

/// A sparse variational Gaussian process, whitened: u = chol(Kzz) v. The block holds v, one group
/// per output. The layer takes the dtype of its inducing points, and casts its input to it.
/// Hensman et al. (2015); Salimbeni and Deisenroth (2017).
class GpLayerImpl final : public detail::LayerModule<GpLayerImpl> {
 public:
  /// `inducing` is `[points, inputs]`; see inducing_points().
  GpLayerImpl(const Tensor& inducing, std::int64_t outputs, const GpLayerOptions& options = {});
  void reset() override;
  void pretty_print(std::ostream& out) const override;

  const Kernel& kernel() const { return kernel_; }
  const Tensor& inducing() const { return inducing_; }
  /// The largest jitter that a factorisation has needed beyond the option's; 0 if none has.
  double raised_jitter() const { return *raised_jitter_; }

  /// The output under one function from the posterior. While it trains, in `train()` with autograd
  /// on, each row is only drawn from its marginal, as it is if the kernel has no random features.
  Tensor forward(const Tensor& x);
  /// The posterior's mean, `[rows, outputs]`, and its covariance across the rows, `[outputs, rows,
  /// rows]`. The family must be Gaussian.
  std::pair<Tensor, Tensor> joint_moments(const Tensor& x) const;

 private:
  friend std::int64_t carry_over(const torch::nn::Sequential& network, const Tensor& x,
                                 std::optional<std::int64_t> count);

  /// Adds inducing points, and changes no prediction. The family must be a built-in Gaussian, and
  /// autograd must be off. The caller sets the block's new prior.
  void add_points(const Tensor& points);
  detail::Activation propagate(const Tensor& h, detail::Pass& pass) const override;
  bool marginalises() const override;
  detail::Workload workload() const override;
  std::optional<Message> remark(std::int64_t number) const override;
  bool shift_outputs(const Tensor& offsets) override;
  void register_tensors();
  Tensor factorise(const Tensor& gram) const;
  /// `x` is `[..., inputs]`, and `values` is `[..., outputs]`.
  Tensor with_prior_mean(const Tensor& values, const Tensor& x) const;
  Tensor function_values(const Tensor& h, detail::Pass& pass) const;

  Kernel kernel_;
  Tensor inducing_;
  Tensor mean_weights_;
  Tensor mean_offsets_;
  std::int64_t outputs_;
  double jitter_;
  std::shared_ptr<std::atomic<double>> raised_jitter_;
};
TORCH_MODULE(GpLayer);

/// k-means centres of the rows of `x`, in float64, whatever their order. There are fewer than
/// `count` if `x` has fewer distinct rows.
Tensor inducing_points(const Tensor& x, std::int64_t count);

/// Readies a fitted network for the new rows `x`: each posterior becomes its block's prior, and all
/// else is frozen. Each GP layer gains as many inducing points as the rows call for, or else
/// `count` (Bui et al. 2017). Returns that number. Then fit a new Objective to the new rows alone.
std::int64_t carry_over(const torch::nn::Sequential& network, const Tensor& x,
                        std::optional<std::int64_t> count = {});

}  // namespace gvi
