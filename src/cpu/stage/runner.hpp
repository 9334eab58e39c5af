#pragma once

#include <span>

#include "cpu/stage/chain.hpp"
#include "cpu/stage/noise.hpp"

/// The forward and backward passes of a Chain, on the vector loops.
namespace gvi::fused {

/// A network's outputs for some rows, and where their gradients go.
struct Outputs {
  float* mean;
  float* covariance;  // null if the outputs are drawn
  float* d_mean;
  float* d_covariance;
  Layout layout;  // of the means, and of the variances of independent outputs
};

/// One draw for a run of a batch's rows.
struct Part {
  std::int64_t draw;
  std::int64_t first;
  std::int64_t rows;
};

/// Takes a chunk of rows through a chain, forward and backward. Each thread needs its own.
///
/// A unit's values for all the chunk's rows lie side by side, as a line. So vectors are full at any
/// width, the weights are used where they lie, and the outputs are as a formula takes them.
class Runner {
 public:
  /// For chunks of up to `most_rows`.
  Runner(const Chain& chain, const loops::Loops& loops, std::int64_t most_rows);

  /// The floats of a trace, which is all that a forward pass leaves for the backward one.
  std::int64_t trace_size() const { return trace_lines_ * loops::padded(most_rows_); }
  /// The passes that follow are over this many rows, with this trace.
  void use(float* trace, std::int64_t rows);
  /// Takes the `chosen` rows of `x`, or else its first ones.
  void load(const float* x, const std::int64_t* chosen = nullptr);

  /// `noise` has a source for each stage, with the draws for a batch of `batch_rows`.
  void forward(std::span<const NoiseSource> noise = {}, const Part& part = {},
               std::int64_t batch_rows = 0);
  /// Reads the outputs' gradients, and adds to those of `blocks`, of which each stage has one.
  /// Unless it is null, `d_x` gets the inputs' gradient.
  void backward(std::span<const loops::Block> blocks, float* d_x = nullptr);

  /// The outputs as lines.
  Outputs outputs();
  // The same, in the layout of a Latent's tensors.
  void write_outputs(float* mean, float* covariance);
  void read_gradients(const float* d_mean, const float* d_covariance);

 private:
  /// Where a stage's inputs are in the trace, as numbers of lines, and its pre-activations. -1
  /// marks what it has no use for.
  struct Place {
    std::int64_t value = -1;
    std::int64_t square = -1;
    std::int64_t spread = -1;
    std::int64_t mean = -1;
    std::int64_t variance = -1;
  };

  /// One draw of a stage's weights.
  struct Drawn {
    std::int64_t version = -1;  // the chain's
    std::int64_t number = -1;
    Floats weights;
    Floats slope;  // in their log variances
  };

  float* line(std::int64_t number) const {
    return number < 0 ? nullptr : trace_ + number * stride_;
  }
  loops::Units units(std::size_t k) const;
  const float* weights(std::size_t k) const;
  /// Whether stage k's ReLU, and its slope, need no pass of their own.
  bool rectifies_in_products(std::size_t k) const;
  /// The floats between the variances of stage k's outputs, which may be a covariance's diagonal.
  std::int64_t variance_line(std::size_t k) const;

  void draw_weights(std::size_t k, const NoiseSource& source, std::int64_t number);
  void add_weight_gradients(std::size_t k, const loops::Block& block);
  void add_pair_gradients(const loops::Block& block);
  void pass_back(std::size_t k);

  // The three products of a matrix of weights, [lines, columns], and its input and output lines.
  void to_outputs(const float* w, std::int64_t lines, std::int64_t columns, const float* in,
                  float* out, std::int64_t out_line, bool accumulates = false,
                  bool rectifies = false) const;
  void to_inputs(const float* w, std::int64_t lines, std::int64_t columns, float* d_in,
                 const float* d_out, std::int64_t out_line, const float* gate = nullptr) const;
  void to_weights(float* d_w, std::int64_t lines, std::int64_t columns, const float* in,
                  const float* d_out, std::int64_t out_line, bool accumulates = false);

  const Chain& chain_;
  const std::vector<Stage>& stages_;
  const loops::Loops& loops_;
  std::int64_t most_rows_;
  std::vector<Place> places_;  // one for each stage, and then the outputs'
  std::int64_t trace_lines_ = 0;
  std::vector<Drawn> drawn_;
  std::vector<NoiseWindow> windows_;
  Floats scratch_;
  loops::UnitGradients d_{};  // these and the next two are in the scratch
  float* transposed_ = nullptr;
  float* d_weights_ = nullptr;

  float* trace_ = nullptr;
  std::int64_t rows_ = 0;
  std::int64_t stride_ = 0;  // between lines. Their spare floats hold finite values and no gradient
};

}  // namespace gvi::fused
