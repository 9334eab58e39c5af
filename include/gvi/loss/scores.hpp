#pragma once

#include "gvi/loss/formula.hpp"

// Proper scoring rules as losses (Gneiting and Raftery 2007). Y and Y' are independent draws from
// the forecast p(. | f).
namespace gvi {

/// The continuous ranked probability score, E|Y - y| - E|Y - Y'| / 2, summed over targets.
class CrpsLossImpl final : public FormulaLoss<CrpsLossImpl> {
 public:
  explicit CrpsLossImpl(const Likelihood& likelihood);
  void pretty_print(std::ostream& out) const override { out << "gvi::CrpsLoss()"; }

  auto formula(const auto& f, const auto& y) const;
  auto expected(const auto& f, const auto& y) const;
  Tensor score(const Predictive& predictive, const Targets& y) const override;
};
extern template class FormulaLoss<CrpsLossImpl>;
TORCH_MODULE(CrpsLoss);

/// The CRPS with the Euclidean norm over all targets, estimated from draws.
class EnergyLossImpl final : public FormulaLoss<EnergyLossImpl> {
 public:
  explicit EnergyLossImpl(const Likelihood& likelihood);
  void pretty_print(std::ostream& out) const override { out << "gvi::EnergyLoss()"; }

  auto formula(const auto& f, const auto& y) const;
};
extern template class FormulaLoss<EnergyLossImpl>;
TORCH_MODULE(EnergyLoss);

/// ∫p² - 2p. The Brier score that is reported as a metric is this plus 1.
class BrierLossImpl final : public FormulaLoss<BrierLossImpl> {
 public:
  explicit BrierLossImpl(const Likelihood& likelihood);
  void pretty_print(std::ostream& out) const override { out << "gvi::BrierLoss()"; }

  auto formula(const auto& f, const auto& y) const;
  auto expected(const auto& f, const auto& y) const;
  bool can_collapse() const override { return true; }
  Tensor score(const Predictive& predictive, const Targets& y) const override;
};
extern template class FormulaLoss<BrierLossImpl>;
TORCH_MODULE(BrierLoss);

/// -p / sqrt(∫p²).
class SphericalLossImpl final : public FormulaLoss<SphericalLossImpl> {
 public:
  explicit SphericalLossImpl(const Likelihood& likelihood);
  void pretty_print(std::ostream& out) const override { out << "gvi::SphericalLoss()"; }

  auto formula(const auto& f, const auto& y) const;
  auto expected(const auto& f, const auto& y) const;
  bool can_collapse() const override { return true; }
};
extern template class FormulaLoss<SphericalLossImpl>;
TORCH_MODULE(SphericalLoss);

/// The width of the central 1 - α interval, plus 2/α times the distance by which it misses y.
class IntervalLossImpl final : public FormulaLoss<IntervalLossImpl> {
 public:
  explicit IntervalLossImpl(const Likelihood& likelihood, double alpha = 0.1);
  void pretty_print(std::ostream& out) const override {
    out << "gvi::IntervalLoss(alpha=" << alpha_ << ")";
  }

  auto formula(const auto& f, const auto& y) const;
  Tensor score(const Predictive& predictive, const Targets& y) const override;
  double alpha() const { return alpha_; }

 private:
  double alpha_;
};
extern template class FormulaLoss<IntervalLossImpl>;
TORCH_MODULE(IntervalLoss);

/// 2 (log p)'' + (log p)'², which needs no normalising constant. Hyvärinen (2005).
class HyvarinenLossImpl final : public FormulaLoss<HyvarinenLossImpl> {
 public:
  explicit HyvarinenLossImpl(const Likelihood& likelihood);
  void pretty_print(std::ostream& out) const override { out << "gvi::HyvarinenLoss()"; }

  auto formula(const auto& f, const auto& y) const;
  bool can_collapse() const override { return true; }
};
extern template class FormulaLoss<HyvarinenLossImpl>;
TORCH_MODULE(HyvarinenLoss);

/// Predictive VI (Lai and Yao 2024): scores the posterior predictive, not each draw's forecast.
/// It wraps the log, Brier, CRPS or interval score. Only the total variance is identified, so the
/// split between model and noise means nothing.
class PredictiveLossImpl final : public PieceModule<PredictiveLossImpl, LossBase> {
 public:
  explicit PredictiveLossImpl(Loss rule);
  void reset() override { own("rule", rule_); }
  void pretty_print(std::ostream& out) const override { out << "gvi::PredictiveLoss()"; }

  Tensor evaluate(const Tensor& f, const Targets& y) const override {
    return expectation(f, y).unsqueeze(0);
  }
  Tensor expectation(const Latent& f, const Targets& y) const override;
  Symbol symbolic(const detail::SymbolicLatent& f, const detail::SymbolicTargets& y) const override;
  std::int64_t preferred_draws() const override { return 16; }
  const Likelihood& likelihood() const override { return rule_->likelihood(); }

 private:
  Loss rule_;
};
TORCH_MODULE(PredictiveLoss);

}  // namespace gvi
