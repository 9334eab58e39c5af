#pragma once

#include "gvi/likelihood/likelihood.hpp"

// Likelihoods for real targets. Each keeps its learned noise above a floor.
namespace gvi {

struct NoiseOptions {
  double scale = 1;          // the starting or fixed scale
  bool learn = true;         // a point estimate under the same objective
  std::int64_t targets = 1;  // each has a scale of its own
  double floor = 1e-3;       // the least learned scale, as a share of `scale`
};

/// y = f + noise, with one scale per target.
class AdditiveNoise : public LikelihoodBase {
 public:
  std::int64_t targets() const final { return log_variance.size(0); }
  double noise_floor() const final { return floor_; }
  void project() final;
  Tensor start(const TargetFacts& facts) final;
  Tensor noise_log_variance() const final { return log_variance; }

  /// `[targets]`. For the Gaussian it is the sd.
  Tensor scale() const { return (0.5 * log_variance).exp(); }

  /// The log of scale², which is what the paper's optimiser steps in.
  Tensor log_variance;

 protected:
  template <class T>
  T log_scale_like(const T& f) const {
    return 0.5 * detail::lifted(log_variance, f);
  }
  void initialise(const char* where, const NoiseOptions& options);

 private:
  double floor_ = 0;
};

/// y ~ N(f, scale²). The log, beta, gamma, Brier, spherical and CRPS losses have closed forms.
class GaussianLikelihoodImpl final : public PieceModule<GaussianLikelihoodImpl, AdditiveNoise> {
 public:
  explicit GaussianLikelihoodImpl(const NoiseOptions& options = {});
  void reset() override { own("log_variance", log_variance); }
  void pretty_print(std::ostream& out) const override { out << "gvi::GaussianLikelihood()"; }

  ForecastPtr forecast(const Tensor& f) const override;
  bool is_gaussian() const override { return true; }
  Tensor expected_log_density(const Latent& f, const Targets& y) const override;
  Tensor log_expected_power(const Latent& f, const Targets& y, double power) const override;
  ForecastPtr marginal(const Latent& f) const override;
  detail::SymbolicLikelihoodPtr symbolic() const override;

 private:
  struct Formulas;
};
TORCH_MODULE(GaussianLikelihood);

/// (y - f) / scale is Student's t. `dof` is a whole number from 3 to 100.
class StudentTLikelihoodImpl final : public PieceModule<StudentTLikelihoodImpl, AdditiveNoise> {
 public:
  explicit StudentTLikelihoodImpl(double dof = 4, const NoiseOptions& options = {});
  void reset() override { own("log_variance", log_variance); }
  void pretty_print(std::ostream& out) const override {
    out << "gvi::StudentTLikelihood(dof=" << dof_ << ")";
  }

  ForecastPtr forecast(const Tensor& f) const override;
  detail::SymbolicLikelihoodPtr symbolic() const override;

 private:
  double dof_;
};
TORCH_MODULE(StudentTLikelihood);

/// p(y | f) = exp(-|y - f| / scale) / (2 scale).
class LaplaceLikelihoodImpl final : public PieceModule<LaplaceLikelihoodImpl, AdditiveNoise> {
 public:
  explicit LaplaceLikelihoodImpl(const NoiseOptions& options = {});
  void reset() override { own("log_variance", log_variance); }
  void pretty_print(std::ostream& out) const override { out << "gvi::LaplaceLikelihood()"; }

  ForecastPtr forecast(const Tensor& f) const override;
  detail::SymbolicLikelihoodPtr symbolic() const override;
};
TORCH_MODULE(LaplaceLikelihood);

/// Gaussian noise that depends on the input. The model's first `targets` outputs are means, and
/// its next `targets` outputs g give sds of floor + softplus(g).
class HeteroscedasticLikelihoodImpl final : public LikelihoodModule<HeteroscedasticLikelihoodImpl> {
 public:
  explicit HeteroscedasticLikelihoodImpl(std::int64_t targets = 1, double floor = 1e-3);
  void pretty_print(std::ostream& out) const override { out << "gvi::HeteroscedasticLikelihood()"; }

  ForecastPtr forecast(const Tensor& f) const override;
  std::int64_t targets() const override { return targets_; }
  std::int64_t outputs() const override { return 2 * targets_; }
  bool has_means_first() const override { return true; }
  double noise_floor() const override { return floor_; }
  detail::SymbolicLikelihoodPtr symbolic() const override;

 private:
  std::int64_t targets_;
  double floor_;
};
TORCH_MODULE(HeteroscedasticLikelihood);

/// For each target, a mixture of 1 to 16 Gaussians whose means, scales and weights all depend on
/// the input (Bishop 1994). The model's outputs are the components' means, then what sets their sds
/// and then, if there are several, their logits; each has a cell for every target.
///
/// Output g gives component k, from 0, an sd of floor + 4 softplus(g - k/2 - log 4). That is about
/// exp(g - k/2) while it is small. On tied targets, set the floor to 0.4 of their spacing, or a
/// spike on each value will earn any density.
class MixtureLikelihoodImpl final : public LikelihoodModule<MixtureLikelihoodImpl> {
 public:
  explicit MixtureLikelihoodImpl(std::int64_t components = 3, std::int64_t targets = 1,
                                 double floor = 1e-3);
  void reset() override { floor = register_buffer("floor", floor.clone()); }
  void pretty_print(std::ostream& out) const override {
    out << "gvi::MixtureLikelihood(components=" << components_ << ")";
  }

  ForecastPtr forecast(const Tensor& f) const override;
  std::int64_t targets() const override { return floor.size(0); }
  std::int64_t outputs() const override {
    return (components_ == 1 ? 2 : 3 * components_) * targets();
  }
  /// No density is then above one over the gap between ties, so it cannot claim more than a
  /// probability could.
  Tensor start(const TargetFacts& facts) override {
    floor.clamp_min_((0.4 * facts.resolution).to(floor.dtype()));
    return {};
  }
  /// The one given at first. Noise that rests on a floor raised for ties has not collapsed.
  double noise_floor() const override { return first_floor_; }
  detail::SymbolicLikelihoodPtr symbolic() const override;

  Tensor floor;  // [targets]

 private:
  std::int64_t components_;
  double first_floor_;
};
TORCH_MODULE(MixtureLikelihood);

}  // namespace gvi
