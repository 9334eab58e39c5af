#pragma once

#include "catalogue/registry.hpp"
#include "gvi/models/architectures.hpp"
#include "gvi/models/settings.hpp"
#include "gvi/nn/bypass.hpp"

namespace gvi::detail {

Registry<LossEntry>& losses();
Registry<DivergenceEntry>& divergences();
Registry<LikelihoodEntry>& likelihoods();
Registry<PriorEntry>& priors();
Registry<KernelEntry>& kernels();
Registry<FamilyEntry>& families();
Registry<ModelEntry>& model_kinds();
Registry<AlgorithmEntry>& algorithms();

inline const ModelTraits& model_traits(const Settings& settings) {
  return model_kinds().find(settings.model).entry.traits;
}

/// Whether this kind of model has a use for the setting of this name.
bool reads_setting(const Settings& settings, std::string_view name);

/// The settings, with the paper's network wherever they leave its shape or its inputs open.
Settings plain_network(Settings settings);

/// A network of the settings' shape behind a Bypass, and then its last layer.
torch::nn::Sequential network_with_path(const Settings& settings, const BypassOptions& path,
                                        std::int64_t outputs, const BlockOptions& block);

inline bool has_features(const Settings& settings) {
  return settings.features != Settings().features &&
         settings.features != std::vector<std::string>{"none"};
}

/// The one that is named, or else the one that suits the family.
Found<AlgorithmEntry> algorithm_of(const Settings& settings);

inline bool is_deterministic(const Settings& settings) {
  return settings.algorithm == "deterministic";
}

/// How many chains sample the posterior; 0 if it is fitted.
std::int64_t chains_of(const Settings& settings);

/// The likelihood must not be "auto".
inline Outcome outcome_of(const Settings& settings) {
  return likelihoods().find(settings.likelihood).entry.traits.outcome;
}

}  // namespace gvi::detail
