#pragma once

#include "prepare/dataset.hpp"

/// The network that a table gets when its settings leave that open. docs/models.md has the rules.
namespace gvi::detail {

/// Whether they do. An earlier release's checkpoint goes on with the network that it began with.
bool leaves_network_open(const Settings& settings, const RunOptions& run, int rules);

/// Whether the settings leave room for the sampler.
bool can_sample(const Settings& settings);

/// Gives the weight that suits the loss. That may take a fit, which nothing here can run.
using LossWeigher = double (*)(const Settings&, const Dataset&);

/// Fills in what is open, with no search, and reports the choice.
Settings choose_network(Settings settings, const Dataset& data, const RunOptions& run,
                        LossWeigher weigh);

/// The same for an update of a sampled network, in which short chains go on from many of its draws.
Settings choose_update(Settings settings, const Dataset& data, const RunOptions& run);

/// Every treatment of the inputs, with as many bins as the table has room for, or none.
std::vector<std::string> usual_features(const Dataset& data, bool with_bins, bool with_path = true);

/// Sizes a sampler's work. That is counted in the seconds that a modest core would take, but it
/// comes from sizes alone, so that a fit repeats.
class SamplerWork {
 public:
  static constexpr std::int64_t minibatch = 256;

  explicit SamplerWork(const Dataset& data);

  /// Whether this much work pays for enough steps that each take every row.
  bool takes_all_rows(const Settings& settings, double work) const;
  /// The steps, over all the chains, that this much work pays for.
  double steps(const Settings& settings, std::int64_t batch, double work) const;
  /// The inputs that the hidden units read.
  double width(std::int64_t bins) const;

 private:
  double step_cost(const Settings& settings, std::int64_t batch) const;

  const Dataset& data_;
  double flags_ = 0;
  std::vector<double> values_;  // how many each column of numbers takes, among some of the rows
};

}  // namespace gvi::detail
