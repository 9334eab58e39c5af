#include "inference/optimiser/clipping.hpp"

#include <torch/csrc/autograd/engine.h>

#include <algorithm>

namespace gvi::detail {

ClippingGauge::ClippingGauge(std::vector<Tensor> parameters) {
  std::erase_if(parameters, [&, device = parameters[0].device()](const Tensor& p) {
    return p.numel() == 0 || !p.requires_grad() || !p.is_leaf() || p.device() != device;
  });
  std::ranges::stable_sort(parameters, {}, &Tensor::numel);
  parameters.resize(std::min<std::size_t>(parameters.size(), 4));
  // The note is queued twice, so that it comes after DistributedDataParallel has averaged the
  // ranks.
  const auto hook = [weak = std::weak_ptr(notes_)](const Tensor& /*gradient*/) {
    auto& engine = torch::autograd::Engine::get_default_engine();
    engine.queue_callback([weak, &engine] {
      engine.queue_callback([weak] {
        if (const auto notes = weak.lock()) notes->take();
      });
    });
  };
  for (const Tensor& parameter : parameters) hooks_.push_back(parameter.register_hook(hook));
  notes_->probes = std::move(parameters);
}

ClippingGauge::~ClippingGauge() {
  for (std::size_t i = 0; i < hooks_.size(); ++i) {
    try {
      notes_->probes[i].remove_hook(hooks_[i]);
    } catch (const c10::Error&) {  // NOLINT(bugprone-empty-catch): something else has removed it
    }
  }
}

Tensor ClippingGauge::Notes::gradients() const {
  const torch::NoGradGuard no_grad;
  std::vector<Tensor> parts;
  for (const Tensor& probe : probes) {
    if (probe.grad().defined() && !probe.grad().is_sparse())
      parts.push_back(probe.grad().flatten().slice(0, 0, 4096));
  }
  return parts.empty() ? Tensor() : torch::cat(parts).to(torch::kFloat32);
}

Tensor ClippingGauge::read(const Tensor& memory) {
  const Tensor then = std::exchange(notes_->taken, {});
  const Tensor now = notes_->gradients();
  const bool is_same = !then.defined() || !now.defined() || then.numel() != now.numel();
  if (is_same || (now.is_cpu() && now.equal(then) && memory[0].item<float>() == 1))
    return memory.new_ones({});
  const Tensor factor = now.norm() / then.norm();
  const Tensor is_scaled = (factor > 0) & ((now - factor * then).norm() < 0.02 * now.norm());
  // No clipping is as strong as a GradScaler, whose unit is a power of two.
  const Tensor is_new_unit = (factor > memory[0]) | (factor < 1e-3 * memory[0]);
  const Tensor unit =
      torch::where((factor / memory[1] - 1).abs() < 1e-6, factor,
                   torch::where(is_new_unit, (factor.log2() - 1e-3).ceil().exp2(), memory[0]));
  memory.copy_(torch::where(is_scaled, torch::stack({unit, factor}), memory));
  return torch::where(is_scaled, factor / unit, 1).clamp_max(1);
}

}  // namespace gvi::detail
