#pragma once

#include <c10/util/SmallVector.h>

#include <cstdint>

namespace gvi {

namespace detail {

class Tape;
enum class Operation : std::uint8_t;

/// scale * (a node of a tape) + offset. With a scale of 0 it is a constant.
struct Affine {
  std::int32_t node = 0;
  double scale = 0;
  double offset = 0;

  bool operator==(const Affine&) const = default;
};

}  // namespace detail

/// Stands in for a tensor while a formula is being recorded, so that one template serves both
/// autograd and the fused step. It holds one row's cells, which are a tensor's last dimension, and
/// a single cell broadcasts. Each function means what Tensor's does.
///
/// Any result that involves an undefined symbol is undefined, and the formula then runs on tensors.
class Symbol {
 public:
  using Cells = c10::SmallVector<detail::Affine, 2>;

  Symbol() = default;
  /// A constant.
  Symbol(double value) : cells_{{.offset = value}} {}
  Symbol(detail::Tape* tape, Cells cells) : tape_(tape), cells_(std::move(cells)) {}

  bool defined() const { return !cells_.empty(); }
  detail::Tape* tape() const { return tape_; }
  const Cells& cells() const { return cells_; }

  // `dim` must be -1.
  std::int64_t size(std::int64_t dim) const;
  Symbol narrow(std::int64_t dim, std::int64_t start, std::int64_t length) const;
  Symbol sum(std::int64_t dim, bool keepdim = false) const;
  Symbol logsumexp(std::int64_t dim, bool keepdim = false) const;
  Symbol log_softmax(std::int64_t dim) const { return *this - logsumexp(dim); }

  friend Symbol operator+(const Symbol& a, const Symbol& b) { return a.plus(b); }
  friend Symbol operator-(const Symbol& a, const Symbol& b) { return a.plus(-b); }
  friend Symbol operator*(const Symbol& a, const Symbol& b) { return a.times(b); }
  friend Symbol operator/(const Symbol& a, const Symbol& b) { return a.over(b); }
  Symbol operator-() const { return times(-1); }

  /// 1 where it holds and 0 elsewhere.
  Symbol eq(const Symbol& other) const;
  Symbol gt(const Symbol& other) const;
  Symbol maximum(const Symbol& other) const;
  Symbol clamp_min(double least) const { return maximum(least); }
  Symbol clamp_max(double most) const { return -(-*this).maximum(-most); }

// Each is a member and a free function, as for a tensor.
#define GVI_FUNCTION(name) \
  Symbol name() const;     \
  friend Symbol name(const Symbol& x) { return x.name(); }
  GVI_FUNCTION(abs)
  GVI_FUNCTION(exp)
  GVI_FUNCTION(expm1)
  GVI_FUNCTION(log)
  GVI_FUNCTION(log1p)
  GVI_FUNCTION(relu)
  GVI_FUNCTION(softplus)
  GVI_FUNCTION(sqrt)
  GVI_FUNCTION(square)
#undef GVI_FUNCTION

 private:
  Symbol plus(const Symbol& other) const;
  Symbol times(const Symbol& other) const;
  Symbol over(const Symbol& other) const;

  detail::Tape* tape_ = nullptr;  // null for a constant
  Cells cells_;
};

}  // namespace gvi
