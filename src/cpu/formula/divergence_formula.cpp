#include "cpu/formula/divergence_formula.hpp"

#include "base/draws.hpp"
#include "base/formulas.hpp"
#include "base/simd/normal.hpp"
#include "gvi/divergence/power.hpp"
#include "gvi/random.hpp"

namespace gvi::fused {
namespace {

/// As Pair::kl, for a prior that is not Gaussian.
Symbol estimated_kl(const PriorBase& prior, const Symbol& mean, const Symbol& log_sd,
                    const Symbol& noise) {
  if (!noise.defined()) return {};
  const Symbol log_p = prior.symbolic(mean + log_sd.exp() * noise);
  return detail::mean_of_draws(formulas::normal_log_density(noise) - log_p) - log_sd;
}

}  // namespace

std::optional<Gaussian> fixed_gaussian_prior(const RandomTensor& block) {
  const Prior& prior = block->prior();
  if (prior.as<GaussianPriorImpl>() == nullptr && prior.as<FittedPriorImpl>() == nullptr)
    return std::nullopt;
  if (!detail::trainable_parameters(*prior.ptr()).empty()) return std::nullopt;
  const std::optional<Gaussian> gaussian = prior->gaussian(block->family()->mean());
  return gaussian && gaussian->diagonal() ? gaussian : std::nullopt;
}

Attempt<DivergenceFormula> DivergenceFormula::of(const ObjectiveImpl::Block& block,
                                                 std::int64_t draws) {
  GVI_TRY(posterior, match_family(block.tensor));
  detail::Tape tape(draws == 0 ? detail::Tape::Use::once : detail::Tape::Use::each_row);
  const Symbol mean = tape.input(1);
  const Symbol log_variance = tape.input(1);
  const auto against = [&](const Symbol& prior_mean, const Symbol& scale, const Symbol& log_scale) {
    return block.divergence->symbolic({.shift = (mean - prior_mean) / scale,
                                       .log_ratio = 0.5 * log_variance - log_scale,
                                       .prior_log_scale = 0 * mean + log_scale});
  };
  Symbol value;
  Symbol noise;
  Symbol prior_cells;
  Tensor prior_values;
  if (const auto* prior = block.tensor->prior().as<GaussianPriorImpl>()) {
    value = against(prior->mean(), prior->scale(), std::log(prior->scale()));
  } else if (const auto fitted = fixed_gaussian_prior(block.tensor)) {
    prior_values = torch::stack({fitted->mean, fitted->log_scale});
    if (!is_flat_float(prior_values)) return not_flat_float;
    prior_cells = tape.input(2);
    const Symbol log_scale = prior_cells.narrow(-1, 1, 1);
    value = against(prior_cells.narrow(-1, 0, 1), log_scale.exp(), log_scale);
  } else if (block.divergence.as<KlDivergenceImpl>() != nullptr &&
             !block.tensor->prior()->gaussian(posterior.mean)) {
    noise = tape.noise(1, draws);
    value = estimated_kl(*block.tensor->prior(), mean, 0.5 * log_variance, noise);
  }
  if (value.cells().size() != 1 || !tape.parameters().empty())
    return Declined{"the divergence has no formula with this prior"};

  DivergenceFormula result(Formula::compile(tape, value, {mean, log_variance}));
  const std::int64_t size = posterior.mean.numel();
  if (result.formula_.totals() && size > Formula::most_totalled_rows)
    return Declined{"the block is too large for a joint divergence"};
  result.mean_ = mean;
  result.log_variance_ = log_variance;
  result.noise_ = noise;
  result.prior_ = prior_values;
  if (prior_cells.defined())
    result.formula_.bind(prior_cells, prior_values.data_ptr<float>(), nullptr, {.cell = size});
  return result;
}

bool DivergenceFormula::same(const ObjectiveImpl::Block& a, const ObjectiveImpl::Block& b) {
  const auto* first = a.tensor->prior().as<GaussianPriorImpl>();
  const auto* second = b.tensor->prior().as<GaussianPriorImpl>();
  return a.divergence.ptr() == b.divergence.ptr() && first != nullptr && second != nullptr &&
         first->mean() == second->mean() && first->scale() == second->scale();
}

double DivergenceFormula::run(const loops::Loops& loops, const loops::Block& block, double weight) {
  formula_.bind(mean_, block.mean, block.d_mean, {}, /*accumulates=*/true);
  formula_.bind(log_variance_, block.log_variance, block.d_log_variance, {}, /*accumulates=*/true);
  if (noise_.defined()) {
    draws_.resize(noise_.draws() * block.size);
    loops::normal(detail::next_seed(), draws_.data(), std::ssize(draws_), loops.set);
    formula_.bind(noise_, draws_.data(), nullptr, {.draw = block.size});
  }
  return loops.run_program(formula_.program(), block.size, static_cast<float>(weight));
}

}  // namespace gvi::fused
