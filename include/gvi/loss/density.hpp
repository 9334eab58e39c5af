#pragma once

#include "gvi/loss/formula.hpp"

// The log loss, and the robust losses of the density p(y | f) that equal it at a power of 1.
namespace gvi {

namespace detail {

/// With more targets than this, a robust loss judges each cell alone. A whole row's density would
/// be so small that no row had any pull.
constexpr std::int64_t most_joint_targets = 8;

/// The log loss at power 1. Above it, `Derived::combine` takes the log of p^(power - 1), or of its
/// expectation, and the log of ∫p^power.
template <class Derived>
class PowerLoss : public FormulaLoss<Derived> {
 public:
  PowerLoss(const Likelihood& likelihood, double power)
      : FormulaLoss<Derived>(likelihood), power_(power) {}

  template <class T>
  T formula(const T& f, const auto& y) const {
    const auto p = this->likelihood_for(f)->forecast(f);
    if (power_ == 1) return -y.sum(p->log_density(y.values));
    const auto [log_p, log_integral] = p->power_terms(y.values, power_);
    if (is_by_cell()) return y.sum(Derived::combine((power_ - 1) * log_p, log_integral, power_));
    return Derived::combine((power_ - 1) * y.sum(log_p), y.sum(log_integral), power_);
  }

  auto expected(const auto& f, const auto& y) const {
    const auto likelihood = this->likelihood_for(f.mean);
    if (is_by_cell()) return decltype(y.values)();
    auto term = power_ == 1 ? likelihood->expected_log_density(f, y)
                            : likelihood->log_expected_power(f, y, power_ - 1);
    if (!term.defined()) return term;
    if (power_ == 1) return -term;
    const auto log_integral = y.sum(likelihood->forecast(f.mean)->log_power_integral(power_));
    return Derived::combine(term, log_integral, power_);
  }

  bool can_collapse() const override { return power_ > 1; }

 protected:
  bool is_by_cell() const {
    return power_ > 1 && this->likelihood()->targets() > most_joint_targets;
  }

  double power_;
};

}  // namespace detail

/// The negative log-likelihood, -log p. With the KL divergence it gives standard VI.
class NllLossImpl final : public FormulaLoss<NllLossImpl> {
 public:
  explicit NllLossImpl(const Likelihood& likelihood);
  void pretty_print(std::ostream& out) const override { out << "gvi::NllLoss()"; }

  auto formula(const auto& f, const auto& y) const {
    return -y.sum(likelihood_for(f)->forecast(f)->log_density(y.values));
  }
  auto expected(const auto& f, const auto& y) const {
    const auto log_p = likelihood_for(f.mean)->expected_log_density(f, y);
    return log_p.defined() ? -log_p : log_p;
  }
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
class BetaLossImpl final : public detail::PowerLoss<BetaLossImpl> {
 public:
  BetaLossImpl(const Likelihood& likelihood, double beta);
  void pretty_print(std::ostream& out) const override {
    out << "gvi::BetaLoss(beta=" << power_ << ")";
  }
  double beta() const { return power_; }

 private:
  friend PowerLoss;
  static auto combine(const auto& log_power, const auto& log_integral, double beta) {
    return log_integral.expm1() * (1 / beta) - log_power.expm1() * (1 / (beta - 1));
  }
};
TORCH_MODULE(BetaLoss);

/// Like BetaLoss, but normalised so that outliers barely bias the fitted noise.
///
///     -γ/(γ-1) · (p^(γ-1) / (∫p^γ)^((γ-1)/γ) - 1)
///
/// γ = 1 is the log loss; start from 1.25. Fujisawa and Eguchi (2008).
class GammaLossImpl final : public detail::PowerLoss<GammaLossImpl> {
 public:
  GammaLossImpl(const Likelihood& likelihood, double gamma);
  void pretty_print(std::ostream& out) const override {
    out << "gvi::GammaLoss(gamma=" << power_ << ")";
  }
  double gamma() const { return power_; }

 private:
  friend PowerLoss;
  static auto combine(const auto& log_power, const auto& log_integral, double gamma) {
    return (log_power - log_integral * ((gamma - 1) / gamma)).expm1() * (-gamma / (gamma - 1));
  }
};
TORCH_MODULE(GammaLoss);

}  // namespace gvi
