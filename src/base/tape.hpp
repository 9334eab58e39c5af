#pragma once

#include <functional>
#include <span>

#include "base/operation.hpp"
#include "gvi/symbol.hpp"

namespace gvi::detail {

/// The operations that symbols went through, in order, each recorded once. Adding or multiplying by
/// a constant records nothing: it goes into the Affine.
class Tape {
 public:
  enum class Use : std::uint8_t {
    each_row,  ///< A formula for one row, which will run along many in float32.
    once,      ///< The same, but with no noise and no tables, which cost too much to record.
    whole,     ///< A whole model, with its data folded in, which will run in float64.
  };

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

  /// An operation that stays with LibTorch, from one vector in float64 to another.
  struct Call {
    std::function<Tensor(const Tensor&)> function;  // empty if this is another call's derivative
    std::int32_t results;
    std::int32_t first;  // the operands are these in the tape's lists
    std::int32_t count;
  };

  explicit Tape(Use use = Use::each_row);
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
  Affine sum(std::span<const Affine> terms);
  /// Gives the `results` of `function` on `operands`. It needs a whole tape.
  Symbol call(std::function<Tensor(const Tensor&)> function, std::span<const Affine> operands,
              std::int64_t results);

  /// Records the derivative of `value`, one cell, in every node so far, and returns them by node.
  std::vector<Affine> differentiate(const Affine& value);

  /// Whether the formula has grown too long to record, so that further results are undefined.
  bool full() const { return nodes_.size() + lists_.size() / 3 > most_nodes_; }
  bool once() const { return use_ == Use::once; }
  bool whole() const { return use_ == Use::whole; }
  /// The operands of a sum or a call. A derivative's first one is the call that it belongs to.
  std::span<const Affine> list_of(const Node& node) const;
  const Call& call_of(const Node& node) const {
    return calls_[static_cast<std::size_t>(node.a.offset)];
  }
  const std::vector<Node>& nodes() const { return nodes_; }
  const std::vector<Parameter>& parameters() const { return parameters_; }
  const std::vector<Noise>& noises() const { return noises_; }
  const std::vector<Table>& tables() const { return tables_; }

  bool is_traced = false;  // whether any of it came from tensor code, and so must be checked

 private:
  Affine append(const Node& node);
  /// The node's number, after appending it if it is new.
  Affine shared(const Node& node);

  std::vector<Node> nodes_;          // node 0 is zero, and is what constants refer to
  std::vector<std::int32_t> slots_;  // a hash table of the nodes that may be shared
  std::size_t slots_used_ = 0;
  std::vector<Affine> lists_;
  std::vector<Call> calls_;
  std::vector<Parameter> parameters_;
  std::vector<Noise> noises_;
  std::vector<Table> tables_;
  Use use_;
  std::size_t most_nodes_;
};

/// `operation` on each pair of cells.
Symbol apply(Operation operation, const Symbol& a, const Symbol& b = 0);

}  // namespace gvi::detail
