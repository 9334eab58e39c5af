// Any loss under the conventions of torch's own, such as cross_entropy.
#pragma once

#include "gvi/loss/loss.hpp"

namespace gvi {

struct CriterionOptions {
  enum class Reduction : std::uint8_t { mean, sum, none };

  std::int64_t ignore_index = -100;  // a class that marks a missing label
  Tensor weight = {};                // one for each class
  Reduction reduction = Reduction::mean;
  double label_smoothing = 0;
};

/// The loss of `output`, with a Gaussian of this `variance` around it if that is defined.
///
/// For classes, `output` is `[batch, classes, ...]` or `[batch, ..., classes]`. The target holds
/// indices, or else probabilities in the output's shape. For several yes-or-no labels, each cell
/// counts as a row. Otherwise the shapes are those of per_row(), or have more dimensions in front
/// of the last. A missing label, NaN or ignored, is left out of the mean.
Tensor criterion(const Loss& loss, const Tensor& output, const Tensor& target,
                 const CriterionOptions& options = {}, const Tensor& variance = {});

}  // namespace gvi
