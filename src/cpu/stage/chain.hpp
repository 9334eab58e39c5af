#pragma once

#include <vector>

#include "cpu/formula/match.hpp"
#include "gvi/nn/bypass.hpp"

/// A network of mean-field linear layers as flat buffers, which the fused step runs with no graph.
namespace gvi::fused {

/// Floats that start on a cache line. They begin with no value.
class Floats {
 public:
  explicit Floats(std::int64_t size = 0) : vectors_(loops::padded(size) / loops::widest_vector) {}
  float* data() { return reinterpret_cast<float*>(vectors_.data()); }
  const float* data() const { return reinterpret_cast<const float*>(vectors_.data()); }

 private:
  struct Unset : loops::AlignedVector {
    Unset() {}  // NOLINT(modernize-use-equals-default): a default one would be zeroed
  };
  std::vector<Unset> vectors_;
};

/// A mean-field linear layer, and the activation after it.
struct Stage {
  /// How it deals with the randomness of its weights.
  enum class Kind : std::uint8_t {
    point,      ///< They stay at their means.
    weights,    ///< It draws them.
    local,      ///< It draws each row's pre-activations.
    rectified,  ///< It passes on each unit's mean and variance after a ReLU.
    moments,    ///< The last stage only: it gives the outputs' mean and covariance.
  };

  Stage(const BayesLinearImpl& layer, MeanField posterior, Kind kind);

  /// Whether its pre-activations have a variance.
  bool marginalises() const { return kind >= Kind::local; }
  bool draws() const { return kind == Kind::weights || kind == Kind::local; }

  MeanField posterior;
  Kind kind;
  loops::Activation activation = loops::Activation::identity;
  std::int64_t inputs;
  std::int64_t lines;  // of its weights: one for each input, and then the bias's if it has one
  std::int64_t outputs;
  std::int64_t carried = 0;  // its last inputs, which are the chain's last ones

  // Chain::prepare() sets these.
  const float* mean = nullptr;
  Floats spread;  // the weights' variances if it marginalises, and else their sds
};

/// A network as the vector loops take it. Threads may share one.
class Chain {
 public:
  /// The stages that take `route` as gvi::forward would.
  static Attempt<Chain> of(const detail::Route& route);
  /// Linear-ReLU-Linear under `moments`.
  static Attempt<Chain> of_tail(const BayesLinearImpl& hidden, const BayesLinearImpl& last);

  /// Reads the posteriors' present values.
  void prepare(const loops::Loops& loops);

  /// Gives stage `k`, whose weights must stay at their means, these in their place.
  void hold(std::size_t k, const float* weights) { stages_[k].mean = weights; }

  /// The number of times that it has been prepared.
  std::int64_t version() const { return version_; }
  const std::vector<Stage>& stages() const { return stages_; }
  std::int64_t inputs() const { return inputs_; }
  std::int64_t outputs() const { return stages_.back().outputs; }
  /// The numbers in a row's covariance: none, one for each output, or one for each pair.
  std::int64_t covariances() const;
  bool correlated() const { return covariances() > outputs(); }
  /// Whether the last stage's inputs have variances of their own.
  bool carries_tail() const;
  /// For such a chain, `[hidden, outputs, outputs]`: the products of each unit's mean weights.
  const float* pairs() const { return pairs_.data(); }
  /// Whether any stage draws.
  bool draws() const;
  std::int64_t weights() const;
  /// The rows to take at a time: few enough for the cache, or enough for the BLAS.
  std::int64_t chunk() const;

 private:
  Chain(std::vector<Stage> stages, std::int64_t inputs);
  static Attempt<Chain> checked(std::vector<Stage> stages, const BypassImpl* bypass = nullptr);

  std::vector<Stage> stages_;
  std::int64_t inputs_;
  Floats pairs_;
  std::int64_t version_ = 0;
};

/// Whether a matrix of weights is large enough for the BLAS to beat the vector loops.
constexpr bool is_wide(std::int64_t lines, std::int64_t columns) {
  return lines >= 96 && columns >= 96 && lines * columns >= 20'000;
}

}  // namespace gvi::fused
