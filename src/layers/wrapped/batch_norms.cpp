// How a Bayesian module gives BatchNorm the statistics of each draw.
//
// They come from a training batch, which must not be saved. So evaluation takes its draws from a
// fixed, numbered set, and an archive holds each one's effect in place of the batch.

#include <map>

#include "base/error.hpp"
#include "base/numerics.hpp"
#include "gvi/random.hpp"
#include "layers/nn/mode.hpp"
#include "layers/nn/pass.hpp"
#include "layers/wrapped/norms.hpp"
#include "layers/wrapped/substitution.hpp"

namespace gvi::detail {
namespace {

constexpr std::int64_t numbered_draws = 256;

std::vector<Substitution> numbered_substitutions(const std::vector<BayesianModule::Slot>& slots,
                                                 std::int64_t number) {
  const RandomScope scope(number, /*on_cpu=*/true);
  std::map<const RandomTensorImpl*, Tensor> drawn;  // tied parameters share a block
  return substitutions_of(slots, [&](const RandomTensor& block) {
    Tensor& value = drawn[block.get()];
    if (!value.defined()) value = block->sample(1).squeeze(0);
    return value;
  });
}

/// `batch`, with the dtypes and devices of `like`.
std::vector<Tensor> batch_like(std::vector<Tensor> batch, const std::vector<Tensor>& like) {
  for (std::size_t i = 0; i < batch.size(); ++i) {
    if (batch[i].defined() && like[i].defined()) batch[i] = beside(like[i], batch[i]);
  }
  return batch;
}

}  // namespace

void BayesianModule::remember(const Call& call) {
  const std::vector<Tensor>& inputs = call.inputs;
  std::vector<Tensor>& batch = norms_.batch.inputs;
  norms_.numbers = Norms::in_training(*module_);
  norms_.shifts.clear();
  if (norms_.numbers.empty() || inputs.empty() || inputs[0].dim() == 0) {
    norms_ = {};
    return;
  }
  // An epoch's last batch may be too short to stand for the rest.
  if (norms_.batch.repeat && inputs.size() == batch.size() &&
      2 * inputs[0].numel() < batch[0].numel())
    return;
  norms_.batch = {.repeat = call.repeat};
  for (const Tensor& input : inputs)
    batch.push_back(input.defined() ? input.detach().clone() : input);
}

void BayesianModule::run_normalised(const std::function<std::vector<Tensor>()>& work,
                                    const Call& call) {
  const Norms norms(*module_, norms_.numbers);
  const auto number =
      static_cast<std::int64_t>(Pass::current()->seed_for(*slots_[0].block) % numbered_draws);
  std::vector<Tensor> shifts;
  shifts.reserve(norms_.shifts.size());
  for (const Tensor& all : norms_.shifts) shifts.push_back(all[number]);
  if (shifts.empty()) {
    if (!norms_.batch.repeat) norms_.batch.repeat = call.repeat;  // after loading an archive of 0.2
    const std::vector<Tensor> batch = batch_like(norms_.batch.inputs, call.inputs);
    const auto repeat = [&] { norms_.batch.repeat(*module_, batch); };
    const std::vector<Tensor> at_mean = norms.batch_means(repeat);
    norms.correct_means(at_mean, batch[0].size(0));
    const torch::NoGradGuard no_grad;
    run_substituted(numbered_substitutions(slots_, number),
                    [&] { return shifts = norms.batch_means(repeat); });
    for (std::size_t i = 0; i < shifts.size(); ++i) shifts[i] = shifts[i] - at_mean[i];
  }
  run_substituted(numbered_substitutions(slots_, number), [&] {
    std::vector<Tensor> results;
    norms.shifted(shifts, [&] { results = work(); });
    return results;
  });
}

std::vector<Tensor> BayesianModule::saved_shifts() const {
  if (norms_.batch.inputs.empty()) return norms_.shifts;
  const Repeat call = norms_.batch.repeat ? norms_.batch.repeat : plain_repeat();
  if (!call) {
    refuse(
        "torch::save: this module came from an archive that holds a training batch; call it once, "
        "so that BatchNorm's statistics can be saved in place of the batch");
  }
  const std::scoped_lock lock(lock_->mutex);
  follow_module();
  const ModeGuard evaluating(*module_, false);
  const torch::NoGradGuard no_grad;
  const RandomScope scope(0);  // saving must not move the user's generator
  const Pass pass({.estimator = Estimator::weights}, backend_for(false), true);
  const Norms norms(*module_, norms_.numbers);
  std::vector<Tensor> batch = norms_.batch.inputs;
  for (Tensor& input : batch) input = input.defined() ? input_for(*module_, input) : input;
  const auto means = [&] { return norms.batch_means([&] { call(*module_, batch); }); };
  const std::vector<Tensor> at_mean = means();
  norms.correct_means(at_mean, batch[0].size(0));
  std::vector<Tensor> shifts;
  shifts.reserve(at_mean.size());
  for (const Tensor& mean : at_mean) shifts.push_back((-mean).repeat({numbered_draws, 1}));
  for (std::int64_t number = 0; number < numbered_draws; ++number) {
    std::vector<Tensor> drawn;
    run_substituted(numbered_substitutions(slots_, number), [&] { return drawn = means(); });
    for (std::size_t i = 0; i < shifts.size(); ++i) shifts[i][number].add_(drawn[i]);
  }
  return shifts;
}

}  // namespace gvi::detail
