#pragma once

#include "gvi/loss/formula.hpp"

// Losses of the residual r = y - f, summed over targets. They need no likelihood and fit no noise.
namespace gvi {

/// |r|, which fits the median.
class AbsoluteLossImpl final : public FormulaLoss<AbsoluteLossImpl> {
 public:
  void pretty_print(std::ostream& out) const override { out << "gvi::AbsoluteLoss()"; }

  auto formula(const auto& f, const auto& y) const;
  auto expected(const auto& f, const auto& y) const;
};
extern template class FormulaLoss<AbsoluteLossImpl>;
TORCH_MODULE(AbsoluteLoss);

/// r²/2 up to δ, and δ(|r| - δ/2) beyond. Huber (1964).
class HuberLossImpl final : public FormulaLoss<HuberLossImpl> {
 public:
  explicit HuberLossImpl(double delta = 1);
  void pretty_print(std::ostream& out) const override {
    out << "gvi::HuberLoss(delta=" << delta_ << ")";
  }

  auto formula(const auto& f, const auto& y) const;
  auto expected(const auto& f, const auto& y) const;

 private:
  double delta_;
};
extern template class FormulaLoss<HuberLossImpl>;
TORCH_MODULE(HuberLoss);

/// max(τ r, (τ-1) r), which fits the τ quantile. Koenker and Bassett (1978).
class QuantileLossImpl final : public FormulaLoss<QuantileLossImpl> {
 public:
  explicit QuantileLossImpl(double tau = 0.5);
  void pretty_print(std::ostream& out) const override {
    out << "gvi::QuantileLoss(tau=" << tau_ << ")";
  }

  auto formula(const auto& f, const auto& y) const;
  auto expected(const auto& f, const auto& y) const;

 private:
  double tau_;
};
extern template class FormulaLoss<QuantileLossImpl>;
TORCH_MODULE(QuantileLoss);

}  // namespace gvi
