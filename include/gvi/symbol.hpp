#pragma once

#include <c10/util/SmallVector.h>

#include <compare>

#include "gvi/piece.hpp"

// Symbols, which record a formula written for tensors so that the fused step can run it.
namespace gvi {

namespace detail {

class Tape;
enum class Operation : std::uint8_t;

/// scale * (a node of a tape) + offset. With a scale of 0 it is a constant.
struct Affine {
  std::int32_t node = 0;
  double scale = 0;
  double offset = 0;

  auto operator<=>(const Affine&) const = default;
};

}  // namespace detail

/// Stands in for a tensor while a formula is being recorded, so that one template serves both
/// autograd and the fused step. It holds one row of a tensor `[draws, rows, cells]`, and a single
/// draw or cell broadcasts. Each function means what Tensor's does.
///
/// Any result that involves an undefined symbol is undefined, and the formula then runs on tensors.
class Symbol {
 public:
  using Cells = c10::SmallVector<detail::Affine, 2>;

  Symbol() = default;
  /// A constant.
  Symbol(double value) : cells_{{.offset = value}} {}
  Symbol(detail::Tape* tape, Cells cells, std::int64_t draws = 1)
      : tape_(tape), cells_(std::move(cells)), draws_(draws) {}

  bool defined() const { return !cells_.empty(); }
  detail::Tape* tape() const { return tape_; }
  /// Each draw's cells in turn.
  const Cells& cells() const { return cells_; }
  std::int64_t draws() const { return draws_; }

  /// `dim` must be -1.
  std::int64_t size(std::int64_t dim) const;
  // These are undefined unless `dim` is -1.
  Symbol narrow(std::int64_t dim, std::int64_t start, std::int64_t length) const;
  Symbol sum(std::int64_t dim, bool keepdim = false) const;
  Symbol logsumexp(std::int64_t dim, bool keepdim = false) const;
  Symbol log_softmax(std::int64_t dim) const { return *this - logsumexp(dim); }

  friend Symbol operator+(const Symbol& a, const Symbol& b) { return a.plus(b); }
  friend Symbol operator-(const Symbol& a, const Symbol& b) { return a.plus(-b); }
  friend Symbol operator*(const Symbol& a, const Symbol& b) { return a.times(b); }
  friend Symbol operator/(const Symbol& a, const Symbol& b) { return a.over(b); }
  Symbol operator-() const { return times(-1); }

  /// 1 where it holds and 0 elsewhere. A tensor's result needs `type_as` before arithmetic.
  Symbol eq(const Symbol& other) const;
  Symbol gt(const Symbol& other) const;
  Symbol lt(const Symbol& other) const { return other.gt(*this); }
  Symbol type_as(const Symbol& /*other*/) const { return *this; }

  Symbol maximum(const Symbol& other) const;
  Symbol minimum(const Symbol& other) const { return -(-*this).maximum(-other); }
  Symbol clamp_min(double least) const { return maximum(least); }
  Symbol clamp_max(double most) const { return minimum(most); }
  Symbol clamp(double least, double most) const { return maximum(least).minimum(most); }
  Symbol pow(double exponent) const;
  friend Symbol maximum(const Symbol& a, const Symbol& b) { return a.maximum(b); }
  friend Symbol minimum(const Symbol& a, const Symbol& b) { return a.minimum(b); }
  friend Symbol clamp(const Symbol& x, double least, double most) { return x.clamp(least, most); }
  friend Symbol pow(const Symbol& x, double exponent) { return x.pow(exponent); }

// Each is a member and a free function.
#define GVI_FUNCTION(name) \
  Symbol name() const;     \
  friend Symbol name(const Symbol& x) { return x.name(); }
  GVI_FUNCTION(abs)
  GVI_FUNCTION(atan)
  GVI_FUNCTION(detach)
  GVI_FUNCTION(erf)
  GVI_FUNCTION(erfc)
  GVI_FUNCTION(exp)
  GVI_FUNCTION(expm1)
  GVI_FUNCTION(log)
  GVI_FUNCTION(log1p)
  GVI_FUNCTION(relu)
  GVI_FUNCTION(sigmoid)
  GVI_FUNCTION(sign)
  GVI_FUNCTION(softplus)
  GVI_FUNCTION(sqrt)
  GVI_FUNCTION(square)
  GVI_FUNCTION(tanh)
#undef GVI_FUNCTION

 private:
  Symbol plus(const Symbol& other) const;
  Symbol times(const Symbol& other) const;
  Symbol over(const Symbol& other) const;

  detail::Tape* tape_ = nullptr;  // null for a constant
  Cells cells_;
  std::int64_t draws_ = 1;
};

namespace detail {

/// `tensor`, which has one value for all cells or one for each, as the number type of `like`.
inline Tensor lifted(const Tensor& tensor, const Tensor& like) { return tensor.to(like.options()); }
Symbol lifted(const Tensor& tensor, const Symbol& like);

}  // namespace detail
}  // namespace gvi
