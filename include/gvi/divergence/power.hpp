#pragma once

#include "gvi/divergence/divergence.hpp"

// KL and the divergences that equal it at parameter 1. L(a, b) is log ∫ q^a prior^b. Cichocki and
// Amari (2010), in the scaling of Knoblauch, Jewson and Damoulas (2022).
namespace gvi {

/// Beta and alpha do not add over coordinates, and jointly they overflow in all but small models.
enum class Form : std::uint8_t { per_coordinate, joint };

/// KL(q, prior), the divergence of Bayes' rule and of standard VI.
class KlDivergenceImpl final : public DivergenceModule<KlDivergenceImpl> {
 public:
  void pretty_print(std::ostream& out) const override { out << "gvi::KlDivergence()"; }
  Tensor evaluate(const Pair& pair) const override { return pair.kl(); }
  Symbol symbolic(const Coordinate<Symbol>& x) const override;
};
TORCH_MODULE(KlDivergence);

/// L(α, 1-α) / (α(α-1)), which is the textbook's Rényi divergence divided by α. Below 1 it widens
/// the posterior and resists a wrong prior; above 1 it narrows it, and needs project().
class RenyiDivergenceImpl final : public DivergenceModule<RenyiDivergenceImpl> {
 public:
  explicit RenyiDivergenceImpl(double alpha);
  void pretty_print(std::ostream& out) const override {
    out << "gvi::RenyiDivergence(alpha=" << alpha_ << ")";
  }
  Tensor evaluate(const Pair& pair) const override;
  double variance_limit() const override;
  Symbol symbolic(const Coordinate<Symbol>& x) const override;
  double alpha() const { return alpha_; }

 private:
  double alpha_;
};
TORCH_MODULE(RenyiDivergence);

/// L(γ, 0) / (γ(γ-1)) + L(0, γ) / γ - L(1, γ-1) / (γ-1). Below 1 it needs project().
class GammaDivergenceImpl final : public DivergenceModule<GammaDivergenceImpl> {
 public:
  explicit GammaDivergenceImpl(double gamma);
  void pretty_print(std::ostream& out) const override {
    out << "gvi::GammaDivergence(gamma=" << gamma_ << ")";
  }
  Tensor evaluate(const Pair& pair) const override;
  double variance_limit() const override;
  Symbol symbolic(const Coordinate<Symbol>& x) const override;
  double gamma() const { return gamma_; }

 private:
  double gamma_;
};
TORCH_MODULE(GammaDivergence);

/// ∫q^β / (β(β-1)) + ∫prior^β / β - ∫q prior^(β-1) / (β-1). Below 1 it needs project().
class BetaDivergenceImpl final : public DivergenceModule<BetaDivergenceImpl> {
 public:
  explicit BetaDivergenceImpl(double beta, Form form = Form::per_coordinate);
  void pretty_print(std::ostream& out) const override;
  Tensor evaluate(const Pair& pair) const override;
  double variance_limit() const override;
  Symbol symbolic(const Coordinate<Symbol>& x) const override;
  double beta() const { return beta_; }
  Form form() const { return form_; }

 private:
  double beta_;
  Form form_;
};
TORCH_MODULE(BetaDivergence);

/// (∫q^α prior^(1-α) - 1) / (α(α-1)). Below 1 it is bounded, so it can let the posterior collapse.
class AlphaDivergenceImpl final : public DivergenceModule<AlphaDivergenceImpl> {
 public:
  explicit AlphaDivergenceImpl(double alpha, Form form = Form::per_coordinate);
  void pretty_print(std::ostream& out) const override;
  Tensor evaluate(const Pair& pair) const override;
  double variance_limit() const override;
  Symbol symbolic(const Coordinate<Symbol>& x) const override;
  double alpha() const { return alpha_; }

 private:
  double alpha_;
  Form form_;
};
TORCH_MODULE(AlphaDivergence);

}  // namespace gvi
