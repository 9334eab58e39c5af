#pragma once

#include <typeinfo>

#include "gvi/latent.hpp"
#include "gvi/likelihood/likelihood.hpp"

namespace gvi {

class Predictive;

/// Says which parameters are good. A loss defines `evaluate`; the rest is optional.
class LossBase {
 public:
  virtual ~LossBase() = default;

  /// The loss of outputs `f`, `[draws, rows, outputs]`, as `[draws, rows]`.
  virtual Tensor evaluate(const Tensor& f, const Targets& y) const = 0;
  /// The outputs that go with this many targets: the likelihood's if there is one, else as many.
  virtual std::int64_t outputs(std::int64_t targets) const {
    return likelihood() ? likelihood()->outputs() : targets;
  }
  /// Its expectation under a Gaussian latent, `[draws, rows]`; undefined if there is no formula.
  virtual Tensor closed_form(const Latent& /*f*/, const Targets& /*y*/) const { return {}; }
  /// Whether it is smooth enough in f for Gauss-Hermite quadrature. A narrow dip is not.
  virtual bool smooth() const { return false; }
  /// Whether shrinking the noise onto tied targets can send it to minus infinity.
  virtual bool can_collapse() const { return false; }
  /// The score of the whole posterior predictive, `[rows]`, for PredictiveLoss.
  virtual Tensor score(const Predictive& predictive, const Targets& y) const;
  /// The expected loss of each row, `[rows]`.
  virtual Tensor expectation(const Latent& f, const Targets& y) const;
  /// The draws that a step takes unless told otherwise; 0 leaves that to the estimator.
  virtual std::int64_t preferred_draws() const { return 0; }
  /// Whether expectation() may be anything but the mean of a value for each draw of `f`.
  virtual bool couples_draws() const { return true; }
  /// expectation() for the fused step; undefined if it has no formula. Unless it is overridden, as
  /// FormulaLoss does, it records the tensor operations for one row.
  virtual Symbol symbolic(const detail::SymbolicLatent& f, const detail::SymbolicTargets& y) const;

  /// The expected loss of each row. Shapes are checked, and NaN targets are left out.
  Tensor per_row(const Latent& output, const Tensor& y) const;
  /// The mean of per_row().
  Tensor forward(const Latent& f, const Tensor& y) const { return per_row(f, y).mean(); }
  /// How the expectation over a Gaussian latent like `f` is taken.
  Method method(const Latent& f) const;

  /// Empty for a loss that needs none.
  virtual const Likelihood& likelihood() const { return likelihood_; }

 protected:
  Likelihood likelihood_;
};

using Loss = Piece<LossBase>;

/// The base of every loss module. It shares the likelihood that it is given.
template <class Derived>
class LossModule : public PieceModule<Derived, LossBase> {
 public:
  LossModule() = default;
  explicit LossModule(const Likelihood& likelihood) {
    if (!likelihood) throw std::invalid_argument("gvi::LossModule: the likelihood is empty");
    this->likelihood_ = likelihood;
    this->register_module("likelihood", likelihood.ptr());
  }
  void reset() override { this->own("likelihood", this->likelihood_); }
  /// False unless expectation() is overridden.
  bool couples_draws() const override {
    constexpr bool inherits = requires {
      { &Derived::expectation } -> std::same_as<decltype(&LossBase::expectation)>;
    };
    return !inherits || typeid(*this) != typeid(Derived);
  }
};

}  // namespace gvi
