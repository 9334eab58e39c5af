#pragma once

#include <mutex>

#include "gvi/train/sample.hpp"
#include "inference/mixed/rows.hpp"
#include "inference/mixed/sparse_gaussian.hpp"

namespace gvi::detail {

/// A mixed model's answer: one Gaussian over all its coefficients and effects, or draws of them.
class MixedPosterior {
 public:
  /// Of the right shapes for so many draws, or with 0 for a Gaussian whose effects' precision has
  /// so many `entries`. Fill named() in, and change nothing after the first use.
  MixedPosterior(MixedLayout layout, std::int64_t draws, std::int64_t entries);

  /// All that it holds.
  NamedTensors named() const;
  /// Throws std::invalid_argument if the keys, which may come from a file, are impossible.
  void check() const;
  bool is_sampled() const { return !dense_factor.defined(); }

  /// The outputs at `inputs`: a Gaussian, or one for each of the draws that are `chosen`. A new
  /// level's effects have the population's spread.
  Latent latent(const Tensor& inputs, const Tensor& chosen = {}) const;
  /// Only their means, `[draws, rows]`, which need no factor.
  Tensor means(const Tensor& inputs, const Tensor& chosen = {}) const;
  /// `count` draws from the open RandomScope, as a sampled posterior, and which of its own they
  /// are.
  std::pair<std::shared_ptr<const MixedPosterior>, Tensor> drawn(std::int64_t count) const;
  /// A sampled posterior's outputs, `[draws, rows, 1]`. The seed settles each new level's effects.
  Tensor functions(const Tensor& inputs, std::uint64_t seed) const;
  /// Of each effect, `[effects]`.
  Tensor effect_variances() const;

  const MixedLayout layout;
  // The first dimension of each of these counts the draws, and is 1 for a Gaussian.
  Tensor coefficients;          // [draws, dense]
  Tensor effects;               // [draws, effects]
  std::vector<Tensor> factors;  // of each group term's covariance, [draws, width, width]
  Tensor smooth_freedom;        // [smooths]: how many parameters each is worth

  // Given the coefficients, a Gaussian's effects have the mean `effects - pull (coefficients -
  // their mean)` and a sparse precision.
  Tensor dense_factor;  // [dense, dense]; its square is the coefficients' covariance
  Tensor pull;          // [effects, dense]
  Tensor precision;     // [entries, 2]: a key, as SparseGaussian takes it, and a value
  Tensor freedom;       // [dense]: each coefficient's degrees of freedom, for Student's t

 private:
  const SparseGaussian& given_coefficients() const;

  mutable std::mutex mutex_;
  mutable std::unique_ptr<SparseGaussian> sparse_;  // factored when it is first needed
};

}  // namespace gvi::detail
