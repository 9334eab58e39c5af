// What a Bayesian module saves beyond its tensors.

#include <torch/serialize/archive.h>

#include "base/error.hpp"
#include "gvi/nn/bayesian.hpp"

namespace gvi::detail {
namespace {

std::string names_of(const std::vector<BayesianModule::Slot>& slots) {
  std::string names;
  for (const auto& slot : slots) names += (names.empty() ? "" : ", ") + slot.name;
  return names;
}

}  // namespace

void BayesianModule::save(torch::serialize::OutputArchive& archive) const {
  // First, since it also corrects the running means.
  archive.write("gvi_batch_norm_shifts", c10::IValue(saved_shifts()));
  save_checked(*this, archive);
  archive.write("gvi_random", c10::IValue(names_of(slots_)));
  // A default prior's scale came from the weights, which a fresh module will not have.
  std::vector<double> priors;
  for (const Slot& slot : slots_) {
    const auto* prior = slot.block->prior().as<GaussianPriorImpl>();
    priors.insert(priors.end(),
                  {prior != nullptr ? prior->scale() : 0, prior != nullptr ? prior->mean() : 0});
  }
  archive.write("gvi_priors", c10::IValue(priors));
  archive.write("gvi_batch_norms", c10::IValue(norms_.numbers));
}

void BayesianModule::load(torch::serialize::InputArchive& archive) {
  const auto read = [&](const char* key) {
    c10::IValue value;
    if (!archive.try_read(key, value)) {
      refuse(
          "torch::load: the archive is not a Bayesian module's. Load ordinary weights into the "
          "module, and then call make_bayesian");
    }
    return value;
  };
  if (const std::string saved = read("gvi_random").toStringRef(); saved != names_of(slots_)) {
    refuse("torch::load: the archive's random parameters are ", saved, ", but this module's are ",
           names_of(slots_), "; wrap it with the same filter");
  }
  load_checked(*this, archive);
  show_means();
  const std::vector<double> priors = read("gvi_priors").toDoubleVector();
  for (std::size_t i = 0; i < slots_.size(); ++i) {
    if (priors.at(2 * i) > 0)
      slots_[i].block->set_prior(GaussianPrior(priors[2 * i], priors.at(2 * i + 1)));
  }
  norms_ = {};
  norms_.numbers = read("gvi_batch_norms").toIntVector();
  if (c10::IValue batch; archive.try_read("gvi_batch", batch)) {  // release 0.2 stored the batch
    for (const c10::IValue& input : batch.toListRef())
      norms_.batch.inputs.push_back(input.isTensor() ? input.toTensor() : Tensor());
  } else {
    norms_.shifts = read("gvi_batch_norm_shifts").toTensorVector();
  }
}

}  // namespace gvi::detail
