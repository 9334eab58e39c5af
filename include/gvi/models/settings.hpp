#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <vector>

namespace gvi {

/// A ready-made model and its training. The fields are the options of `gvi fit`, whose
/// --help describes each. Unless a parametric family is named, whatever is "auto" or empty is
/// chosen to suit the table and the other settings.
struct Settings {
  std::string model = "bnn";  // bnn, dgp, linear or mean
  std::vector<std::int64_t> hidden = {};
  std::int64_t layers = 2;
  std::int64_t inducing = 100;
  std::string kernel = "rbf";

  std::string likelihood = "auto";   // categorical for text; for numbers, gaussian or a mixture
  std::optional<double> noise = {};  // a fixed sd in the target's units; learned if empty
  std::string loss = "nll";
  double loss_weight = 1;
  bool predictive = false;
  std::vector<std::string> divergence = {"kl"};  // one, or one for each layer
  std::vector<double> divergence_weight = {1};   // the same
  std::string prior = "auto";                    // one, or one for each layer, with commas
  std::string family =
      "auto";  // unrestricted for a network where it can be, and else the model's own

  std::int64_t ensemble = 1;
  bool calibrate = false;

  std::string scaling = "auto";  // trimmed if the loss or likelihood is robust, else standard
  std::string estimator = "auto";
  std::int64_t draws = 0;  // like the next two, 0 suits the model and the data
  std::int64_t epochs = 0;
  std::int64_t batch_size = 0;
  double learning_rate = 0.01;
  std::string schedule = "cosine";
  std::uint64_t seed = 0;
  std::string dtype = "auto";  // float32, or float64 for a deep GP or a linear model
  bool fused = true;

  std::string optimiser = "auto";  // adam or natural; auto is as FitOptions::optimiser
  double warm_up = 0;     // the share of the steps over which the divergence's weight rises from 0
  double validation = 0;  // the share of the rows that is held out, to choose the best epoch
  std::int64_t patience = 0;  // stop after this many epochs with no better score; 0 never does
  std::string activation = "auto";  // between a network's layers: relu, tanh, silu or gelu
  /// How the inputs are treated: none, or any of clip, bins:COUNT, missing, dates, levels, linear
  /// and whiten.
  std::vector<std::string> features = {"auto"};
  double prior_mean = 0;  // of a Gaussian prior, for the mean and linear models, in scaled units
  /// Deterministic for a linear model, langevin for the unrestricted family, and else stochastic.
  std::string algorithm = "auto";
  std::string intervals = "auto";    // of a linear model: jackknife or posterior
  std::string weight_kind = "auto";  // of the rows' weights: frequency or sampling
  /// The names of settings, such as "learning_rate", that must stand even at their defaults.
  std::set<std::string> fixed = {};
  /// In lme4's notation, such as "y ~ x + (x | subject)"; see docs/formulas.md. The model is then
  /// linear, unless "model" is fixed or there are `hidden` widths.
  std::string formula = {};
};

}  // namespace gvi
