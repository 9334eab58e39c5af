#pragma once

#include "gvi/train/sample.hpp"
#include "inference/predict/rows.hpp"

/// The two halves of gvi::predict, and the check on the chains.
namespace gvi::detail {

/// The network if it is a Sequential, whose copies can run; else null.
std::shared_ptr<torch::nn::SequentialImpl> copyable(const Network& network);

/// At most `count` of the draws, evenly spaced.
NetworkDraws thinned(const NetworkDraws& draws, std::int64_t count);

/// `count` of the draws in a random order. None repeats until all have been taken.
NetworkDraws shuffled(const NetworkDraws& draws, std::int64_t count, std::uint64_t seed);
/// A copy of the likelihood for each draw, or just one if the draws hold none of its parameters.
std::vector<Likelihood> likelihoods_under(const Likelihood& likelihood, const NetworkDraws& draws);

/// The output under each draw: finite, in float64 on the CPU.
Latent sampled_latent(const Network& network, const NetworkDraws& draws, const Tensor& x,
                      const PredictOptions& options);
Predictive sampled_predictive(const Likelihood& likelihood, const NetworkDraws& draws,
                              const Latent& latent);

/// SampleSummary::disagreement.
double disagreement(const Network& network, const Loss& loss, const NetworkDraws& draws,
                    std::int64_t chains, const Rows& rows);

}  // namespace gvi::detail
