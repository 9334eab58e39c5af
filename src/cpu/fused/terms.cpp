#include "cpu/formula/divergence_formula.hpp"
#include "cpu/formula/loss_formula.hpp"
#include "cpu/fused/backend.hpp"
#include "cpu/fused/covariance.hpp"
#include "cpu/fused/node.hpp"
#include "pieces/loss/targets_checked.hpp"

namespace gvi::fused {
namespace {

/// A scalar and its gradient in every input, end to end in one flat tensor.
struct Evaluated {
  explicit Evaluated(std::int64_t size) : gradient(at::empty({size}, torch::kFloat32)) {
    std::fill_n(gradient.data_ptr<float>(), size, 0.0F);
  }

  double value = 0;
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

Attempt<Tensor> CpuBackend::loss(const Loss& loss, const Latent& output, const Tensor& y,
                                 double weight) const {
  const auto& [mean, variance] = output;
  if (!variance.defined() || mean.size(2) != 1)
    return Declined{"it takes one output's mean and variance"};
  if (!is_flat_float(mean) || !is_flat_float(variance) || !is_flat_float(y)) return not_flat_float;
  if (y.requires_grad() || y.dim() == 0 || y.dim() > 2 || y.size(0) != mean.size(1) ||
      y.numel() != y.size(0)) {
    return Declined{"it takes one target, with no gradient"};
  }
  if (!suits(loss, 1, 1) || (loss->couples_draws() && mean.size(0) > 1))
    return Declined{"it takes one target, and a draw at a time"};
  GVI_TRY(matched,
          LossFormula::of(loss, {.outputs = 1, .targets = 1, .moments = true, .once = true}));
  const Likelihood& likelihood = loss->likelihood();
  if (likelihood && !detail::TargetsChecked::active &&
      !likelihood->noise_log_variance().defined()) {  // which takes any number
    likelihood->check(Targets(y, mean.options()));
  }
  variable_list inputs{mean, variance};
  const std::int64_t count = mean.numel();
  std::int64_t size = 2 * count;
  for (const auto& parameter : matched.parameters)
    size += inputs.emplace_back(parameter.tensor).numel();
  Evaluated result(size);
  auto* gradient = result.gradient.data_ptr<float>();

  Formula& formula = matched.formula;
  formula.bind(matched.target, y.data_ptr<float>(), nullptr);
  float* next = gradient + 2 * count;
  for (const auto& parameter : matched.parameters) {
    formula.bind(parameter, std::exchange(next, next + parameter.tensor.numel()));
  }
  const auto row_weight = static_cast<float>(weight / static_cast<double>(count));
  for (std::int64_t at = 0; at < count; at += y.size(0)) {  // a draw at a time
    formula.bind(matched.mean, mean.data_ptr<float>() + at, gradient + at);
    formula.bind(matched.variance, variance.data_ptr<float>() + at, gradient + count + at);
    result.value += loops_.run_program(formula.program(), y.size(0), row_weight);
  }
  return KnownGradient::apply(at::TensorList(inputs), result);
}

Attempt<Tensor> CpuBackend::divergence(std::span<const ObjectiveImpl::Block> blocks,
                                       std::int64_t rows) const {
  const auto weight = [&](std::size_t i) { return blocks[i].weight / static_cast<double>(rows); };
  if (blocks.size() == 1 && has_full_covariance(blocks[0].tensor->family())) {
    GVI_TRY(kl, full_covariance_kl(blocks[0]));
    return kl * weight(0);
  }
  std::vector<MeanField> posteriors;
  variable_list inputs;
  std::int64_t size = 0;
  for (const auto& block : blocks) {
    GVI_TRY(posterior, match_family(block.tensor));
    inputs.insert(inputs.end(), {posterior.mean, posterior.log_variance});
    size += 2 * posterior.mean.numel();
    posteriors.push_back(std::move(posterior));
  }
  Evaluated result(size);
  auto* gradient = result.gradient.data_ptr<float>();
  std::optional<DivergenceFormula> formula;
  for (std::size_t i = 0; i < blocks.size(); ++i) {
    if (!formula || !DivergenceFormula::same(blocks[i - 1], blocks[i])) {
      GVI_TRY(matched, DivergenceFormula::of(blocks[i]));
      formula = std::move(matched);
    }
    const std::int64_t count = posteriors[i].mean.numel();
    result.value +=
        formula->run(loops_, posteriors[i].block(gradient, gradient + count), weight(i));
    gradient += 2 * count;
  }
  if (!std::isfinite(result.value)) return not_finite;
  return KnownGradient::apply(at::TensorList(inputs), result);
}

}  // namespace gvi::fused
