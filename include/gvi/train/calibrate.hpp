#pragma once

#include "gvi/train/predict.hpp"

namespace gvi {

/// The value of PredictOptions::calibration that suits rows that the network was not fitted to.
///
/// For classes it multiplies the logits, and minimises the log loss. For numbers it multiplies each
/// target's spread, so that 95% intervals cover 95%. With `robust`, wrong labels and outliers among
/// these rows have a bounded say: the Brier score replaces the log loss, and far errors are set
/// aside.
Tensor calibrate(const Network& network, const Likelihood& likelihood, const Data& held_out,
                 const PredictOptions& options = {}, bool robust = false);

}  // namespace gvi
