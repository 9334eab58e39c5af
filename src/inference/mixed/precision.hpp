#pragma once

#include "inference/mixed/rows.hpp"
#include "inference/mixed/sparse_gaussian.hpp"

namespace gvi::detail {

/// The precision of a mixed model's coefficients and effects together. The effects' part is sparse,
/// and is eliminated first, so that no covariance between the two is lost.
class MixedPrecision {
 public:
  /// Both must outlive it.
  MixedPrecision(const MixedLayout& layout, const MixedRows& rows);

  /// The effects' part, `[keys]`, given each row's curvature and each group term's prior precision.
  /// With `other`, the rows' values are its own.
  Tensor entries(const Tensor& curvature, const std::vector<Tensor>& priors,
                 const MixedRows* other = nullptr) const;
  /// `dense_prior` is the coefficients' diagonal precision.
  void factor(const Tensor& curvature, const std::vector<Tensor>& priors,
              const Tensor& dense_prior);

  /// The covariance times a vector, in its two parts.
  std::pair<Tensor, Tensor> solve(const Tensor& dense, const Tensor& effects) const;
  /// Of each row's output, `[rows]`.
  Tensor row_variances() const;
  /// Of the effects of each of a group term's levels, `[levels, width, width]`.
  Tensor level_covariances(std::size_t term) const;
  double log_det() const;

  Tensor keys;
  Tensor pull;  // as in MixedPosterior, as is the next
  Tensor dense_factor;

 private:
  const MixedLayout& layout_;
  const MixedRows& rows_;
  Tensor slots_;                     // [rows, pairs]: each pair's place among the keys
  Tensor products_;                  // [rows, pairs]
  Tensor counts_;                    // [pairs]
  std::vector<Tensor> level_slots_;  // for each term, [levels, width, width]
  std::unique_ptr<SparseGaussian> sparse_;
  Tensor covariances_;  // at the keys, given the coefficients
};

}  // namespace gvi::detail
