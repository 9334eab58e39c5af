// The rules for operations that act on each element alone.

#include <ATen/ExpandUtils.h>

#include <numbers>

#include "base/trace/recorder.hpp"

namespace gvi::detail {
namespace {

/// An operation's arguments by position, each broadcast to the shape of the whole.
struct Operands {
  Symbol operator[](std::size_t k) const { return applied.cells(applied.arguments[k], shape); }
  bool has(std::size_t k) const {
    const c10::IValue& value = applied.arguments[k];
    return !value.isNone() && !(value.isTensor() && !value.toTensor().defined());
  }
  double number(std::size_t k) const { return applied.arguments[k].toScalar().toDouble(); }

  const Applied& applied;
  at::DimVector shape;
};

Symbol truth(const Symbol& x) { return 1 - x.eq(0); }
Symbol only_where(const Symbol& holds, const Symbol& x) {
  return apply(Operation::where, x, holds);
}
Symbol logistic(const Symbol& x) { return apply(Operation::sigmoid, x); }
Symbol log_one_plus_exp(const Symbol& x) { return apply(Operation::log_add_exp, x, 0); }
Symbol rounded_down(const Symbol& x) { return apply(Operation::floor, x); }
Symbol hyperbolic_tangent(const Symbol& x) { return 2 * logistic(2 * x) - 1; }

/// Below -30, where erfc nears underflow, it is the asymptotic series.
Symbol log_normal_cdf(const Symbol& x) {
  const Symbol is_far = x.lt(-30);
  const Symbol is_low = x.lt(0);
  const Symbol near = either(is_far, -1, x);
  const Symbol tail = 0.5 * (either(is_low, -near, near) / std::numbers::sqrt2).erfc();
  const Symbol far = either(is_far, -x, 30);
  const Symbol t = 1 / far.square();
  const Symbol series = t * (-1 + t * (3 + t * (-15 + t * (105 - 945 * t))));
  return either(is_far,
                series.log1p() - far.log() - 0.5 * (far.square() + std::log(2 * std::numbers::pi)),
                either(is_low, either(is_low, tail, 1).log(), (-tail).log1p()));
}

/// `rule` on each pair of cells in turn.
Symbol each_pair(const Symbol& a, const Symbol& b, const auto& rule) {
  Cells cells;
  for (std::size_t i = 0; i < std::max(a.cells().size(), b.cells().size()); ++i) {
    const auto cell = [&](const Symbol& x) {
      return Symbol(x.tape(), {x.cells()[i % x.size(-1)]});
    };
    cells.append(rule(cell(a), cell(b)).cells());
  }
  return {a.tape(), std::move(cells)};
}

Symbol whole_power(const Symbol& x, std::int64_t exponent) {
  if (exponent < 2) return exponent == 0 ? Symbol(1) : x;
  const Symbol square = whole_power(x, exponent / 2).square();
  return exponent % 2 == 0 ? square : square * x;
}

Symbol power(const Symbol& base, const Symbol& exponent) {
  const auto [node, scale, e] = exponent.cells()[0];
  if (scale == 0 && e == std::floor(e) && std::abs(e) < 1e6)
    return whole_power(e < 0 ? 1 / base : base, std::llround(std::abs(e)));
  if (scale == 0 && std::abs(e) == 0.5) return e > 0 ? base.sqrt() : 1 / base.sqrt();
  if (scale == 0 && e < 0) return (e * base.log()).exp();
  if (const Affine& b = base.cells()[0]; b.scale == 0 && b.offset > 0)
    return (std::log(b.offset) * exponent).exp();
  const Symbol is_zero = base.eq(0);  // whose log would spoil the derivative
  return only_where(1 - is_zero, (exponent * (base + is_zero).log()).exp());
}

Symbol log_add_exp(const Symbol& a, const Symbol& b) {
  const auto is_nothing = [](const Symbol& x) { return x.cells()[0].offset == -HUGE_VAL; };
  return is_nothing(a) ? b : is_nothing(b) ? a : apply(Operation::log_add_exp, a, b);
}

Symbol huber(const Symbol& gap, double delta) {
  const Symbol near = gap.abs().minimum(delta);
  return near * (gap.abs() - 0.5 * near);
}

Symbol clamped(const Operands& x) {
  const Symbol low = x.has(1) ? x[0].maximum(x[1]) : x[0];
  return x.has(2) ? low.minimum(x[2]) : low;
}

/// torch.distributions tests for NaN by `x == x`. A NaN would show in the result anyway.
Symbol equal(const Operands& x) {
  const c10::IValue& other = x.applied.arguments[1];
  if (other.isTensor() && other.toTensor().is_same(x.applied.tensor(0)) &&
      x.applied.results[0].all().item<bool>())
    return 1;
  return x[0].eq(x[1]);
}

using Rule = Symbol (*)(const Operands&);

const std::unordered_map<std::string_view, Rule>& element_rules() {
  using X = const Operands&;
  using std::numbers::ln10, std::numbers::ln2;
  static const std::unordered_map<std::string_view, Rule> rules{
      {"add", [](X x) { return x[0] + x[2] * x[1]; }},
      {"sub", [](X x) { return x[0] - x[2] * x[1]; }},
      {"rsub", [](X x) { return x[1] - x[2] * x[0]; }},
      {"mul", [](X x) { return x[0] * x[1]; }},
      // Rows often share a divisor, and then one division serves them all.
      {"div", [](X x) { return x[0] * (1 / x[1]); }},
      {"neg", [](X x) { return -x[0]; }},
      {"reciprocal", [](X x) { return 1 / x[0]; }},
      {"addcmul", [](X x) { return x[0] + x[3] * (x[1] * x[2]); }},
      {"addcdiv", [](X x) { return x[0] + x[3] * (x[1] / x[2]); }},
      {"lerp", [](X x) { return x[0] + x[2] * (x[1] - x[0]); }},
      {"pow", [](X x) { return each_pair(x[0], x[1], power); }},
      {"sqrt", [](X x) { return x[0].sqrt(); }},
      {"rsqrt", [](X x) { return 1 / x[0].sqrt(); }},
      {"exp", [](X x) { return x[0].exp(); }},
      {"exp2", [](X x) { return (ln2 * x[0]).exp(); }},
      {"expm1", [](X x) { return x[0].expm1(); }},
      {"log", [](X x) { return x[0].log(); }},
      {"log2", [](X x) { return x[0].log() / ln2; }},
      {"log10", [](X x) { return x[0].log() / ln10; }},
      {"log1p", [](X x) { return x[0].log1p(); }},
      {"xlogy", [](X x) { return only_where(x[0], x[0] * x[1].log()); }},
      {"special_xlog1py", [](X x) { return only_where(x[0], x[0] * x[1].log1p()); }},
      {"logaddexp", [](X x) { return each_pair(x[0], x[1], log_add_exp); }},
      {"lgamma", [](X x) { return apply(Operation::lgamma, x[0]); }},
      {"erf", [](X x) { return x[0].erf(); }},
      {"erfc", [](X x) { return x[0].erfc(); }},
      {"special_log_ndtr", [](X x) { return log_normal_cdf(x[0]); }},
      {"sin", [](X x) { return apply(Operation::sin, x[0]); }},
      {"cos", [](X x) { return apply(Operation::cos, x[0]); }},
      {"tan", [](X x) { return apply(Operation::sin, x[0]) / apply(Operation::cos, x[0]); }},
      {"atan", [](X x) { return x[0].atan(); }},
      {"sinh", [](X x) { return 0.5 * (x[0].expm1() - (-x[0]).expm1()); }},
      {"cosh", [](X x) { return 0.5 * (x[0].exp() + (-x[0]).exp()); }},
      {"tanh", [](X x) { return hyperbolic_tangent(x[0]); }},
      {"atanh", [](X x) { return 0.5 * (x[0].log1p() - (-x[0]).log1p()); }},
      {"sigmoid", [](X x) { return logistic(x[0]); }},
      {"logit", [](X x) { return x.has(1) ? Symbol() : x[0].log() - (-x[0]).log1p(); }},
      {"softplus", [](X x) { return log_one_plus_exp(x[1] * x[0]) / x[1]; }},
      {"log_sigmoid_forward", [](X x) { return -log_one_plus_exp(-x[0]); }},
      {"silu", [](X x) { return x[0] * logistic(x[0]); }},
      {"relu", [](X x) { return only_where(x[0].gt(0), x[0]); }},
      {"leaky_relu", [](X x) { return either(x[0].gt(0), x[0], x[1] * x[0]); }},
      {"abs", [](X x) { return x[0].abs(); }},
      {"sign", [](X x) { return x[0].sign(); }},
      {"sgn", [](X x) { return x[0].sign(); }},
      {"floor", [](X x) { return rounded_down(x[0]); }},
      {"ceil", [](X x) { return -rounded_down(-x[0]); }},
      {"maximum", [](X x) { return x[0].maximum(x[1]); }},
      {"minimum", [](X x) { return x[0].minimum(x[1]); }},
      {"clamp_min", [](X x) { return x[0].maximum(x[1]); }},
      {"clamp_max", [](X x) { return x[0].minimum(x[1]); }},
      {"clamp", clamped},
      {"hardtanh", clamped},
      {"eq", equal},
      {"ne", [](X x) { return 1 - x[0].eq(x[1]); }},
      {"gt", [](X x) { return x[0].gt(x[1]); }},
      {"lt", [](X x) { return x[0].lt(x[1]); }},
      {"ge", [](X x) { return x[0].gt(x[1]) + x[0].eq(x[1]); }},
      {"le", [](X x) { return x[0].lt(x[1]) + x[0].eq(x[1]); }},
      {"isnan", [](X x) { return 1 - x[0].eq(x[0]); }},
      {"logical_not", [](X x) { return x[0].eq(0); }},
      {"logical_and", [](X x) { return truth(x[0]) * truth(x[1]); }},
      {"logical_or", [](X x) { return 1 - x[0].eq(0) * x[1].eq(0); }},
      {"bitwise_not", [](X x) { return 1 - x[0]; }},
      {"bitwise_and", [](X x) { return x[0] * x[1]; }},
      {"bitwise_or", [](X x) { return x[0].maximum(x[1]); }},
      {"where", [](X x) { return either(x[0], x[1], x[2]); }},
      {"masked_fill", [](X x) { return either(x[1], x[2], x[0]); }},
      {"clone", [](X x) { return x[0]; }},
      {"_to_copy", [](X x) { return x[0]; }},
      {"copy", [](X x) { return x[1]; }},
      {"fill", [](X x) { return x[1]; }},
      {"zero", [](X /*x*/) { return Symbol(0); }},
      // These take a `reduction` too.
      {"mse_loss", [](X x) { return (x[0] - x[1]).square(); }},
      {"huber_loss", [](X x) { return huber(x[0] - x[1], x.number(3)); }},
      {"smooth_l1_loss",
       [](X x) { return x.number(3) > 0 ? huber(x[0] - x[1], x.number(3)) / x[3] : Symbol(); }},
      {"binary_cross_entropy_with_logits",
       [](X x) { return x.has(2) || x.has(3) ? Symbol() : log_one_plus_exp(x[0]) - x[0] * x[1]; }},
  };
  return rules;
}

}  // namespace

std::vector<Symbol> by_element(const Applied& applied) {
  const auto rule = element_rules().find(applied.name);
  const Tensor& result = applied.results[0];
  const bool is_boolean = result.scalar_type() == torch::kBool;
  if (rule == element_rules().end() || !applied["rounding_mode"].isNone() ||
      (applied.name.starts_with("bitwise") && !is_boolean))
    return {};
  const std::int64_t reduction = applied["reduction"].toOptional<std::int64_t>().value_or(0);
  const Operands operands{applied, reduction == at::Reduction::None
                                       ? at::DimVector(result.sizes())
                                       : at::infer_size_dimvector(applied.tensor(0).sizes(),
                                                                  applied.tensor(1).sizes())};
  Symbol value = rule->second(operands);
  if (!value.defined()) return {};
  if (reduction != at::Reduction::None) {
    const double count = reduction == at::Reduction::Mean ? static_cast<double>(value.size(-1)) : 1;
    value = applied.symbol({applied.recorder.tape.sum(value.cells())}) / count;
  }
  const bool casts = applied.name == "_to_copy" || applied.name == "copy";
  if (is_boolean && (casts || applied.name == "add")) value = truth(value);
  if (casts && !is_boolean && !result.is_floating_point())
    value = value.sign() * rounded_down(value.abs());
  return {value};
}

}  // namespace gvi::detail
