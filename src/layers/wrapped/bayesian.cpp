#include "gvi/nn/bayesian.hpp"

#include <c10/util/ScopeExit.h>
#include <torch/nn/modules/embedding.h>

#include <map>
#include <set>
#include <unordered_set>

#include "base/error.hpp"
#include "base/numerics.hpp"
#include "layers/nn/copy.hpp"
#include "layers/nn/pass.hpp"
#include "layers/step.hpp"
#include "layers/wrapped/substitution.hpp"

namespace gvi {

Prior centred_prior(const Tensor& weights, double scale) {
  const Tensor mean = weights.detach().reshape({1, -1});
  const double log_scale = std::log(detail::positive("gvi::centred_prior", "scale", scale));
  return FittedPrior(Gaussian{.mean = mean, .log_scale = torch::full_like(mean, log_scale)});
}

namespace detail {
namespace {

constexpr const char* converter = "gvi::make_bayesian";

BlockOptions default_block(const std::string& name, const Tensor& value) {
  const auto mean_square = on_host(value).square().mean().item<double>();
  if (!std::isfinite(mean_square)) refuse(converter, ": parameter ", name, " is not finite");
  const auto is_long = [](std::int64_t size) { return size > 1; };
  const bool is_matrix =
      value.dim() > 1 && (value.dim() == 2 || std::ranges::count_if(value.sizes(), is_long) > 1);
  const double variance = is_matrix ? 2 / static_cast<double>(value[0].numel()) : 0.1;
  const double scale = std::sqrt(std::max(variance, mean_square));
  BlockOptions block{.prior = GaussianPrior(scale)};
  block.initial_scale = std::min(block.initial_scale, 0.1 * scale);
  return block;
}

/// The parameters that belong to gvi's own layers under `module`, with that as their reason.
void claim_for_layers(const torch::nn::Module& module, std::map<const void*, std::string>& taken) {
  if (dynamic_cast<const Layer*>(&module) != nullptr ||
      dynamic_cast<const RandomTensorImpl*>(&module) != nullptr) {
    for (const Tensor& parameter : module.parameters())
      taken[parameter.unsafeGetTensorImpl()] = "it belongs to a Bayesian layer";
    return;
  }
  for (const auto& child : module.children()) claim_for_layers(*child, taken);
}

/// Parameters that set_data() tied are distinct tensors on one memory.
const std::string& first_on_same_memory(const NamedTensors& all, const std::string& name,
                                        const Tensor& parameter) {
  const auto first = std::ranges::find_if(all, [&](const auto& item) {
    return item.second.is_same(parameter) ||
           (parameter.defined() && item.second.defined() && item.second.is_alias_of(parameter) &&
            item.second.storage_offset() == parameter.storage_offset());
  });
  const Tensor& twin = first->second;
  if (!twin.is_same(parameter) &&
      (twin.sizes() != parameter.sizes() || twin.strides() != parameter.strides())) {
    refuse(converter, ": ", first->first, " and ", name,
           " share memory in different layouts; register one parameter, and take views of it in "
           "forward");
  }
  return first->first;
}

/// The padding index of the embedding under `module` whose table is `parameter`, if there is one.
std::optional<std::int64_t> padding_of(const torch::nn::Module& module, const Tensor& parameter) {
  if (const auto* e = module.as<torch::nn::Embedding>();
      e != nullptr && e->weight.is_same(parameter))
    return e->options.padding_idx();
  if (const auto* e = module.as<torch::nn::EmbeddingBag>();
      e != nullptr && e->weight.is_same(parameter))
    return e->options.padding_idx();
  for (const auto& child : module.children()) {
    if (const auto row = padding_of(*child, parameter)) return row;
  }
  return std::nullopt;
}

Tensor mean_of(const RandomTensor& block) {
  const torch::NoGradGuard no_grad;
  return block->mean().tensor_data();
}

}  // namespace

BayesianModule::BayesianModule(std::shared_ptr<torch::nn::Module> module,
                               const ParameterFilter& filter)
    : torch::nn::Module("gvi::Bayesian"), module_(std::move(module)) {
  if (!module_) refuse(converter, ": the module is empty");
  std::map<const void*, std::string> taken;
  claim_for_layers(*module_, taken);
  for (const Tensor& shown : stand_ins(*module_))
    taken[shown.unsafeGetTensorImpl()] = "it is random already";
  const NamedTensors parameters = module_->named_parameters().pairs();
  for (const auto& [name, parameter] : parameters) {
    std::string& reason = report_.emplace_back(name, parameter.numel(), "").reason;
    const auto [entry, is_new] =
        taken.try_emplace(parameter.unsafeGetTensorImpl(), "it is tied to " + name);
    if (!is_new) {
      reason = entry->second;
    } else if (const std::string& twin = first_on_same_memory(parameters, name, parameter);
               twin != name) {
      reason = "it is tied to " + twin;
      if (const auto slot = std::ranges::find(slots_, twin, &Slot::name); slot != slots_.end())
        slots_.push_back({name, parameter, slot->block});
    } else if (!parameter.requires_grad()) {
      reason = "it is frozen";
    } else if (!parameter.is_floating_point() || parameter.numel() == 0) {
      reason = "it holds no real numbers";
    } else {
      const Tensor value = parameter.detach();
      ParameterChoice choice{.name = name, .value = value, .block = default_block(name, value)};
      if (filter) filter(choice);
      if (choice.random) {
        slots_.push_back({name, parameter, RandomTensor(value, choice.block)});
      } else {
        reason = "the filter left it";
      }
    }
  }
  if (slots_.empty()) {
    refuse(converter, ": no parameter of ", module_->name(), " can be made random",
           report_.empty() ? ", as it has none" : ":\n" + describe());
  }
  register_children();
}

BayesianModule::BayesianModule(const BayesianModule& other,
                               const std::optional<torch::Device>& device)
    : torch::nn::Module("gvi::Bayesian"),
      module_(faithful_copy(*other.module_, device)),
      report_(other.report_),
      norms_(other.norms_) {
  const auto parameters = module_->named_parameters();
  std::map<const RandomTensorImpl*, std::shared_ptr<RandomTensorImpl>> copies;
  for (const Slot& slot : other.slots_) {
    auto& copy = copies[slot.block.get()];
    if (!copy)
      copy = std::static_pointer_cast<RandomTensorImpl>(faithful_copy(*slot.block, device));
    slots_.push_back({slot.name, parameters[slot.name], copy, Tensor(), slot.trains});
  }
  register_children();
}

void BayesianModule::register_children() {
  register_module("module", module_);
  const auto posterior =
      register_module("posterior", std::make_shared<torch::nn::Module>("Blocks"));
  std::set<const RandomTensorImpl*> seen;
  for (Slot& slot : slots_) {
    slot.padding = padding_of(*module_, slot.parameter);
    std::string key = slot.name;
    std::ranges::replace(key, '.', '/');  // LibTorch keeps dots for itself
    if (seen.insert(slot.block.get()).second) posterior->register_module(key, slot.block);
    slot.parameter.mutable_grad().reset();  // an optimiser would act on one left from training
  }
  show_means();
}

void BayesianModule::show_means() const {
  for (const Slot& slot : slots_) slot.parameter.set_data(slot.mean = mean_of(slot.block));
}

void BayesianModule::follow_module() const {
  const std::scoped_lock lock(lock_->mutex);
  if (lock_->drawing) return;
  for (const Slot& slot : slots_) {
    const Tensor& parameter = slot.parameter;
    if (!parameter.is_leaf()) {
      end_substitution(parameter);
      parameter.set_data(slot.mean);
    }
    if (!parameter.is_alias_of(slot.mean)) {
      refuse("gvi::Bayesian: parameter ", slot.name, " was replaced after ", converter,
             "; call to() and torch::load on the Bayesian module, not on the original");
    }
    if (std::exchange(slot.trains, parameter.requires_grad()) == slot.trains) continue;
    for (const Tensor& own : slot.block->family().ptr()->parameters())
      own.requires_grad_(parameter.requires_grad());
  }
}

void BayesianModule::run(const std::function<std::vector<Tensor>()>& work, const Call& call) {
  const std::scoped_lock lock(lock_->mutex);
  if (lock_->drawing) {  // a call inside draw() shares its draw
    work();
    return;
  }
  follow_module();
  lock_->drawing = true;
  const auto afterwards = c10::make_scope_exit([&] { lock_->drawing = false; });
  std::optional<Pass> pass;  // so that gvi's own layers inside the module also keep one draw
  if (Pass::current() == nullptr)
    pass.emplace(ForwardOptions{.estimator = Estimator::weights}, backend_for(false), true);
  if (call.repeat && is_training()) remember(call);
  if (call.repeat && !is_training() && !norms_.numbers.empty() &&
      (!norms_.shifts.empty() || norms_.batch.inputs.size() == call.inputs.size()))
    return run_normalised(work, call);
  run_substituted(
      substitutions_of(slots_, [](const RandomTensor& block) { return block->forward(); }), work);
}

std::vector<Tensor> stand_ins(const torch::nn::Module& module) {
  std::vector<Tensor> found;
  if (const auto* bayesian = dynamic_cast<const BayesianModule*>(&module)) {
    bayesian->follow_module();
    for (const auto& slot : bayesian->slots_) found.push_back(slot.parameter);
  }
  for (const auto& child : module.children())
    std::ranges::copy(stand_ins(*child), std::back_inserter(found));
  return found;
}

NamedTensors trainable_parameters(const torch::nn::Module& module, bool recurse) {
  std::unordered_set<const void*> seen;
  for (const Tensor& parameter : stand_ins(module)) seen.insert(parameter.unsafeGetTensorImpl());
  NamedTensors all = module.named_parameters(recurse).pairs();
  std::erase_if(all, [&](const auto& item) {
    return !item.second.requires_grad() || !seen.insert(item.second.unsafeGetTensorImpl()).second;
  });
  return all;
}

RandomTensor BayesianModule::block(const std::string& name) const {
  const auto slot = std::ranges::find(slots_, name, &Slot::name);
  if (slot == slots_.end()) refuse("gvi::Bayesian: no random parameter is named ", name);
  return slot->block;
}

std::string BayesianModule::describe() const {
  std::string lines;
  for (const auto& [name, size, reason] : report_)
    lines += text(name, " (", size, "): ", reason.empty() ? "random" : "left, as " + reason, '\n');
  return lines;
}

void BayesianModule::pretty_print(std::ostream& out) const {
  out << "gvi::Bayesian(" << slots_.size() << " of " << report_.size() << " parameters random)";
}

// A family that is not Gaussian has no tensor of means to share, so they are refreshed here.
void BayesianModule::train(bool on) {
  torch::nn::Module::train(on);
  const std::scoped_lock lock(lock_->mutex);
  for (const Slot& slot : slots_) {
    if (slot.parameter.is_alias_of(slot.mean) && !lock_->drawing)
      slot.parameter.set_data(slot.mean = mean_of(slot.block));
  }
}

void BayesianModule::to(torch::Device device, torch::Dtype dtype, bool non_blocking) {
  torch::nn::Module::to(device, dtype, non_blocking);
  show_means();
}

void BayesianModule::to(torch::Dtype dtype, bool non_blocking) {
  torch::nn::Module::to(dtype, non_blocking);
  show_means();
}

void BayesianModule::to(torch::Device device, bool non_blocking) {
  torch::nn::Module::to(device, non_blocking);
  show_means();
}

}  // namespace detail
}  // namespace gvi
