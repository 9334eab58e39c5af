#pragma once

#include "gvi/models/model.hpp"

namespace gvi {

/// How the prediction depends on one column. It describes the model, and not what causes what.
struct Effect {
  enum class Kind : std::uint8_t { number, date, time, category };

  std::string column;
  Kind kind;
  /// The share of the predictions' variance that involves this column: Sobol's total index. The
  /// shares add up to about 1, and to more where columns interact or are correlated.
  double importance;
  /// `[points]`: quantiles of the column, in seconds for a date or a time. For categories, the
  /// indices of the commonest ones, which `labels` names.
  Tensor values = {};
  std::vector<std::string> labels = {};
  /// `[points, targets or classes]`: the mean prediction when every row has that value, less the
  /// mean with the column as it is, and the posterior's central interval for that.
  Tensor mean = {};
  Tensor lower = {};
  Tensor upper = {};
};

struct EffectOptions {
  std::int64_t columns = 8;  // how many of the most important get more than their importance
  double level = 0.95;
};

/// Every input column, the most important first. `x` holds typical rows, as from Model::inputs().
std::vector<Effect> effects(const Model& model, const Tensor& x, const EffectOptions& options = {});

}  // namespace gvi
