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

/// value * scale + offset. The first is a place among the values, and the others among the
/// constants.
struct Source {
  std::int32_t value;
  std::int32_t scale;
  std::int32_t offset;
  std::uint32_t varies;  // a bit for each of the three, if it moves along with a run
};

/// `count` like operations of a whole model, whose results are side by side. A run's are padded to
/// whole vectors. A total adds the one value at b to the sum of a, and a gather's a is a list.
struct Step {
  detail::Operation operation;
  std::int32_t count;
  std::int32_t out;
  Source a;
  Source b;
};

struct Steps {
  const Step* first;
  const Step* end;
  const double* constants;
  const std::int32_t* places;  // the lists that gathers read
  double* values;
};

/// out[lines, width] = a[lines, inner] times b[inner, width]. Each line of `b` must be readable to
/// the end of its last vector.
struct Product {
  std::int64_t lines;
  std::int64_t inner;
  std::int64_t width;
  const float* a;
  std::int64_t a_line;  // the floats between its lines
  std::int64_t a_step;  // and along one
  const float* b;
  std::int64_t b_line;
  float* out;
  std::int64_t out_line;
  bool accumulates;
  bool rectifies = false;       // whether a ReLU follows
  const float* gate = nullptr;  // laid out as `out`, which is 0 wherever this is not positive
};

/// to[c][r] = from[r][c], for r below `lines` and c below `width`.
struct Transposition {
  std::int64_t lines;
  std::int64_t width;
  const float* from;
  std::int64_t from_line;
  float* to;
  std::int64_t to_line;                  // past `lines`, these floats are set to zero
  const std::int64_t* chosen = nullptr;  // which lines to take; the first ones if null
};

enum class Activation : std::uint8_t { identity, relu, tanh, silu, gelu };

/// Otherwise the value tells the slope, and may share its memory with the mean.
constexpr bool keeps_slope(Activation activation) { return activation > Activation::relu; }

/// A layer's units for a chunk of rows. Each array has `size` floats, in whole vectors.
struct Units {
  std::int64_t size;
  Activation activation;
  // Before the activation. The forward pass replaces both by the slopes for the backward one.
  float* mean;
  float* variance;  // null if the weights were drawn
  // After it.
  float* value;
  float* square;  // the second moment; may be null
  float* spread;  // the variance, for rectify()
};

/// The gradient in each of those arrays. The mean's may overwrite the value's.
struct UnitGradients {
  float* mean;
  float* variance;
  float* value;
  float* square;
  float* spread;
};

/// One Adam update, with the bias corrections folded into `rate` and `epsilon`.
struct AdamUpdate {
  double rate;
  double epsilon;
  double beta1;
  double beta2;
};

/// One natural-gradient update. src/inference/optimiser/natural.cpp has the rule.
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

/// One update of a posterior over plain weights. src/inference/optimiser/weight_rule.cpp has the
/// rule.
struct WeightUpdate {
  /// The gradient's change under the draw sets the curvature as far as that leaves it this little
  /// relative noise. Beyond it, the gradient's variance stands in.
  static constexpr float most_noise = 0.3F;
  /// Adam's second moment, which gauges that noise, long remembers the start's large gradients.
  /// Under a likelihood that fits, the batch's size implies the noise. If even this multiple of
  /// that variance is within the limit, it caps the gauge.
  static constexpr float most_square = 4;

  AdamUpdate adam = {};
  float decay = 0;          // multiplies the means
  float square_factor = 0;  // takes the bias out of Adam's second moment
  float pace = 0;           // of the curvature, when it follows the draws; 0 if there was no draw
  float square_pace = 0;    // when it follows the squares
  float batch_size = 1;
  float squares_to_curvature = 0;
  float clipping = 0;  // what the gradient was multiplied by
  float data_share =
      0;  // the rows over the divergence's weight, in the draw that gave the gradient
  float next_data_share = 0;
};

/// A run of one parameter's weights. Under KL the last three are null.
struct WeightRun {
  std::int64_t size;
  float prior_precision;
  float* value;
  const float* gradient;  // if it is null, nothing but the value changes
  const float* noise;     // if it is null, the value becomes the mean
  float* mean;
  const float* prior_mean;
  float* curvature;
  float* first;
  float* second;
  const float* d_shift = nullptr;  // the divergence's slopes in a Coordinate's fields
  const float* d_log_ratio = nullptr;
  const float* wider_d_log_ratio = nullptr;  // at a log ratio that is greater by `nudge`

  static constexpr float nudge = -0.1F;
};

/// Sums over weights.
struct WeightSums {
  float pinned;   // the share of the prior's variance that is gone
  float change;   // the gradient times the draw's offset
  float squares;  // the square of the gradient less its mean, times the variance
};

/// The loops for one instruction set.
struct Loops {
  InstructionSet set;

  /// Returns `weight` times the formula's sum over `count` rows, and gives its ports the gradient.
  double (*run_program)(const Program&, std::int64_t count, float weight);
  void (*run_steps)(const Steps&);

  void (*multiply)(const Product&);
  /// As multiply(), for a `b` that is given transposed, a step of 1 in `a`, and an `inner` of whole
  /// vectors. It suits a small `width`. It may read, and ignore, up to 15 lines past `a`'s end.
  void (*multiply_transposed)(const Product&);
  void (*transpose)(const Transposition&);

  /// Draws each unit with its `noise`, if it has a variance, and applies the activation.
  void (*activate)(const Units&, const float* noise);
  /// From the gradients of the values and squares to those of the means and variances.
  void (*activate_backward)(const Units&, const UnitGradients&);
  /// The exact moments of each unit after a ReLU.
  void (*rectify)(const Units&);
  void (*rectify_backward)(const Units&, const UnitGradients&);

  /// out = exp(factor * x)
  void (*exponentiate)(std::int64_t size, const float* x, float factor, float* out);
  /// Draws weights, and gives their `slope` in their log variances.
  void (*draw_weights)(std::int64_t size, const float* mean, const float* sd, const float* noise,
                       float* weights, float* slope);
  /// Adds `gradient` to `d_mean` unless that is null, and times `slope` to `d_log_variance`.
  void (*add_gradient)(std::int64_t size, const float* gradient, const float* slope, float* d_mean,
                       float* d_log_variance);

  /// Updates the values, and Adam's first and second moments.
  void (*adam)(const AdamUpdate&, std::int64_t size, float* value, const float* gradient,
               float* first, float* second);
  void (*adam_float64)(const AdamUpdate&, std::int64_t size, double* value, const double* gradient,
                       double* first, double* second);

  /// Updates a block, and its running means.
  void (*natural)(const NaturalUpdate&, const NaturalBlock&);

  bool (*all_finite)(std::int64_t size, const float* values);
  /// Updates the run, and writes its next values.
  WeightSums (*update_weights)(const WeightUpdate&, const WeightRun&);
  /// Gives each weight's Coordinate::shift and log_ratio.
  void (*weight_coordinates)(const WeightRun&, float data_share, float* shift, float* log_ratio);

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
