// Pareto-smoothed importance sampling (Vehtari et al. 2024), and leave-one-out scores by it.
#pragma once

#include "gvi/message.hpp"
#include "gvi/piece.hpp"

namespace gvi {

struct ImportanceWeights {
  Tensor log_weights;  // shaped like the ratios; each column's weights sum to 1
  Tensor k;            // [columns]: the shape of each one's tail
  double most_k;       // above this, which is 0.7 unless draws are few, do not trust the weights
};

/// `log_ratios` is `[draws, columns]`. Each draw is worth `efficiency` independent ones.
ImportanceWeights smooth_importance(const Tensor& log_ratios, double efficiency = 1);

/// How well a posterior would have predicted each row, had that row been left out.
struct LeaveOneOut {
  double score = 0;  // the sum of the rows' log predictive densities; higher is better
  double standard_error = 0;
  double parameters = 0;               // the effective number
  Tensor rows;                         // [rows]: each one's part of the score
  Tensor k = {};                       // [rows]
  std::vector<Message> messages = {};  // a warning, if any k is too high
};

/// `log_densities` is each row's under each draw, `[draws, rows]`. If the posterior came from
/// another loss than minus those, give its weighted `losses`, of the same shape.
LeaveOneOut leave_one_out(const Tensor& log_densities, const Tensor& losses = {},
                          double efficiency = 1);

/// The first score less the second, for the same rows, and the standard error of that.
std::pair<double, double> compare(const LeaveOneOut& first, const LeaveOneOut& second);

}  // namespace gvi
