#pragma once

#include "gvi/loss/loss.hpp"

// Losses of the residual r = y - f, summed over targets. They need no likelihood and fit no noise.
namespace gvi {

/// |r|, which fits the median.
class AbsoluteLossImpl final : public LossModule<AbsoluteLossImpl> {
 public:
  void pretty_print(std::ostream& out) const override { out << "gvi::AbsoluteLoss()"; }

  Tensor evaluate(const Tensor& f, const Targets& y) const override;
  Tensor closed_form(const Latent& f, const Targets& y) const override;
};
TORCH_MODULE(AbsoluteLoss);

/// r²/2 up to δ, and δ(|r| - δ/2) beyond. Huber (1964).
class HuberLossImpl final : public LossModule<HuberLossImpl> {
 public:
  explicit HuberLossImpl(double delta = 1);
  void pretty_print(std::ostream& out) const override {
    out << "gvi::HuberLoss(delta=" << delta_ << ")";
  }

  Tensor evaluate(const Tensor& f, const Targets& y) const override;
  Tensor closed_form(const Latent& f, const Targets& y) const override;

 private:
  double delta_;
};
TORCH_MODULE(HuberLoss);

/// max(τ r, (τ-1) r), which fits the τ quantile. Koenker and Bassett (1978).
class QuantileLossImpl final : public LossModule<QuantileLossImpl> {
 public:
  explicit QuantileLossImpl(double tau = 0.5);
  void pretty_print(std::ostream& out) const override {
    out << "gvi::QuantileLoss(tau=" << tau_ << ")";
  }

  Tensor evaluate(const Tensor& f, const Targets& y) const override;
  Tensor closed_form(const Latent& f, const Targets& y) const override;

 private:
  double tau_;
};
TORCH_MODULE(QuantileLoss);

}  // namespace gvi
