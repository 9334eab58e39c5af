#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include <set>
#include <unordered_map>

#include "base/trace/trace.hpp"

namespace gvi::detail {

using Cells = Symbol::Cells;

/// Stands for a result that a rule does not work out, such as the place of a maximum.
constexpr Affine unknown_cell{.node = -1, .scale = 1};

/// Knows the cell behind each element of each tensor that depends on the inputs. It goes by memory,
/// so that a view, or a write through one, needs no rule.
class Recorder {
 public:
  explicit Recorder(Tape& tape) : tape(tape) {}

  bool depends(const Tensor& tensor) const;
  /// In row-major order, after broadcasting to `shape`.
  Cells read(const Tensor& tensor, at::IntArrayRef shape) const;
  Cells read(const Tensor& tensor) const { return read(tensor, tensor.sizes()); }
  void write(const Tensor& tensor, std::span<const Affine> cells);
  /// Lets the recording rely on the tensor's present values.
  void pin(const Tensor& tensor);
  /// Runs one of LibTorch's operations, through `run`, and records it.
  void take(const c10::OperatorHandle& op, torch::jit::Stack& stack,
            const std::function<void()>& run);

  Tape& tape;
  std::vector<Affine> surprises;
  std::set<torch::ScalarType> dtypes;
  std::string failure;  // empty while all is well

 private:
  struct Memory {
    c10::Storage storage;  // which keeps its address from being used again
    torch::ScalarType dtype;
    std::vector<Affine> cells;
  };

  Memory& memory_of(const Tensor& tensor, bool keeps_values);
  void note(const c10::OperatorHandle& op, const torch::jit::Stack& arguments,
            std::span<const c10::IValue> results);

  std::unordered_map<const c10::StorageImpl*, Memory> memories_;
  Tensor assertion_;  // the result of the last check that torch.distributions made
  std::int64_t cells_written_ = 0;
  std::int64_t operations_ = 0;
  std::int64_t calls_ = 0;
};

/// One operation that has just run, as its rule sees it.
struct Applied {
  /// None if the operation has no argument of this name.
  const c10::IValue& operator[](std::string_view argument) const;
  Tensor tensor(std::size_t k) const { return arguments[k].toTensor(); }
  Symbol symbol(Cells cells) const { return {&recorder.tape, std::move(cells)}; }
  /// A tensor or a number, broadcast to `shape`.
  Symbol cells(const c10::IValue& value, at::IntArrayRef shape) const;
  /// The operation once more, unrecorded, on other arguments.
  torch::jit::Stack again(torch::jit::Stack others) const;

  Recorder& recorder;
  const c10::OperatorHandle& op;
  std::string_view name;  // such as "add", which add_ shares
  const torch::jit::Stack& arguments;
  const std::vector<Tensor>& results;
};

/// Each gives the cells of the first results, or none if it has no rule for the operation.
std::vector<Symbol> by_element(const Applied& applied);
std::vector<Symbol> by_reduction(const Applied& applied);
std::vector<Symbol> by_algebra(const Applied& applied);
std::vector<Symbol> by_factors(const Applied& applied);
std::vector<Symbol> by_movement(const Applied& applied);
/// For any other operation: the tape will have LibTorch run it.
std::vector<Symbol> by_call(const Applied& applied);

/// `yes` where `holds` is 1, and `no` where it is 0, even if the other is not finite.
inline Symbol either(const Symbol& holds, const Symbol& yes, const Symbol& no) {
  return apply(Operation::where, yes, holds) + apply(Operation::where, no, 1 - holds);
}

/// Calls `visit` with each tensor in a value, which may be a list.
void each_tensor(const c10::IValue& value, const std::function<void(const Tensor&)>& visit);
/// The value with each tensor in it replaced.
c10::IValue with_tensors(const c10::IValue& value,
                         const std::function<Tensor(const Tensor&)>& replace);

}  // namespace gvi::detail
