#pragma once

#include "gvi/train/predict.hpp"

/// The two halves of gvi::predict.
namespace gvi::detail {

/// Finite, in float64 on the CPU.
Latent predict_latent(const Network& network, const Tensor& x, const PredictOptions& options);

Predictive predictive_of(const Likelihood& likelihood, const Latent& latent,
                         const PredictOptions& options);

}  // namespace gvi::detail
