#pragma once

#include "gvi/train/predict.hpp"
#include "inference/predict/positions.hpp"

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

/// The positions of a `latent` that has more outputs than the likelihood. `rows.y` may be
/// undefined.
Positions positions_for(const Network& network, const Data& rows, const Latent& latent,
                        const LikelihoodBase& likelihood, const PredictOptions& options);

Latent with_logits_times(const Latent& latent, double factor);
/// `factors` has a cell for each target.
Predictive with_spread_times(const Predictive& predictive, const Tensor& factors);

Predictive predictive_of(const Likelihood& likelihood, const Latent& latent,
                         const PredictOptions& options);

}  // namespace gvi::detail
