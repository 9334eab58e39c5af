// The front doors for a network.

#include "inference/network/problem.hpp"
#include "inference/problem/descent.hpp"

namespace gvi {

using detail::NetworkProblem;

std::unique_ptr<Problem> make_problem(const Network& network, const Objective& objective,
                                      const Data& data, const Tensor& weights,
                                      std::int64_t output_dim) {
  return std::make_unique<NetworkProblem>(network, objective, data, weights, output_dim, Cluster(),
                                          "gvi::make_problem");
}

FitSummary fit(const Network& network, const Objective& objective, const Data& data,
               const FitOptions& options) {
  NetworkProblem problem(network, objective, data, options.weights, options.output_dim,
                         options.cluster);
  return run(problem, stochastic_vi(options), detail::control_of(options));
}

Plan make_plan(const Network& network, const Objective& objective, const Data& data,
               const FitOptions& options) {
  NetworkProblem problem(network, objective, data, options.weights, options.output_dim,
                         options.cluster);
  return problem.descent(options)->plan;
}

SampleSummary sample_network(const Network& network, const Objective& objective, const Data& data,
                             const SampleOptions& options) {
  NetworkProblem problem(network, objective, data, options.weights, options.output_dim,
                         options.cluster, "gvi::sample_network");
  SampleSummary summary{run(problem, langevin(options),
                            {.on_progress = options.on_progress,
                             .on_checkpoint = options.on_checkpoint,
                             .checkpoint_seconds = options.checkpoint_seconds,
                             .resume = options.resume,
                             .workers = options.workers,
                             .cluster = options.cluster}),
                        {}};
  if (summary.stop == FitSummary::Stop::callback) return summary;
  summary.draws = detail::named_draws(objective, summary.posterior.theta().flatten(0, 1));
  summary.disagreement = summary.figures["disagreement"];
  return summary;
}

}  // namespace gvi
