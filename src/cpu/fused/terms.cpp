#include <torch/autograd.h>

#include "cpu/fused/functions.hpp"
#include "cpu/fused/match.hpp"

namespace gvi::fused {
namespace {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

/// A scalar and its gradient in every input, end to end in one flat tensor.
struct Evaluated {
  double value;
  Tensor gradient;
};

/// Puts a value whose gradient is already known into the graph.
struct KnownGradient : torch::autograd::Function<KnownGradient> {
  static Tensor forward(AutogradContext* context, at::TensorList inputs, const Evaluated& result) {
    context->save_for_backward(inputs.vec());
    context->saved_data["gradient"] = result.gradient;
    return torch::scalar_tensor(result.value, torch::kFloat32);
  }

  static variable_list backward(AutogradContext* context, const variable_list& upstream) {
    refuse_second_derivatives();
    const Tensor& known = context->saved_data["gradient"].toTensor();
    const float* from = known.data_ptr<float>();
    const auto factor = upstream[0].item<float>();
    variable_list gradients = context->get_saved_variables();
    for (Tensor& slot : gradients) {
      slot = at::empty(slot.sizes(), known.options());
      const std::int64_t size = slot.numel();
      std::transform(from, from + size, slot.data_ptr<float>(),
                     [=](float g) { return g * factor; });
      from += size;
    }
    gradients.emplace_back();
    return gradients;
  }
};

}  // namespace

Tensor loss(const Loss& loss, const Latent& output, const Tensor& y,
            const ObjectiveOptions& options) {
  const auto matched = match_loss(loss, options);
  const auto& [mean, variance] = output;
  if (!matched || matched->head != Head::gaussian || !variance.defined() || !is_plain(mean) ||
      !is_plain(variance) || !is_plain(y) || y.requires_grad() || mean.size(2) != 1 ||
      y.dim() == 0 || y.dim() > 2 || y.size(0) != mean.size(1) || y.numel() != y.size(0)) {
    return {};
  }
  const std::int64_t count = mean.numel();
  const std::int64_t rows = y.size(0);
  loops::Loss spec = matched->spec;
  spec.weight /= static_cast<double>(count);
  Evaluated result{.value = 0, .gradient = at::zeros({2 * count + 1}, torch::kFloat32)};
  auto* gradient = result.gradient.data_ptr<float>();
  for (std::int64_t at = 0; at < count; at += rows) {
    const loops::Rows draw{.count = rows,
                           .mean = mean.data_ptr<float>() + at,
                           .variance = variance.data_ptr<float>() + at,
                           .d_mean = gradient + at,
                           .d_variance = gradient + count + at};
    result.value += loops::best().loss(spec, draw, y.data_ptr<float>(),
                                       *matched->log_noise.data_ptr<float>(), gradient + 2 * count);
  }
  const variable_list inputs{mean, variance, matched->log_noise};
  return KnownGradient::apply(at::TensorList(inputs), result);
}

Tensor divergence(const std::vector<ObjectiveImpl::Block>& blocks,
                  const ObjectiveOptions& options) {
  std::vector<MatchedDivergence> all;
  variable_list inputs;
  std::int64_t size = 0;
  for (const auto& block : blocks) {
    const auto matched = match_divergence(block, options);
    if (!matched) return {};
    all.push_back(*matched);
    inputs.insert(inputs.end(), {matched->posterior.mean, matched->posterior.log_variance});
    size += 2 * matched->posterior.mean.numel();
  }
  Evaluated result{.value = 0, .gradient = at::zeros({size}, torch::kFloat32)};
  auto* gradient = result.gradient.data_ptr<float>();
  for (const auto& [spec, posterior] : all) {
    const std::int64_t count = posterior.mean.numel();
    result.value += loops::best().divergence(spec, posterior.block(gradient, gradient + count));
    gradient += 2 * count;
  }
  if (!std::isfinite(result.value)) return {};
  return KnownGradient::apply(at::TensorList(inputs), result);
}

}  // namespace gvi::fused
