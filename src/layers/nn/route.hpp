#pragma once

#include <vector>

#include "gvi/nn/bypass.hpp"
#include "gvi/nn/forward.hpp"
#include "gvi/nn/linear.hpp"

namespace gvi::detail {

/// How gvi::forward will take a network.
struct Route {
  struct Stage {
    const Layer* layer;              // one of gvi's, or else
    torch::nn::AnyModule* ordinary;  // a module with no random tensors
    bool joins = false;              // whether it also takes what the bypass carries
  };

  Route(const Network& network, Estimator wanted);

  /// Whether the whole output's moments come with no draw at all.
  bool deterministic() const { return estimator == Estimator::moments && random_stages == 0; }

  bool carries_tail() const { return estimator == Estimator::moments && last != nullptr; }

  const BypassImpl* bypass;   // if the network starts with one, its body's stages come first
  std::vector<Stage> stages;  // empty if the network must run once per draw
  Estimator estimator;        // never automatic
  // The mean-field Linear-ReLU-Linear tail in the last three stages, if there is one.
  const BayesLinearImpl* hidden = nullptr;
  const BayesLinearImpl* last = nullptr;
  int random_stages = 0;  // those that draw
  bool repeats = false;   // whether a layer is used twice
};

}  // namespace gvi::detail
