#include "cpu/fused/match.hpp"

#include "gvi/divergence/power.hpp"
#include "gvi/likelihood/continuous.hpp"
#include "gvi/likelihood/discrete.hpp"
#include "gvi/loss/density.hpp"
#include "pieces/family/gaussian_family.hpp"

namespace gvi::fused {

bool is_plain(const Tensor& tensor) {
  return tensor.is_cpu() && tensor.scalar_type() == torch::kFloat32 && tensor.is_contiguous();
}

std::optional<MeanField> match_family(const RandomTensor& block) {
  const auto* family = block->family().as<detail::GaussianFamily>();
  if (family == nullptr || family->mixing.defined() || !is_plain(family->location) ||
      !is_plain(family->log_variance)) {
    return std::nullopt;
  }
  return MeanField{.mean = family->location, .log_variance = family->log_variance};
}

std::optional<MatchedLoss> match_loss(const Loss& loss, const ObjectiveOptions& options) {
  const Likelihood& likelihood = loss->likelihood();
  if (!options.fused || !likelihood || likelihood->targets() != 1) return std::nullopt;
  const auto* gaussian = likelihood.as<GaussianLikelihoodImpl>();
  Head head = Head::gaussian;
  if (likelihood.as<HeteroscedasticLikelihoodImpl>() != nullptr) {
    head = Head::heteroscedastic;
  } else if (likelihood.as<CategoricalLikelihoodImpl>() != nullptr) {
    head = Head::categorical;
  } else if (gaussian == nullptr || !is_plain(gaussian->log_variance)) {
    return std::nullopt;
  }
  const auto matched = [&](loops::LossKind kind, double parameter) {
    return MatchedLoss{.spec = {.kind = parameter == 1 ? loops::LossKind::nll : kind,
                                .c = parameter - 1,
                                .weight = options.loss_weight},
                       .head = head,
                       .log_noise = gaussian != nullptr ? gaussian->log_variance : Tensor()};
  };
  if (loss.as<NllLossImpl>() != nullptr) return matched(loops::LossKind::nll, 1);
  if (const auto* l = loss.as<BetaLossImpl>()) return matched(loops::LossKind::beta, l->beta());
  if (const auto* l = loss.as<GammaLossImpl>()) return matched(loops::LossKind::gamma, l->gamma());
  return std::nullopt;
}

std::optional<MatchedDivergence> match_divergence(const ObjectiveImpl::Block& block,
                                                  const ObjectiveOptions& options) {
  using Kind = loops::DivergenceKind;
  const auto posterior = match_family(block.tensor);
  const auto* prior = block.tensor->prior().as<GaussianPriorImpl>();
  if (!options.fused || !posterior || prior == nullptr) return std::nullopt;
  const auto matched = [&](Kind kind, double parameter) {
    return MatchedDivergence{.spec = {.kind = parameter == 1 ? Kind::kl : kind,
                                      .c = parameter - 1,
                                      .weight = block.weight / static_cast<double>(options.rows),
                                      .prior_mean = prior->mean(),
                                      .prior_scale = prior->scale()},
                             .posterior = *posterior};
  };
  const Divergence& divergence = block.divergence;
  if (divergence.as<KlDivergenceImpl>() != nullptr) return matched(Kind::kl, 1);
  if (const auto* d = divergence.as<RenyiDivergenceImpl>()) return matched(Kind::renyi, d->alpha());
  if (const auto* d = divergence.as<GammaDivergenceImpl>()) return matched(Kind::gamma, d->gamma());
  const auto* beta = divergence.as<BetaDivergenceImpl>();
  if (beta != nullptr && beta->form() == Form::per_coordinate)
    return matched(Kind::beta, beta->beta());
  return std::nullopt;
}

std::optional<std::pair<MeanField, MeanField>> match_tail(const BayesLinearImpl& hidden,
                                                          const BayesLinearImpl& last) {
  const auto first = match_family(hidden.block);
  const auto second = match_family(last.block);
  if (!first || !second || !hidden.has_bias() || !last.has_bias() ||
      last.inputs() != hidden.outputs()) {
    return std::nullopt;
  }
  return std::pair(*first, *second);
}

}  // namespace gvi::fused
