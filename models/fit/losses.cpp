#include "fit/losses.hpp"

namespace gvi::detail {
namespace {

/// Passes everything on to another loss, but for the expectation, which is `Derived::formula`.
template <class Derived>
class Wrapper : public PieceModule<Derived, LossBase> {
 public:
  explicit Wrapper(Loss inner) : inner_(std::move(inner)) {
    this->register_module("inner", inner_.ptr());
  }
  void reset() override { this->own("inner", inner_); }
  void pretty_print(std::ostream& out) const override { out << inner_.describe(); }

  Tensor evaluate(const Tensor& f, const Targets& y) const override {
    return this->expectation(f, y).unsqueeze(0);
  }
  Tensor expectation(const Latent& f, const Targets& y) const override {
    return static_cast<const Derived&>(*this).formula(f, y);
  }
  Tensor closed_form(const Latent& f, const Targets& y) const override {
    return inner_->closed_form(f, y).defined() ? this->expectation(f, y).unsqueeze(0) : Tensor();
  }
  Symbol symbolic(const SymbolicLatent& f, const SymbolicTargets& y) const override {
    return static_cast<const Derived&>(*this).formula(f, y);
  }
  const Likelihood& likelihood() const override { return inner_->likelihood(); }
  Tensor score(const Predictive& predictive, const Targets& y) const override {
    return inner_->score(predictive, y);
  }
  bool can_collapse() const override { return inner_->can_collapse(); }
  std::int64_t preferred_draws() const override { return inner_->preferred_draws(); }
  std::int64_t outputs(std::int64_t targets) const override { return inner_->outputs(targets); }

 protected:
  Tensor inner(const Latent& f, const Targets& y) const { return inner_->expectation(f, y); }
  Symbol inner(const SymbolicLatent& f, const SymbolicTargets& y) const {
    return inner_->symbolic(f, y);
  }

 private:
  Loss inner_;
};

class Scaled final : public Wrapper<Scaled> {
 public:
  Scaled(const Loss& inner, const Tensor& log_variance, bool caps)
      : Wrapper(inner),
        log_variance_(register_parameter("log_variance", log_variance)),
        caps_(caps) {}
  void reset() override {
    Wrapper::reset();
    own("log_variance", log_variance_);
  }

  template <class Output>
  auto formula(const Output& f, const auto& y) const {
    const auto log_scale =
        (0.5 * lifted(log_variance_, f.mean)).clamp_min(std::log(least_loss_scale));
    if (!caps_ || !log_variance_.requires_grad())
      return in_units(f, y, log_scale) + y.sum(log_scale);
    const auto fit = in_units(f, y, log_scale.detach());
    const Output fixed{f.mean.detach(),
                       f.covariance.defined() ? f.covariance.detach() : f.covariance};
    const double cap = 8 * static_cast<double>(log_variance_.size(0));
    const auto capped = (in_units(fixed, y, log_scale) * (-1 / cap)).expm1() * -cap;
    return capped + y.sum(log_scale) + (fit - fit.detach());
  }

 private:
  static Tensor pairs(const Latent& f, const Tensor& unit) {
    return unit * (f.correlated() ? unit.unsqueeze(1) : unit);
  }
  static Symbol pairs(const SymbolicLatent& /*f*/, const Symbol& unit) { return unit * unit; }

  template <class Output, class T>
  T in_units(const Output& f, auto y, const T& log_scale) const {
    const T unit = (-log_scale).exp();
    y.values = y.values * unit;
    return inner(
        Output{f.mean * unit, f.covariance.defined() ? f.covariance * pairs(f, unit) : T()}, y);
  }

  Tensor log_variance_;
  bool caps_;
};

class Remembering final : public Wrapper<Remembering> {
 public:
  Remembering(const Loss& inner, const Tensor& log_variance, double weight)
      : Wrapper(inner),
        earlier_(register_buffer("earlier", log_variance.detach().clone())),
        weight_(weight) {
    for (const auto& item : named_parameters()) {
      if (item.value().is_same(log_variance)) name_ = item.key();
    }
  }
  void reset() override {
    Wrapper::reset();
    earlier_ = register_buffer("earlier", earlier_.clone());
  }

  auto formula(const auto& f, const auto& y) const {
    const Tensor now = name_.empty() ? earlier_ : named_parameters()[name_];
    const auto change = lifted(now, f.mean) - lifted(earlier_, f.mean);
    return inner(f, y) + ((-change).expm1() + change).sum(-1) * (0.5 * weight_);
  }

 private:
  std::string name_;  // of the inner loss's log variance, which a clone has a copy of
  Tensor earlier_;
  double weight_;
};

}  // namespace

Loss with_scale(const Loss& loss, const Tensor& log_variance, bool caps) {
  return std::make_shared<Scaled>(loss, log_variance, caps);
}

Loss with_memory(const Loss& loss, const Tensor& log_variance, double weight) {
  return std::make_shared<Remembering>(loss, log_variance, weight);
}

}  // namespace gvi::detail
