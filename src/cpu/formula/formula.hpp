#pragma once

#include <memory>
#include <vector>

#include "base/tape.hpp"
#include "cpu/loops/loops.hpp"

/// Compiles a recorded formula into instructions that give its value and its gradient in one run.
namespace gvi::fused {

/// The floats between an input's neighbours in each direction.
struct Layout {
  std::int64_t cell = 0;
  std::int64_t row = 1;  // at 0, the rows share one value
  std::int64_t draw = 0;
};

/// A recorded formula and its derivatives, compiled for the vector loops. Every input of the tape
/// must be bound to memory before it runs.
class Formula {
 public:
  /// A formula that totals its rows cannot run on more.
  static constexpr std::int64_t most_totalled_rows = 128;

  /// Compiles the one cell of `value`, and its derivatives in `inputs` and the tape's parameters.
  static Formula compile(detail::Tape& tape, const Symbol& value,
                         const std::vector<Symbol>& inputs);

  /// The gradient, if not null, has the same layout. It is overwritten unless it `accumulates`.
  void bind(const Symbol& input, const float* values, float* gradient, Layout layout = {},
            bool accumulates = false);
  /// A parameter's gradient is summed over the rows and added to `gradient`.
  void bind(const detail::Tape::Parameter& parameter, float* gradient);

  bool totals() const;
  /// It uses this thread's scratch space, and is good until the next call on any formula.
  loops::Program program() const;

 private:
  /// `cells` holds the value, and then the inputs whose derivatives are wanted.
  Formula(detail::Tape& tape, std::vector<detail::Affine> cells);
  loops::Port& port_of(const detail::Affine& cell);

  std::vector<loops::Instruction> instructions_;
  std::vector<loops::Port> ports_;
  std::vector<std::int32_t> port_nodes_;  // ascending
  std::shared_ptr<const std::vector<detail::Tape::Table>> tables_;
  std::vector<detail::Cubics> cubics_;
  loops::Operand value_{};
  std::int64_t chunk_ = 0;
  std::int64_t lines_ = 0;
};

}  // namespace gvi::fused
