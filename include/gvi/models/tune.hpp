#pragma once

#include <set>
#include <string>
#include <vector>

#include "gvi/models/model.hpp"

namespace gvi {

struct TuneOptions {
  /// Whatever differs from its default here is held fixed, as is whatever is not searched.
  Settings settings = {};
  /// Which of "loss", "divergence", "divergence_weight", "likelihood", "ensemble" and "calibrate"
  /// to hold fixed even at their defaults.
  std::set<std::string> fixed = {};
};

struct Candidate {
  Settings settings;
  double score = 0;          // held-out CRPS, or the Brier score for classes; lower is better
  bool finalist = false;     // scored as the whole ensemble, not as a single fit
  std::string failure = {};  // why it was discarded, if it was
};

struct Tuned {
  Model model;                     // Model::fit with its settings() gives the same model
  std::vector<Candidate> ranking;  // the winner first
};

/// Chooses the loss's robustness, the divergence and its weight, and constant or input-dependent
/// noise, by cross-validation under one fixed, robust, proper score. Then refits on all rows, by
/// default as a calibrated ensemble.
Tuned tune(const Table& table, const EncodingOptions& columns, const TuneOptions& options = {},
           const RunOptions& run = {});
Tuned tune(const Data& data, const TuneOptions& options = {}, const RunOptions& run = {});

}  // namespace gvi
