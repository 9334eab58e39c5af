#pragma once

#include <cstdint>

#include "base/operation.hpp"
#include "base/simd/instruction_set.hpp"

/// Vectorised loops over flat buffers. They know nothing of Torch and never allocate.
namespace gvi::loops {

/// A block's mean-field parameters, and where their gradients are added.
struct Block {
  std::int64_t size;
  const float* mean;
  const float* log_variance;
  float* d_mean;
  float* d_log_variance;
};

/// Storage for scratch space. Vectors that straddle cache lines are slow.
struct alignas(4 * widest_vector) AlignedVector {
  float values[widest_vector];
};

/// scale * (a line of a program's scratch) + offset.
struct Operand {
  std::int32_t line;
  float scale;
  float offset;
};

struct Instruction {
  detail::Operation operation;
  std::int32_t line;  // where the result goes
  Operand a;
  Operand b;
};

/// One input of a program, with where it comes from and where its gradient goes.
struct Port {
  std::int32_t line;
  Operand derivative;
  const float* value = nullptr;
  float* gradient = nullptr;  // may stay null
  std::int64_t step = 1;  // between rows; at 0, one value serves all and its gradient is added up
  bool accumulates = false;  // with a step of 1, the rows' gradients are added, not written
};

/// A formula and its derivatives, as instructions over lines of rows.
struct Program {
  const Port* ports;
  std::int64_t port_count;
  const Instruction* instructions;
  std::int64_t instruction_count;
  Operand value;
  const detail::Cubics* tables;
  std::int64_t chunk;  // the most rows in a line, in whole pairs of vectors
  float* scratch;      // `chunk` floats for each line
};

/// A batch of one-output Gaussian latents, and where their gradients are written.
struct Rows {
  std::int64_t count;
  float* mean;
  float* variance;
  float* d_mean;
  float* d_variance;
};

/// Linear-ReLU-Linear. Blocks are `[inputs + 1, outputs]`, the bias last.
struct Tail {
  std::int64_t inputs;
  std::int64_t hidden;
  Block first;
  Block last;
  const float* x;                        // [rows, inputs]
  const std::int64_t* chosen = nullptr;  // which rows of x to take; the first ones if null
  float* scratch;  // tail_scratch() floats, carried from the forward pass to the backward one
};

/// One draw of a tail with several outputs, under the `local` estimator.
struct Draw {
  static constexpr std::int64_t stride = 64;  // the most rows

  std::int64_t rows;
  std::int64_t outputs;
  const float* hidden_noise;  // [rows, hidden]
  const float* output_noise;  // [rows, outputs]
  float* f;                   // [outputs, stride]
  float* d_f;                 // the same
  float* scratch;             // outputs * (2 * padded(hidden + 1) + stride) floats
};

/// Whole draws of a one-output tail's weights, under the `weights` estimator.
struct WeightDraws {
  std::int64_t count;
  const float* first_noise;  // [count, the first block's size]
  const float* last_noise;   // [count, the last block's size]
};

constexpr std::int64_t tail_scratch(std::int64_t rows, std::int64_t inputs, std::int64_t hidden) {
  return (2 * (inputs + 2) + 6 * rows) * padded(hidden) + 2 * padded(rows * (inputs + 1));
}

/// The scratch buffer's parts. Rows of hidden units are padded to `stride`; the padding has zero
/// output weights, so it adds nothing.
struct TailScratch {
  // Always inlined, so that no instruction set's code can stand in for another's.
  [[gnu::always_inline]] TailScratch(const Tail& tail, std::int64_t rows)
      : stride(padded(tail.hidden)),
        width(tail.inputs + 1),
        mean(tail.scratch),
        variance(mean + (width + 1) * stride),
        pre_mean(variance + (width + 1) * stride),
        pre_variance(pre_mean + rows * stride),
        unit_mean(pre_variance + rows * stride),
        unit_variance(unit_mean + rows * stride),
        cdf(unit_variance + rows * stride),
        pdf_over_sd(cdf + rows * stride),
        x(pdf_over_sd + rows * stride),
        x_squared(x + padded(rows * width)) {}

