#pragma once

#include "gvi/loss/loss.hpp"

namespace gvi {

/// The base of a loss that is written once, as a template, for tensors and for symbols. It then
/// runs in the fused step where that applies, and under autograd elsewhere. `Derived` defines
///
///     auto formula(const auto& f, const auto& y) const;   // as LossBase::evaluate
///     auto expected(const auto& f, const auto& y) const;  // as LossBase::closed_form; optional
template <class Derived>
class FormulaLoss : public LossModule<Derived> {
 public:
  using LossModule<Derived>::LossModule;

  Tensor evaluate(const Tensor& f, const Targets& y) const override { return self().formula(f, y); }
  Tensor closed_form(const Latent& f, const Targets& y) const override {
    return expected_or_undefined<Tensor>(f, y);
  }
  Symbol symbolic(const detail::SymbolicLatent& f,
                  const detail::SymbolicTargets& y) const override {
    return f.covariance.defined() ? expected_or_undefined<Symbol>(f, y) : self().formula(f.mean, y);
  }

 protected:
  /// The likelihood, taking whichever number type its argument has.
  const LikelihoodBase* likelihood_for(const Tensor& /*f*/) const { return &*this->likelihood_; }
  detail::SymbolicLikelihoodPtr likelihood_for(const Symbol& /*f*/) const {
    return this->likelihood_->symbolic();
  }

 private:
  const Derived& self() const { return static_cast<const Derived&>(*this); }

  template <class T>
  T expected_or_undefined([[maybe_unused]] const auto& f, [[maybe_unused]] const auto& y) const {
    if constexpr (requires { self().expected(f, y); }) {
      return self().expected(f, y);
    } else {
      return {};
    }
  }
};

}  // namespace gvi
