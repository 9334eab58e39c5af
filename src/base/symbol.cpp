#include "gvi/symbol.hpp"

#include "base/error.hpp"
#include "base/tape.hpp"

namespace gvi {
namespace {

using detail::Operation;

/// Folds each draw's cells into one.
Symbol reduced(Operation operation, const Symbol& x, std::int64_t dim) {
  if (!x.defined() || dim != -1) return {};
  Symbol result = x.narrow(dim, 0, 1);
  for (std::int64_t i = 1; i < x.size(dim); ++i) {
    result = detail::apply(operation, result, x.narrow(dim, i, 1));
  }
  return result;
}

}  // namespace

std::int64_t Symbol::size(std::int64_t dim) const {
  detail::require(dim == -1, "gvi::Symbol", "dim", dim, "-1");
  return std::ssize(cells_) / draws_;
}

Symbol Symbol::narrow(std::int64_t dim, std::int64_t start, std::int64_t length) const {
  if (!defined() || dim != -1) return {};
  const std::int64_t width = size(dim);
  if (start < 0) start += width;
  if (start < 0 || length < 1 || start + length > width) {
    detail::refuse("gvi::Symbol::narrow: there are not ", length, " cells from ", start, " among ",
                   width);
  }
  Cells cells;
  for (std::int64_t at = start; at < std::ssize(cells_); at += width)
    cells.append(cells_.begin() + at, cells_.begin() + at + length);
  return {tape_, std::move(cells), draws_};
}

Symbol Symbol::sum(std::int64_t dim, bool /*keepdim*/) const {
  return reduced(Operation::add, *this, dim);
}

Symbol Symbol::logsumexp(std::int64_t dim, bool /*keepdim*/) const {
  // The result does not depend on the shift, so no derivative need pass through it.
  const Symbol top = reduced(Operation::maximum, *this, dim).detach();
  return top + (*this - top).exp().sum(dim).log();
}

Symbol Symbol::plus(const Symbol& other) const { return apply(Operation::add, *this, other); }
Symbol Symbol::times(const Symbol& other) const { return apply(Operation::multiply, *this, other); }
Symbol Symbol::over(const Symbol& other) const { return apply(Operation::divide, *this, other); }
Symbol Symbol::eq(const Symbol& other) const { return apply(Operation::equal, *this, other); }
Symbol Symbol::gt(const Symbol& other) const { return apply(Operation::greater, *this, other); }
Symbol Symbol::maximum(const Symbol& other) const {
  return apply(Operation::maximum, *this, other);
}

Symbol Symbol::pow(double exponent) const {
  if (exponent != std::floor(exponent) || std::abs(exponent) > 64) {
    return (exponent * (*this + 1e-37).log()).exp();  // the offset keeps the slope finite at 0
  }
  if (exponent < 0) return 1 / pow(-exponent);
  if (exponent < 2) return exponent == 0 ? 0 * *this + 1 : *this;
  return pow(std::floor(exponent / 2)) * pow(std::ceil(exponent / 2));
}

Symbol Symbol::abs() const { return apply(Operation::abs, *this); }
Symbol Symbol::atan() const { return apply(Operation::atan, *this); }
Symbol Symbol::detach() const { return apply(Operation::detach, *this); }
Symbol Symbol::erf() const { return 1 - erfc(); }
Symbol Symbol::erfc() const { return apply(Operation::erfc, *this); }
Symbol Symbol::exp() const { return apply(Operation::exp, *this); }
Symbol Symbol::expm1() const { return apply(Operation::expm1, *this); }
Symbol Symbol::log() const { return apply(Operation::log, *this); }
Symbol Symbol::log1p() const { return apply(Operation::log1p, *this); }
Symbol Symbol::relu() const { return maximum(0); }
Symbol Symbol::sigmoid() const { return 1 / (1 + (-*this).clamp_max(80).exp()); }
Symbol Symbol::sign() const { return apply(Operation::sign, *this); }
Symbol Symbol::softplus() const { return maximum(0) + (-abs()).exp().log1p(); }
Symbol Symbol::sqrt() const { return apply(Operation::sqrt, *this); }
Symbol Symbol::square() const { return times(*this); }

Symbol Symbol::tanh() const {
  const Symbol growth = (2 * *this).clamp_max(40).expm1();
  return growth / (growth + 2);
}

Symbol detail::lifted(const Tensor& tensor, const Symbol& like) {
  return like.tape() != nullptr && tensor.dim() <= 1 ? like.tape()->parameter(tensor) : Symbol();
}

}  // namespace gvi
