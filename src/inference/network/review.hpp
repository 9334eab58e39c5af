#pragma once

#include <functional>
#include <string>
#include <vector>

#include "gvi/likelihood/predictive.hpp"
#include "gvi/train/fit.hpp"

/// The check after a fit. It sees the training rows of every rank, so all reach one verdict.
namespace gvi::detail {

/// A finished fit.
struct Fitted {
  std::function<Predictive(const Tensor& x)> predict;
  Data rows;  // this rank's
  Loss loss;  // if it has no likelihood, only the predictions' pattern is judged
  Cluster cluster = {};
  double cost_per_row = 0;     // of a prediction, in multiplications
  bool is_update = false;      // earlier rows set the fit as much as these did
  bool is_calibrated = false;  // held-out rows set the spread, so these cannot judge it
  bool is_exact = false;  // an exact fit that finds little has not failed, and needs no more epochs
  /// A sampled network with learned noise can pass much nearer to its own rows than to new ones.
  bool may_interpolate = false;
  std::vector<std::string> target_names = {};
  std::vector<std::string> class_names = {};
};

/// Throws NumericalError if a loss that can collapse the noise has. Under any other loss, noise at
/// its floor is only worth a message. The predictions must be in the likelihood's units.
std::vector<Message> check_noise(const Fitted& fit);

/// Warnings about how the predictions meet the training rows.
std::vector<Message> review_predictions(const Fitted& fit);

/// A warning if the objective was still falling when the steps ran out.
std::vector<Message> review_descent(const FitSummary& summary, const Schedule& schedule,
                                    double loss_weight);

}  // namespace gvi::detail
