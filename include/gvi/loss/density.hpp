#pragma once

#include "gvi/loss/loss.hpp"

namespace gvi {

/// The negative log-likelihood, -log p. With the KL divergence it gives standard VI.
class NllLossImpl final : public LossModule<NllLossImpl> {
 public:
  explicit NllLossImpl(const Likelihood& likelihood);
  void pretty_print(std::ostream& out) const override { out << "gvi::NllLoss()"; }

  Tensor evaluate(const Tensor& f, const Targets& y) const override;
  Tensor closed_form(const Latent& f, const Targets& y) const override;
  bool smooth() const override { return smooth_; }
  Tensor score(const Predictive& predictive, const Targets& y) const override;

 private:
  bool smooth_ = false;
};
TORCH_MODULE(NllLoss);

/// Density-power loss. A row's influence fades as the model finds it implausible.
///
///     -(p^(β-1) - 1) / (β-1) + (∫p^β - 1) / β
///
/// β = 1 is the log loss; 1.25 ignores gross outliers in standardised data. Basu et al. (1998).
class BetaLossImpl final : public LossModule<BetaLossImpl> {
 public:
  BetaLossImpl(const Likelihood& likelihood, double beta);
  void pretty_print(std::ostream& out) const override {
    out << "gvi::BetaLoss(beta=" << beta_ << ")";
  }

  Tensor evaluate(const Tensor& f, const Targets& y) const override;
  Tensor closed_form(const Latent& f, const Targets& y) const override;
  bool can_collapse() const override { return beta_ > 1; }
  double beta() const { return beta_; }

 private:
  double beta_;
};
TORCH_MODULE(BetaLoss);

/// Like BetaLoss, but normalised so that outliers barely bias the fitted noise.
///
///     -γ/(γ-1) · (p^(γ-1) / (∫p^γ)^((γ-1)/γ) - 1)
///
/// γ = 1 is the log loss; start from 1.25. Fujisawa and Eguchi (2008).
class GammaLossImpl final : public LossModule<GammaLossImpl> {
 public:
  GammaLossImpl(const Likelihood& likelihood, double gamma);
  void pretty_print(std::ostream& out) const override {
    out << "gvi::GammaLoss(gamma=" << gamma_ << ")";
  }

  Tensor evaluate(const Tensor& f, const Targets& y) const override;
  Tensor closed_form(const Latent& f, const Targets& y) const override;
  bool can_collapse() const override { return gamma_ > 1; }
  double gamma() const { return gamma_; }

 private:
  double gamma_;
};
TORCH_MODULE(GammaLoss);

}  // namespace gvi
