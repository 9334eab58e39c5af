#include "cpu/fused/match.hpp"

#include "pieces/divergence/domain.hpp"
#include "pieces/family/gaussian_family.hpp"

namespace gvi::fused {

bool is_flat_float(const Tensor& tensor) {
  return tensor.is_cpu() && tensor.scalar_type() == torch::kFloat32 && tensor.is_contiguous();
}

Attempt<MeanField> match_family(const RandomTensor& block) {
  const auto* family = block->family().as<detail::GaussianFamily>();
  if (family == nullptr || family->mixing.defined())
    return Declined{"the family is not mean-field"};
  if (!is_flat_float(family->location) || !is_flat_float(family->log_variance))
    return not_flat_float;
  return MeanField{.mean = family->location, .log_variance = family->log_variance};
}

Attempt<std::pair<MeanField, MeanField>> match_tail(const BayesLinearImpl& hidden,
                                                    const BayesLinearImpl& last) {
  GVI_TRY(first, match_family(hidden.block));
  GVI_TRY(second, match_family(last.block));
  if (!hidden.has_bias() || !last.has_bias()) return Declined{"a layer has no bias"};
  if (last.inputs() != hidden.outputs()) return Declined{"the layers' widths disagree"};
  return std::pair(first, second);
}

Attempt<LossFormula> match_loss(const Loss& loss, std::int64_t outputs, bool moments,
                                bool weighted) {
  const Likelihood& likelihood = loss->likelihood();
  if ((likelihood && likelihood->targets() != 1) || loss->outputs(1) != outputs) {
    return Declined{"it takes one target"};
  }
  detail::Tape tape(/*once=*/true);
  const detail::SymbolicLatent f{tape.input(outputs), moments ? tape.input(outputs) : Symbol()};
  const Symbol target = tape.input(1);
  const Symbol weight = weighted ? tape.input(1) : Symbol();
  const Symbol observed = target.eq(target);  // a missing one is NaN
  const Symbol value =
      loss->symbolic(f, {apply(detail::Operation::where, target, observed), observed});
  if (!value.defined() || value.size(-1) != 1) {
    return Declined{"the loss has no formula for this likelihood and estimator"};
  }
  for (const auto& parameter : tape.parameters()) {
    if (!is_flat_float(parameter.tensor)) return not_flat_float;
  }
  return LossFormula{
      .formula = Formula::compile(tape, weighted ? value * weight : value, {f.mean, f.covariance}),
      .mean = f.mean,
      .variance = f.covariance,
      .target = target,
      .weight = weight,
      .parameters = tape.parameters()};
}

Attempt<DivergenceFormula> match_divergence(const ObjectiveImpl::Block& block) {
  GVI_TRY(posterior, match_family(block.tensor));
  const auto* prior = block.tensor->prior().as<GaussianPriorImpl>();
  if (prior == nullptr) return Declined{"the prior is not one Gaussian for every weight"};
  detail::Tape tape(/*once=*/true);
  const Symbol mean = tape.input(1);
  const Symbol log_variance = tape.input(1);
  const double log_scale = std::log(prior->scale());
  const Symbol value = block.divergence->symbolic({.shift = (mean - prior->mean()) / prior->scale(),
                                                   .log_ratio = 0.5 * log_variance - log_scale,
                                                   .prior_log_scale = 0 * mean + log_scale});
  if (!value.defined()) return Declined{"the divergence has no formula for one coordinate"};
  const double ratio = detail::projected_ratio(block.divergence->variance_limit());
  return DivergenceFormula{.formula = Formula::compile(tape, value, {mean, log_variance}),
                           .mean = mean,
                           .log_variance = log_variance,
                           .posterior = posterior,
                           .most_log_variance = 2 * log_scale + std::log(ratio)};
}

bool same_formula(const ObjectiveImpl::Block& a, const ObjectiveImpl::Block& b) {
  const auto* first = a.tensor->prior().as<GaussianPriorImpl>();
  const auto* second = b.tensor->prior().as<GaussianPriorImpl>();
  return a.divergence.ptr() == b.divergence.ptr() && first != nullptr && second != nullptr &&
         first->mean() == second->mean() && first->scale() == second->scale();
}

double DivergenceFormula::run(const loops::Loops& loops, const loops::Block& block, double weight) {
  formula.bind(mean, block.mean, block.d_mean, {}, /*accumulates=*/true);
  formula.bind(log_variance, block.log_variance, block.d_log_variance, {}, /*accumulates=*/true);
  return loops.run_program(formula.program(), block.size, static_cast<float>(weight));
}

}  // namespace gvi::fused
