#pragma once

#include <functional>
#include <map>

#include "base/operation.hpp"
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

    auto operator<=>(const Node&) const = default;
  };

  /// A tensor whose values are the same for every row.
  struct Parameter {
    Tensor tensor;
    Symbol symbol;
  };

  /// Standard normal draws, new at each step. They are those of one call of gvi::normal.
  struct Noise {
    Symbol symbol;
    bool same_for_rows;
  };

  /// A function, whose number is twice its place in tables(). Its slope has the next number.
  struct Table {
    std::string name;
    float low;
    std::vector<float> values;  // as in Cubics
    std::vector<float> slopes;
  };

  /// A tape that will run only `once` has no noise and no tables, which cost too much to record.
  explicit Tape(bool once = false);
  Tape(const Tape&) = delete;
  Tape& operator=(const Tape&) = delete;

  /// `size` cells whose values come later, a row at a time.
  Symbol input(std::int64_t size, std::int64_t draws = 1);
  Symbol parameter(const Tensor& tensor);
  Symbol noise(std::int64_t size, std::int64_t draws, bool same_for_rows = false);
  /// Interpolates `function`, which takes float64, at an `x` from `low` to `high`. It must be
  /// smooth on the scale of 1. Functions with the same name are the same.
  Symbol tabulated(const std::string& name, const Symbol& x, int low, int high,
                   const std::function<Tensor(const Tensor&)>& function);
  Affine record(Operation operation, Affine a, Affine b = {});

  /// Records the derivative of `value`, one cell, in every node so far, and returns them by node.
  std::vector<Affine> differentiate(const Affine& value);

  /// Whether the formula has grown too long to record, so that further results are undefined.
  bool full() const { return nodes_.size() > most_nodes_; }
  bool once() const { return once_; }
  const std::vector<Node>& nodes() const { return nodes_; }
  const std::vector<Parameter>& parameters() const { return parameters_; }
  const std::vector<Noise>& noises() const { return noises_; }
  const std::vector<Table>& tables() const { return tables_; }

 private:
  std::vector<Node> nodes_;  // node 0 is zero, and is what constants refer to
  std::map<Node, std::int32_t> recorded_;
  std::vector<Parameter> parameters_;
  std::vector<Noise> noises_;
  std::vector<Table> tables_;
  bool once_;
  std::size_t most_nodes_ = 200'000;
};

/// `operation` on each pair of cells.
Symbol apply(Operation operation, const Symbol& a, const Symbol& b = 0);

}  // namespace gvi::detail
