#include "catalogue/catalogue.hpp"

#include "gvi/models/names.hpp"

namespace gvi {

void register_loss(LossEntry entry) { detail::losses().add(std::move(entry)); }
void register_divergence(DivergenceEntry entry) { detail::divergences().add(std::move(entry)); }
void register_likelihood(LikelihoodEntry entry) { detail::likelihoods().add(std::move(entry)); }
void register_prior(PriorEntry entry) { detail::priors().add(std::move(entry)); }
void register_kernel(KernelEntry entry) { detail::kernels().add(std::move(entry)); }
void register_family(FamilyEntry entry) { detail::families().add(std::move(entry)); }
void register_model(ModelEntry entry) { detail::model_kinds().add(std::move(entry)); }
void register_algorithm(AlgorithmEntry entry) { detail::algorithms().add(std::move(entry)); }

std::vector<Choice> choices(std::string_view setting) {
  if (setting == "model") return detail::model_kinds().choices();
  if (setting == "likelihood") return detail::likelihoods().choices();
  if (setting == "loss") return detail::losses().choices();
  if (setting == "divergence") return detail::divergences().choices();
  if (setting == "family") return detail::families().choices();
  if (setting == "prior") return detail::priors().choices();
  if (setting == "kernel") return detail::kernels().choices();
  if (setting == "algorithm") return detail::algorithms().choices();
  return {};
}

Likelihood make_likelihood(const std::string& name, const LikelihoodSetup& setup) {
  return detail::likelihoods().find(name).make(setup);
}

Loss make_loss(const std::string& name, const Likelihood& likelihood) {
  return detail::losses().find(name).make(likelihood);
}

Divergence make_divergence(const std::string& name) {
  return detail::divergences().find(name).make();
}

FamilyFactory make_family(const std::string& name) {
  const auto found = detail::families().find(name);
  if (found.entry.traits.sampled)
    detail::refuse("the family ", name,
                   " has no parameters; call gvi::sample_network on a mean-field network");
  return found.make();
}

Prior make_prior(const std::string& name) {
  Prior prior = detail::priors().find(name).make();
  if (prior.as<LearnedScalePriorImpl>() != nullptr)
    detail::refuse("the prior ", name,
                   " needs its layer's shape, so only a table's model takes it by name");
  return prior;
}

}  // namespace gvi
