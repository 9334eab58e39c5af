#pragma once

#include "paper/experiments.hpp"

namespace gvi::experiments {

struct Split {
  Data train;
  Data test;
};

/// One of the standard 90/10 splits, unscaled. `name` is short, as in "boston".
Split load_split(const Context& context, const std::string& name, int split);

/// rmse, log_likelihood and coverage.
Metrics test_metrics(const Predictive& predictive, const Tensor& y);

/// Fits with the split as its seed, and scores on the test rows.
Metrics fit_and_test(const Split& split, Settings settings, int seed);

/// A published RMSE and test log-likelihood.
struct Published {
  double rmse;
  double log_likelihood;
};

/// One panel per data set, with each method's mean and standard error at its own tick.
std::vector<plot::Panel> method_panels(const Results& results, const std::string& metric,
                                       const Names& sets, const Names& methods, const Names& ticks);

}  // namespace gvi::experiments
