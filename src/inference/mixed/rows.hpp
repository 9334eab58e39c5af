#pragma once

#include "gvi/piece.hpp"

/// A mixed model's output is offset + x'coefficients + the sum, over its group terms, of
/// values'effects of the row's level. The effects are Gaussian, with a learned covariance.
namespace gvi::detail {

struct GroupShape {
  std::int64_t levels;
  std::int64_t width;  // the effects of each level
  bool is_correlated;
};

/// What each column of a mixed model's inputs is: first the fixed terms', then each smooth's basis,
/// the offset, and for each group term a level and `width` values. A negative level is a new one.
struct MixedLayout {
  /// The columns that have a coefficient.
  std::int64_t dense() const;
  /// Where a group term's effects start among them all, level by level. Past the last, their count.
  std::int64_t first_effect(std::size_t term) const;
  std::int64_t effects() const { return first_effect(groups.size()); }
  std::int64_t width() const;

  std::int64_t fixed = 0;
  std::vector<std::int64_t> smooths = {};  // each one's columns, whose coefficients share a scale
  std::vector<GroupShape> groups = {};
};

/// Rows, taken apart.
struct MixedRows {
  MixedRows(const MixedLayout& layout, const Tensor& inputs);

  /// The known levels' part of each row, `[rows, any]`, given `[effects, any]`.
  Tensor spread(const Tensor& effects) const;
  /// Its transpose, from `[rows, any]`.
  Tensor gather(const Tensor& rows) const;
  /// The keys of each row's pairs of effects, and their values' products: `[rows, pairs]`. In a
  /// variance, a pair counts as often as the third result says.
  std::tuple<Tensor, Tensor, Tensor> pairs() const;

  Tensor x;                    // [rows, dense]
  Tensor offset;               // [rows]
  std::vector<Tensor> levels;  // for each group term, [rows]
  std::vector<Tensor> values;  // and [rows, width]
  Tensor index;                // [rows, all widths]: the effects that a row reads,
  Tensor loadings;             // and how much of each, which is 0 for a new level
  std::int64_t effects;
};

}  // namespace gvi::detail
