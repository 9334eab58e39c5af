#include "gvi/divergence/power.hpp"

#include "base/error.hpp"
#include "base/formulas.hpp"
#include "base/tape.hpp"
#include "gvi/divergence/formula.hpp"
#include "pieces/divergence/domain.hpp"

namespace gvi {
namespace {

constexpr std::int64_t joint_form_limit = 100;

std::optional<Coordinate<Tensor>> factorised(const Pair& pair) {
  if (!detail::factorises(pair)) return std::nullopt;
  return detail::coordinates(pair);
}

/// One coordinate's term or, with the joint form, the whole block's sum.
Symbol combined(const Symbol& term, Form form) {
  return form == Form::joint ? apply(detail::Operation::total, term) : term;
}

Symbol integrals(const Coordinate<Symbol>& x, Form form, double a, double b) {
  const Symbol own = formulas::log_integral(x.shift, x.log_ratio, (2 * x.log_ratio).exp(),
                                            x.prior_log_scale, a, b);
  return combined(own, form);
}

/// One coordinate's part of a value that, with the joint form, is the whole block's.
Symbol shared_out(const Symbol& value, Form form) {
  return form == Form::joint ? value / apply(detail::Operation::total, 0 * value + 1) : value;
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

/// `x` is a pair, or one coordinate.
auto beta_from_integrals(const auto& x, Form form, double beta) {
  const auto term = [&](double a, double b) { return integrals(x, form, a, b).expm1(); };
  return (term(beta, 0) / beta - term(1, beta - 1)) / (beta - 1) + term(0, beta) / beta;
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
  return beta_from_integrals(pair, form_, beta_).sum();
}

Symbol BetaDivergenceImpl::symbolic(const Coordinate<Symbol>& x) const {
  if (beta_ == 1) return formulas::kl(x.shift, x.log_ratio);
  return form_ == Form::joint ? shared_out(beta_from_integrals(x, form_, beta_), form_)
                              : beta_term(x, beta_ - 1);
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

// L(α, 1-α) by way of Rényi's formula, which keeps its precision next to 1.
Symbol AlphaDivergenceImpl::symbolic(const Coordinate<Symbol>& x) const {
  if (alpha_ == 1) return formulas::kl(x.shift, x.log_ratio);
  const double factor = alpha_ * (alpha_ - 1);
  const Symbol own = factor * formulas::renyi(x.shift, x.log_ratio, alpha_ - 1);
  return shared_out(combined(own, form_).expm1() / factor, form_);
}

}  // namespace gvi
