#pragma once

#include <cstdint>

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

enum class LossKind : std::uint8_t { nll, beta, gamma };
enum class DivergenceKind : std::uint8_t { kl, renyi, beta, gamma };

struct Loss {
  LossKind kind;
  double c;  // the parameter less 1
  double weight;
};

/// A divergence from the prior N(prior_mean, prior_scale^2) on every coordinate.
struct Divergence {
  DivergenceKind kind;
  double c;  // the parameter less 1
  double weight;
  double prior_mean;
  double prior_scale;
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
  const float* x;  // [rows, inputs]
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

constexpr std::int64_t widest_vector = 16;

// What the instruction sets share is always inlined, so no set's code can stand in for another's.
[[gnu::always_inline]] constexpr std::int64_t padded(std::int64_t count) {
  return (count + widest_vector - 1) / widest_vector * widest_vector;
}

constexpr std::int64_t tail_scratch(std::int64_t rows, std::int64_t inputs, std::int64_t hidden) {
  return (2 * (inputs + 2) + 6 * rows) * padded(hidden) + 2 * padded(rows * (inputs + 1));
}

/// The scratch buffer's parts. Rows of hidden units are padded to `stride`; the padding has zero
/// output weights, so it adds nothing.
struct TailScratch {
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
  float rate;
  float epsilon;
  float beta1;
  float beta2;
};

/// The kernels for one instruction set.
struct Loops {
  const char* name;

  /// Writes the one output's exact mean and variance.
  void (*tail_forward)(const Tail&, const Rows&);
  /// Adds both blocks' gradients.
  void (*tail_backward)(const Tail&, const Rows&);
  /// Returns the Gaussian likelihood's weighted loss. Writes the rows' gradients, and adds that of
  /// `log_noise`, the log of the noise's variance.
  double (*loss)(const Loss&, const Rows&, const float* y, float log_noise, float* d_log_noise);
  /// All three in one, summed over weight draws. `rows` is working space, with zero variances.
  double (*weights_step)(const Tail&, const WeightDraws&, const Loss&, const Rows&, const float* y,
                         float log_noise, float* d_log_noise);
  /// The same three for a draw. The losses return their weighted sum and write d_f.
  void (*draw_forward)(const Tail&, const Draw&);
  void (*draw_backward)(const Tail&, const Draw&);
  double (*heteroscedastic_loss)(const Loss&, const Draw&, const float* y, float noise_floor);
  double (*categorical_loss)(const Loss&, const Draw&, const float* y);
  /// Returns the weighted sum over coordinates, and adds its gradient.
  double (*divergence)(const Divergence&, const Block&);
  /// Updates the values and moments, and zeroes the gradient.
  void (*adam)(const AdamUpdate&, std::int64_t size, float* value, float* gradient, float* first,
               float* second);
  /// Standard normal draws, a function of `seed` and position alone.
  void (*normal)(std::uint64_t seed, float* out, std::int64_t count);

  /// out[r, o] = the dot product of a[r, :] and b[r, o, :].
  void (*row_dots)(std::int64_t rows, std::int64_t outputs, std::int64_t size, const double* a,
                   const double* b, double* out);
  /// scaled[r, o, :] = g[r, o] a[r, :], and d_a[r, :] += 2 sum_o g[r, o] b[r, o, :].
  void (*row_dots_backward)(std::int64_t rows, std::int64_t outputs, std::int64_t size,
                            const double* a, const double* b, const double* g, double* scaled,
                            double* d_a);
};

/// The table for instruction set `rank`, widest first, among those this processor has; else null.
const Loops* available(int rank);

inline const Loops& best() { return *available(0); }

}  // namespace gvi::loops
