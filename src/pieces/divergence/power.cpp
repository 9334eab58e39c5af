#include "gvi/divergence/power.hpp"

#include "base/error.hpp"
#include "base/formulas.hpp"

namespace gvi {
namespace {

constexpr std::int64_t joint_form_limit = 100;

/// All the coordinates, if the pointwise formulas apply. They hold in float32 next to 1.
std::optional<Coordinate<Tensor>> factorised(const Pair& pair) {
  if (!pair.gaussian() || !pair.q().diagonal() || !pair.p().diagonal()) return std::nullopt;
  const Gaussian standard = pair.q().standardised(pair.p());
  return Coordinate<Tensor>{standard.mean, standard.log_scale, pair.p().log_scale};
}

template <class T>
T beta_term(const Coordinate<T>& x, double c) {
  return formulas::beta_factor(x.prior_log_scale, c) * formulas::beta(x.shift, x.log_ratio, c);
}

Tensor integrals(const Pair& pair, Form form, double a, double b) {
  if (form == Form::per_coordinate) return pair.log_integrals(a, b);
  if (pair.like().numel() > joint_form_limit) {
    detail::refuse("the joint form overflows beyond ", joint_form_limit,
                   " coordinates, and the block has ", pair.like().numel());
  }
  return pair.log_integral(a, b);
}

/// L(a, b) exists while a S0 + b S is positive definite.
double limit_of(double a, double b) {
  return b < 0 ? -a / b : std::numeric_limits<double>::infinity();
}

const char* form_suffix(Form form) { return form == Form::joint ? ", joint)" : ")"; }

}  // namespace

Symbol KlDivergenceImpl::symbolic(const Coordinate<Symbol>& x) const {
  return formulas::kl(x.shift, x.log_ratio);
}

RenyiDivergenceImpl::RenyiDivergenceImpl(double alpha)
    : alpha_(detail::positive("gvi::RenyiDivergence", "alpha", alpha)) {}

double RenyiDivergenceImpl::variance_limit() const { return limit_of(alpha_, 1 - alpha_); }

Tensor RenyiDivergenceImpl::evaluate(const Pair& pair) const {
  const double c = alpha_ - 1;
  if (c == 0) return pair.kl();
  if (const auto s = factorised(pair)) return formulas::renyi(s->shift, s->log_ratio, c).sum();
  return pair.log_integral(alpha_, -c) / (alpha_ * c);
}

Symbol RenyiDivergenceImpl::symbolic(const Coordinate<Symbol>& x) const {
  return alpha_ == 1 ? formulas::kl(x.shift, x.log_ratio)
                     : formulas::renyi(x.shift, x.log_ratio, alpha_ - 1);
}

GammaDivergenceImpl::GammaDivergenceImpl(double gamma)
    : gamma_(detail::positive("gvi::GammaDivergence", "gamma", gamma)) {}

double GammaDivergenceImpl::variance_limit() const { return limit_of(1, gamma_ - 1); }

Tensor GammaDivergenceImpl::evaluate(const Pair& pair) const {
  const double c = gamma_ - 1;
  if (c == 0) return pair.kl();
  if (const auto s = factorised(pair)) return formulas::gamma(s->shift, s->log_ratio, c).sum();
  return (pair.log_integral(gamma_, 0) / c + pair.log_integral(0, gamma_)) / gamma_ -
         pair.log_integral(1, c) / c;
}

Symbol GammaDivergenceImpl::symbolic(const Coordinate<Symbol>& x) const {
  return gamma_ == 1 ? formulas::kl(x.shift, x.log_ratio)
                     : formulas::gamma(x.shift, x.log_ratio, gamma_ - 1);
}

BetaDivergenceImpl::BetaDivergenceImpl(double beta, Form form)
    : beta_(detail::positive("gvi::BetaDivergence", "beta", beta)), form_(form) {}

void BetaDivergenceImpl::pretty_print(std::ostream& out) const {
  out << "gvi::BetaDivergence(beta=" << beta_ << form_suffix(form_);
}

double BetaDivergenceImpl::variance_limit() const { return limit_of(1, beta_ - 1); }

Tensor BetaDivergenceImpl::evaluate(const Pair& pair) const {
  const double c = beta_ - 1;
  if (c == 0) return pair.kl();
  if (const auto s = form_ == Form::joint ? std::nullopt : factorised(pair)) {
    return beta_term(*s, c).sum();
  }
  const auto term = [&](double a, double b) { return integrals(pair, form_, a, b).expm1().sum(); };
  return (term(beta_, 0) / beta_ - term(1, c)) / c + term(0, beta_) / beta_;
}

Symbol BetaDivergenceImpl::symbolic(const Coordinate<Symbol>& x) const {
  if (beta_ == 1) return formulas::kl(x.shift, x.log_ratio);
  return form_ == Form::joint ? Symbol() : beta_term(x, beta_ - 1);
}

AlphaDivergenceImpl::AlphaDivergenceImpl(double alpha, Form form)
    : alpha_(detail::positive("gvi::AlphaDivergence", "alpha", alpha)), form_(form) {}

void AlphaDivergenceImpl::pretty_print(std::ostream& out) const {
  out << "gvi::AlphaDivergence(alpha=" << alpha_ << form_suffix(form_);
}

double AlphaDivergenceImpl::variance_limit() const { return limit_of(alpha_, 1 - alpha_); }

Tensor AlphaDivergenceImpl::evaluate(const Pair& pair) const {
  if (alpha_ == 1) return pair.kl();
  return integrals(pair, form_, alpha_, 1 - alpha_).expm1().sum() / (alpha_ * (alpha_ - 1));
}

}  // namespace gvi
