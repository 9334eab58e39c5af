#include "inference/train/step.hpp"

#include <utility>

namespace gvi::detail {

Step::Step(std::vector<Tensor> trainable) : parameters(std::move(trainable)) {
  gradients.reserve(parameters.size());
  for (const Tensor& parameter : parameters) gradients.push_back(torch::zeros_like(parameter));
}

AutogradStep::AutogradStep(std::vector<Tensor> trainable, Data data,
                           std::function<Terms(const Data&)> terms, std::function<void()> project)
    : Step(std::move(trainable)),
      data_(std::move(data)),
      terms_(std::move(terms)),
      project_(std::move(project)) {
  for (std::size_t i = 0; i < parameters.size(); ++i) parameters[i].mutable_grad() = gradients[i];
}

AutogradStep::~AutogradStep() {
  for (const Tensor& parameter : parameters) parameter.mutable_grad().reset();
}

StepValue AutogradStep::gradient(std::span<const std::int64_t> batch) {
  const torch::AutoGradMode grad_mode(true);
  const Tensor index = at::tensor(at::IntArrayRef(batch.data(), batch.size()), torch::kLong);
  const auto rows = [&](const Tensor& t) {
    return t.defined() ? t.index_select(0, index.to(t.device(), /*non_blocking=*/true)) : t;
  };
  const Terms terms = terms_({.x = rows(data_.x), .y = rows(data_.y)});
  terms.total.backward();
  // The step's one wait for the device, which the finiteness check needs.
  const Tensor values = torch::stack({terms.loss.detach(), terms.divergence.detach()})
                            .to(torch::kCPU, torch::kFloat64);
  return {.loss = values.data_ptr<double>()[0], .divergence = values.data_ptr<double>()[1]};
}

}  // namespace gvi::detail
