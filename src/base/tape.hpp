#pragma once

#include <cmath>
#include <map>
#include <tuple>
#include <vector>

#include "base/operation.hpp"
#include "gvi/piece.hpp"
#include "gvi/symbol.hpp"

namespace gvi::detail {

/// The operations that symbols went through, in order, each recorded once. Adding or multiplying by
/// a constant records nothing: it goes into the Affine.
class Tape {
 public:
  struct Node {
    Operation operation;
    Affine a = {};
    Affine b = {};

    bool operator==(const Node&) const = default;
  };

  /// A tensor whose values are the same for every row.
  struct Parameter {
    Tensor tensor;
    double least;  // projection keeps it at or above this
    Symbol symbol;
  };

  Tape();
  Tape(const Tape&) = delete;
  Tape& operator=(const Tape&) = delete;

  /// `size` cells whose values come later, a row at a time.
  Symbol input(std::int64_t size);
  Symbol parameter(const Tensor& tensor, double least = -HUGE_VAL);
  Affine record(Operation operation, Affine a, Affine b = {});

  /// Records the derivative of `value`, one cell, in every node so far, and returns them by node.
  std::vector<Affine> differentiate(const Affine& value);

  const std::vector<Node>& nodes() const { return nodes_; }
  const std::vector<Parameter>& parameters() const { return parameters_; }

 private:
  using Operand = std::tuple<std::int32_t, double, double>;

  std::vector<Node> nodes_;  // node 0 is zero, and is what constants refer to
  std::map<std::tuple<Operation, Operand, Operand>, std::int32_t> recorded_;
  std::vector<Parameter> parameters_;
};

/// `operation` on each pair of cells.
Symbol apply(Operation operation, const Symbol& a, const Symbol& b = 0);

}  // namespace gvi::detail
