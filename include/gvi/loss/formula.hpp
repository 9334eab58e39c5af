#pragma once

#include <functional>

#include "gvi/loss/loss.hpp"

// Losses that are written once, for both autograd and the fused step.
namespace gvi {

namespace detail {
/// What LossBase::expectation does where there is no closed form, on symbols.
Symbol estimate(const LossBase& loss, const SymbolicLatent& f,
                const std::function<Symbol(const Symbol&)>& evaluate);
}  // namespace detail

/// The base of a loss that is written once, as a template, for tensors and for symbols. It then
/// runs in the fused step where that applies, and under autograd elsewhere. `Derived` defines
///
///     auto formula(const auto& f, const auto& y) const;   // as LossBase::evaluate
///     auto expected(const auto& f, const auto& y) const;  // as LossBase::closed_form; optional
///
/// A fit records the formula once, so a member that changes during it must be a tensor.
template <class Derived>
class FormulaLoss : public LossModule<Derived> {
 public:
  using LossModule<Derived>::LossModule;

  Tensor evaluate(const Tensor& f, const Targets& y) const final;
  Tensor closed_form(const Latent& f, const Targets& y) const final;
  Tensor expectation(const Latent& f, const Targets& y) const final {
    return LossBase::expectation(f, y);
  }
  bool couples_draws() const final { return false; }
  Symbol symbolic(const detail::SymbolicLatent& f, const detail::SymbolicTargets& y) const final;

 protected:
  /// The likelihood, taking whichever number type its argument has.
  const LikelihoodBase* likelihood_for(const Tensor& /*f*/) const { return &*this->likelihood_; }
  detail::SymbolicLikelihoodPtr likelihood_for(const Symbol& /*f*/) const {
    return this->likelihood_->symbolic();
  }
  /// A parameter or buffer with one value, or one for each cell, as the number type of `f`.
  template <class T>
  static T value_for(const T& f, const Tensor& tensor) {
    return detail::lifted(tensor, f);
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

// These are not inline, so that a built-in loss can keep its formulas in a source file.

template <class Derived>
Tensor FormulaLoss<Derived>::evaluate(const Tensor& f, const Targets& y) const {
  return self().formula(f, y);
}

template <class Derived>
Tensor FormulaLoss<Derived>::closed_form(const Latent& f, const Targets& y) const {
  return expected_or_undefined<Tensor>(f, y);
}

template <class Derived>
Symbol FormulaLoss<Derived>::symbolic(const detail::SymbolicLatent& f,
                                      const detail::SymbolicTargets& y) const {
  // A likelihood that was written only for tensors is recorded along with the loss.
  if (this->likelihood_ && !this->likelihood_->symbolic()->is_written())
    return LossBase::symbolic(f, y);
  const Symbol exact = f.covariance.defined() ? expected_or_undefined<Symbol>(f, y) : Symbol();
  if (exact.defined()) return detail::estimate(*this, {exact}, std::identity());
  return detail::estimate(*this, f,
                          [&](const Symbol& values) { return self().formula(values, y); });
}

}  // namespace gvi
