#include "gvi/symbol.hpp"

#include "base/error.hpp"
#include "base/tape.hpp"

namespace gvi {
namespace {

using detail::Operation;

/// Folds a symbol's cells into one.
Symbol reduced(Operation operation, const Symbol& x, std::int64_t dim) {
  if (!x.defined()) return x;
  Symbol result = x.narrow(dim, 0, 1);
  for (std::int64_t i = 1; i < x.size(dim); ++i) {
    result = detail::apply(operation, result, x.narrow(dim, i, 1));
  }
  return result;
}

}  // namespace

std::int64_t Symbol::size(std::int64_t dim) const {
  detail::require(dim == -1, "gvi::Symbol", "dim", dim, "-1");
  return std::ssize(cells_);
}

Symbol Symbol::narrow(std::int64_t dim, std::int64_t start, std::int64_t length) const {
  if (!defined()) return {};
  if (start < 0 || length < 1 || start + length > size(dim)) {
    detail::refuse("gvi::Symbol::narrow: there are not ", length, " cells from ", start, " among ",
                   size(dim));
  }
  return {tape_, Cells(cells_.begin() + start, cells_.begin() + start + length)};
}

Symbol Symbol::sum(std::int64_t dim, bool /*keepdim*/) const {
  return reduced(Operation::add, *this, dim);
}

Symbol Symbol::logsumexp(std::int64_t dim, bool /*keepdim*/) const {
  // The result does not depend on the shift, so no derivative need pass through it.
  const Symbol top = detail::apply(Operation::detach, reduced(Operation::maximum, *this, dim));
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

Symbol Symbol::abs() const { return maximum(-*this); }
Symbol Symbol::exp() const { return apply(Operation::exp, *this); }
Symbol Symbol::expm1() const { return apply(Operation::expm1, *this); }
Symbol Symbol::log() const { return apply(Operation::log, *this); }
Symbol Symbol::log1p() const { return apply(Operation::log1p, *this); }
Symbol Symbol::relu() const { return maximum(0); }
Symbol Symbol::softplus() const { return relu() + (-abs()).exp().log1p(); }
Symbol Symbol::sqrt() const { return apply(Operation::sqrt, *this); }
Symbol Symbol::square() const { return times(*this); }

}  // namespace gvi
