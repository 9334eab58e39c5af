#pragma once

#include "gvi/train/predict.hpp"

/// The two halves of gvi::predict.
namespace gvi::detail {

struct RowOutOfRange : std::invalid_argument {
  explicit RowOutOfRange(std::int64_t row);
  std::int64_t row;
};

/// Throws RowOutOfRange for the first row that is not `sound`.
void check_rows(const Tensor& sound);

/// Finite, in float64 on the CPU.
Latent predict_latent(const Network& network, const Tensor& x, const PredictOptions& options);

Predictive predictive_of(const Likelihood& likelihood, const Latent& latent,
                         const PredictOptions& options);

}  // namespace gvi::detail
