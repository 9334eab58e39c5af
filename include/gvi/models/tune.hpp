#pragma once

#include <set>
#include <string>
#include <vector>

#include "gvi/models/model.hpp"

namespace gvi {

struct TuneOptions {
  /// Whatever differs from its default here is held fixed, as is whatever is not searched.
  Settings settings = {};
  /// The names of settings, such as "loss" or "family", to hold fixed even at their defaults.
  std::set<std::string> fixed = {};
  /// What far targets are: "real", to be modelled; "errors", to be ignored; or "auto", to be
  /// judged.
  std::string tails = "auto";
  /// About how many seconds to take. With 0, the work suits the table's size, and the result
  /// repeats.
  double budget = 0;
};

struct Candidate {
  Settings settings;
  double score = 0;          // held-out CRPS, or the Brier score for classes; lower is better
  bool finalist = false;     // it reached the last round of the search
  std::string failure = {};  // why it was discarded, if it was
  double share = 0;          // of the tuned model
};

struct Tuned {
  Model model;  // it mixes what Model::fit gives with its settings() and with its partners()
  std::vector<Candidate> ranking;  // the winner first
};

/// Chooses the likelihood, the inputs' treatment, the network's shape, the family, the loss and the
/// divergence by cross-validation, and then fits the best, or a mix of the best, to all the rows.
/// docs/tuning.md describes the search.
Tuned tune(const Table& table, const EncodingOptions& columns, const TuneOptions& options = {},
           const RunOptions& run = {});
Tuned tune(const Data& data, const TuneOptions& options = {}, const RunOptions& run = {});

}  // namespace gvi
