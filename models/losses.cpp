#include "losses.hpp"

namespace gvi::detail {
namespace {

/// Passes everything on to another loss. A model never clones one.
template <class Derived>
class Wrapper : public PieceModule<Derived, LossBase> {
 public:
  explicit Wrapper(Loss inner) : inner_(std::move(inner)) {
    this->register_module("inner", inner_.ptr());
  }
  void pretty_print(std::ostream& out) const override { out << inner_.describe(); }

  Tensor evaluate(const Tensor& f, const Targets& y) const override {
    return this->expectation(f, y).unsqueeze(0);
  }
  const Likelihood& likelihood() const override { return inner_->likelihood(); }
  Tensor score(const Predictive& predictive, const Targets& y) const override {
    return inner_->score(predictive, y);
  }
  bool can_collapse() const override { return inner_->can_collapse(); }
  std::int64_t preferred_draws() const override { return inner_->preferred_draws(); }
  std::int64_t outputs(std::int64_t targets) const override { return inner_->outputs(targets); }

 protected:
  Loss inner_;
};

class Scaled final : public Wrapper<Scaled> {
 public:
  Scaled(const Loss& inner, const Tensor& log_variance)
      : Wrapper(inner), log_variance_(register_parameter("log_variance", log_variance)) {}

  Tensor expectation(const Latent& f, const Targets& y) const override {
    const Tensor log_scale = (0.5 * log_variance_).clamp_min(std::log(least_loss_scale));
    const Tensor fit = in_units(f, y, log_scale.detach());
    const Latent fixed(f.mean.detach(), f.covariance.defined() ? f.covariance.detach() : Tensor());
    const double cap = 8 * static_cast<double>(log_scale.size(0));
    const Tensor capped = (in_units(fixed, y, log_scale) * (-1 / cap)).expm1() * -cap;
    return capped + y.sum(log_scale) + (fit - fit.detach());
  }

 private:
  Tensor in_units(const Latent& f, Targets y, const Tensor& log_scale) const {
    const Tensor unit = (-log_scale).exp();
    y.values = y.values * unit;
    if (!f.covariance.defined()) return inner_->expectation(f.mean * unit, y);
    return inner_->expectation(
        {f.mean * unit, f.covariance * (unit * (f.correlated() ? unit.unsqueeze(1) : unit))}, y);
  }

  Tensor log_variance_;
};

class Remembering final : public Wrapper<Remembering> {
 public:
  Remembering(const Loss& inner, const Tensor& log_variance, double weight)
      : Wrapper(inner),
        log_variance_(log_variance),
        earlier_(register_buffer("earlier", log_variance.detach().clone())),
        weight_(weight) {}

  Tensor expectation(const Latent& f, const Targets& y) const override {
    const Tensor change = log_variance_ - earlier_;
    return inner_->expectation(f, y) + ((-change).expm1() + change).sum() * (0.5 * weight_);
  }

 private:
  Tensor log_variance_;  // the inner loss owns it
  Tensor earlier_;
  double weight_;
};

}  // namespace

Loss with_scale(const Loss& loss, const Tensor& log_variance) {
  return std::make_shared<Scaled>(loss, log_variance);
}

Loss with_memory(const Loss& loss, const Tensor& log_variance, double weight) {
  return std::make_shared<Remembering>(loss, log_variance, weight);
}

}  // namespace gvi::detail
