#pragma once

#include "catalogue/registry.hpp"
#include "gvi/models/architectures.hpp"
#include "gvi/models/settings.hpp"

namespace gvi::detail {

struct FamilyTraits {
  /// At least how many numbers it keeps for a block of this size.
  double (*numbers)(double size, double parameter) = nullptr;
  bool sampled = false;  // by as many chains as the parameter says; `make` only holds their weights
};

using FamilyEntry = Entry<FamilyFactory(double), FamilyTraits>;

/// Independent groups of random weights, each of one size.
struct BlockSize {
  double groups;
  double size;
};

struct ModelTraits {
  /// The blocks that `make` would give, so that a model can be sized before it is built.
  std::vector<BlockSize> (*blocks)(const Settings&, double inputs, double outputs) = nullptr;
  std::vector<std::string> settings = {};  // those that only some kinds of model read
  std::string family = "mean-field";       // the default, as is the next
  std::string dtype = "float32";
  std::int64_t subset_rows = 1;         // how many training rows `make` should see, at most
  std::int64_t validation_rows = 1500;  // cross-validation stops once it has held out this many
  bool has_inputs = true;               // or else its network is given a column of ones
  bool has_coefficients = false;        // whether its one block can be read
};

/// `x` holds scaled training inputs.
using ModelEntry = Entry<torch::nn::Sequential(const Settings&, const Tensor& x,
                                               std::int64_t outputs, const BlockOptions&, double),
                         ModelTraits>;

Registry<LossEntry>& losses();
Registry<DivergenceEntry>& divergences();
Registry<LikelihoodEntry>& likelihoods();
Registry<PriorEntry>& priors();
Registry<KernelEntry>& kernels();
const Registry<FamilyEntry>& families();
const Registry<ModelEntry>& model_kinds();

inline const ModelTraits& model_traits(const Settings& settings) {
  return model_kinds().find(settings.model).entry.traits;
}

/// How many chains sample the posterior; 0 if it is fitted.
std::int64_t chains_of(const Settings& settings);

/// The likelihood must not be "auto".
inline Outcome outcome_of(const Settings& settings) {
  return likelihoods().find(settings.likelihood).entry.traits.outcome;
}

}  // namespace gvi::detail
