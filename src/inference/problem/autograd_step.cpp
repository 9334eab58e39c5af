#include "inference/problem/autograd_step.hpp"

#include <ATen/autocast_mode.h>
#include "base/numerics.hpp"

#include <algorithm>
#include <utility>

namespace gvi::detail {

AttachedGradients::AttachedGradients(const Step& step) : step_(step) {
  for (std::size_t i = 0; i < step.parameters.size(); ++i) {
    const Tensor& gradient = step.gradients[i];
    step.parameters[i].second.mutable_grad() = gradient;
    if (gradient.is_cpu()) {
      bytes_.emplace_back(static_cast<std::byte*>(gradient.data_ptr()), gradient.nbytes());
    } else {
      elsewhere_.push_back(gradient);
    }
  }
}

AttachedGradients::~AttachedGradients() {
  for (const auto& [name, parameter] : step_.parameters) parameter.mutable_grad().reset();
}

void AttachedGradients::zero() const {
  for (const std::span<std::byte> bytes : bytes_) std::ranges::fill(bytes, std::byte{});
  for (const Tensor& gradient : elsewhere_) gradient.zero_();
}

AutogradStep::AutogradStep(NamedTensors trainable, Data data, Evaluate terms,
                           std::function<void()> project)
    : Step(std::move(trainable)),
      data(std::move(data)),
      terms_(std::move(terms)),
      project_(std::move(project)) {}

StepValue AutogradStep::gradient(std::span<const std::int64_t> batch) {
  const torch::AutoGradMode grad_mode(true);
  const Tensor index = at::tensor(at::IntArrayRef(batch.data(), batch.size()), torch::kLong);
  const auto rows = [&](const Tensor& t) {
    return t.defined() ? t.index_select(0, moved_to(t.device(), index)) : t;
  };
  const Terms terms = terms_({.x = rows(data.x), .y = rows(data.y)}, rows(weights));
  at::autocast::clear_cache();  // its copies of the weights would go stale
  const FullPrecision full;
  (divergence_factor == 1 ? terms.total : terms.loss + divergence_factor * terms.divergence)
      .backward();
  // The step's one wait for the device, which the finiteness check needs.
  const Tensor values = on_host(torch::stack({terms.loss.detach(), terms.divergence.detach()}));
  return {.loss = values.data_ptr<double>()[0], .divergence = values.data_ptr<double>()[1]};
}

}  // namespace gvi::detail