  std::int64_t stride;
  std::int64_t width;   // the inputs and a 1 for the bias
  float* mean;          // [width + 1, stride]: the first layer's weights, then the last's
  float* variance;      // the same
  float* pre_mean;      // [rows, stride]; the backward pass overwrites it with its gradient
  float* pre_variance;  // the same
  float* unit_mean;     // [rows, stride], and so are the next three
  float* unit_variance;
  float* cdf;
  float* pdf_over_sd;
  float* x;  // [rows, width]
  float* x_squared;
};

/// One Adam update, with the bias corrections folded into `rate` and `epsilon`.
struct AdamUpdate {
  double rate;
  double epsilon;
  double beta1;
  double beta2;
};

/// One natural-gradient update. src/inference/train/natural.cpp has the rule.
struct NaturalUpdate {
  static constexpr float momentum_decay = 0.9F;
  /// A mean takes this many Newton steps for each unit of the rate, so that Adam's rates suit it.
  static constexpr float newton_steps = 10;
  /// It moves by at most the rate times the larger of 1 and this many sds.
  static constexpr float reach_in_sds = 10;
  /// The pace is cut where a log variance's steps would have a larger root mean square.
  static constexpr float typical_change = 0.05F;

  float rate;
  float pace;
  float momentum_share;    // the weight that the momentum has gathered so far
  float square_share;      // this step's weight in the running mean square
  float stiffness_factor;  // follows the divergence's schedule
};

struct NaturalBlock {
  std::int64_t size;
  float* mean;
  float* log_variance;
  const float* d_mean;
  const float* d_log_variance;
  float* momentum;
  float* square;
  const float* stiffness;
};

/// The loops for one instruction set.
struct Loops {
  InstructionSet set;

  /// Returns `weight` times the formula's sum over `count` rows, and gives its ports that sum's
  /// gradient.
  double (*run_program)(const Program&, std::int64_t count, float weight);

  /// Forward pass for a one-output tail; writes the rows' exact means and variances.
  void (*tail_forward)(const Tail&, const Rows&);
  /// Backward pass for a one-output tail; reads the rows' gradients, and adds to both blocks'.
  void (*tail_backward)(const Tail&, const Rows&);
  /// For each draw of a one-output tail's weights: a forward pass, `loss` and a backward pass.
  /// `loss` must be bound to the rows' means. Returns the weighted loss, summed over the draws.
  double (*weights_step)(const Tail&, const WeightDraws&, const Rows&, const Program& loss,
                         float weight);
  /// Forward pass for one local draw; writes `f`.
  void (*draw_forward)(const Tail&, const Draw&);
  /// Backward pass for one local draw; reads `d_f`, and adds to both blocks' gradients.
  void (*draw_backward)(const Tail&, const Draw&);

  /// Updates the values, and Adam's first and second moments.
  void (*adam)(const AdamUpdate&, std::int64_t size, float* value, const float* gradient,
               float* first, float* second);
  void (*adam_float64)(const AdamUpdate&, std::int64_t size, double* value, const double* gradient,
                       double* first, double* second);

  /// Updates a block, and its running means.
  void (*natural)(const NaturalUpdate&, const NaturalBlock&);

  /// out[r, o] = the dot product of a[r, :] and b[r, o, :].
  void (*row_dots)(std::int64_t rows, std::int64_t outputs, std::int64_t size, const double* a,
                   const double* b, double* out);
  /// scaled[r, o, :] = g[r, o] a[r, :], and d_a[r, :] += 2 sum_o g[r, o] b[r, o, :].
  void (*row_dots_backward)(std::int64_t rows, std::int64_t outputs, std::int64_t size,
                            const double* a, const double* b, const double* g, double* scaled,
                            double* d_a);
};

template <InstructionSet>
const Loops& compiled_loops();

#ifndef GVI_ISA
inline const Loops& loops_for(InstructionSet set) {
  return with_instruction_set(
      set, []<InstructionSet Set>() -> const Loops& { return compiled_loops<Set>(); });
}

/// The loops for the widest instruction set that this processor has.
inline const Loops& best() { return loops_for(instruction_sets().front()); }
#endif

}  // namespace gvi::loops
