#pragma once

#include "gvi/train/predict.hpp"

namespace gvi {

/// The factors, for predict_calibrated(), that suit rows that the network was not fitted to.
///
/// For classes one multiplies the logits, and minimises the log loss. For numbers one multiplies
/// each target's spread, so that 95% intervals cover 95%. With `robust`, wrong labels and outliers
/// among these rows have a bounded say: the Brier score replaces the log loss, and far errors are
/// set aside.
Tensor calibrate(const Network& network, const Likelihood& likelihood, const Data& held_out,
                 const PredictOptions& options = {}, bool robust = false);

/// predict(), with the factors that calibrate() found.
Predictive predict_calibrated(const Network& network, const Likelihood& likelihood, const Tensor& x,
                              const Tensor& calibration, const PredictOptions& options = {});

}  // namespace gvi
