#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <ostream>

#include "gvi/gp/kernel.hpp"
#include "gvi/nn/layer.hpp"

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

  /// The output under one draw from the posterior, in `eval()` too.
  Tensor forward(const Tensor& x) { return draw_output(x); }

 private:
  detail::Activation propagate(const Tensor& h, detail::Pass& pass) const override;
  bool marginalises() const override;
  detail::Workload workload() const override;
  std::optional<Message> remark(std::int64_t number) const override;
  bool shift_outputs(const Tensor& offsets) override;
  void register_tensors();
  Tensor factorise(const Tensor& gram) const;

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

}  // namespace gvi
