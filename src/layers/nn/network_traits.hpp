#pragma once

#include <vector>

#include "gvi/nn/forward.hpp"
#include "gvi/nn/layer.hpp"

namespace gvi::detail {

/// What a network's modules say of themselves, for planning a fit.
struct NetworkTraits {
  explicit NetworkTraits(const Network& network);

  std::vector<const Layer*> layers;  // the Bayesian ones, at any depth
  Workload workload;                 // of all the modules together
  bool needs_two_rows = false;       // in every batch, as batch normalisation does
  bool wraps_module = false;         // whether make_bayesian made any of it
};

}  // namespace gvi::detail
