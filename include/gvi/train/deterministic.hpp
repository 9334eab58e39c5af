// The exact way to fit a linear model: Newton steps on every row, in float64, with no draws.
#pragma once

#include "gvi/train/algorithm.hpp"

namespace gvi {

struct DeterministicOptions {
  std::int64_t epochs = 0;  // the most steps; 0 allows 500, and most fits take under 20
  std::uint64_t seed = 0;   // for a robust loss's search for a start
  /// Under KL, replaces the layer's prior by one that leaves the answer to the data. With fewer
  /// than two rows for each coefficient, its scale is learned.
  bool weak_prior = false;
  /// Gives the family the jackknife's covariance, so that intervals cover when the model is wrong.
  /// The summary then has the figure "degrees_of_freedom" for Student's t, where 0 means a normal,
  /// and the tensor "posterior_factor", whose square is the covariance that was replaced.
  bool jackknife = false;
  bool sampling_weights = false;  // whether the jackknife leaves out a weighted row as a whole
  Tensor groups = {};             // [rows]: it leaves out together the rows that share a value
  std::vector<std::string> input_names = {};    // if they are given, collinear inputs are named
  std::vector<std::int64_t> first_levels = {};  // of one-hot inputs, which are collinear by design
};

/// The problem's network must be one BayesLinear on the CPU, in float64, with a bias, the full
/// covariance and a Gaussian prior. The loss's expectation needs a closed form, or else a loss with
/// no corners. A classifier's outputs are measured from the first, which is held at 0.
AlgorithmFactory deterministic(const DeterministicOptions& options = {});

}  // namespace gvi
