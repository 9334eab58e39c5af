#include "layers/objective/terms.hpp"
#include "base/error.hpp"
#include "base/numerics.hpp"

namespace gvi::detail {
namespace {

std::optional<Tensor> fast_loss(const ObjectiveImpl& objective, const Latent& output,
                                const Tensor& y, const Backend& backend) {
  return backend.take("the loss",
                      backend.loss(objective.loss(), output, y, objective.options().loss_weight));
}

/// The terms that `backend` takes: one for all the blocks if it can, and else one for each block,
/// undefined where it declines.
std::vector<Tensor> fast_divergences(std::span<const ObjectiveImpl::Block> blocks,
                                     std::int64_t rows, const Backend& backend) {
  constexpr std::string_view part = "the divergence";
  Attempt<Tensor> together = backend.divergence(blocks, rows);
  if (blocks.size() == 1 || std::holds_alternative<Tensor>(together)) {
    return {backend.take(part, std::move(together)).value_or(Tensor())};
  }
  std::vector<Tensor> each;
  each.reserve(blocks.size());
  for (const ObjectiveImpl::Block& block : blocks) {
    each.push_back(backend.take(part, backend.divergence({&block, 1}, rows)).value_or(Tensor()));
  }
  return each;
}

}  // namespace

void refuse_half_precision(const ObjectiveImpl::Block& block) {
  for (const Tensor& parameter : block.tensor->family().ptr()->parameters(/*recurse=*/false)) {
    if (!c10::isReducedFloatingType(parameter.scalar_type())) continue;
    require(false, "gvi::Objective", text("the dtype of block \"", block.name, '"'),
            parameter.dtype(),
            "float32 or float64, or its steps are lost to rounding; autocast gives the other "
            "layers half precision");
  }
}

Tensor divergence_term(const ObjectiveImpl& objective, const Backend& backend) {
  const ObjectiveOptions& options = objective.options();
  const std::vector<ObjectiveImpl::Block> blocks = objective.blocks();
  const FullPrecision full;
  std::vector<Tensor> parts = fast_divergences(blocks, options.rows, backend);
  Tensor total;
  for (std::size_t i = 0; i < parts.size(); ++i) {
    if (!parts[i].defined()) {
      const auto& [name, tensor, divergence, weight] = blocks[i];
      refuse_half_precision(blocks[i]);
      parts[i] = divergence->forward(Pair(tensor, options.divergence_draws), name) *
                 (weight / static_cast<double>(options.rows));
    }
    total = total.defined() ? total + parts[i] : parts[i];
  }
  return total;
}

Terms terms(const ObjectiveImpl& objective, const Latent& output, const Tensor& y,
            const Backend& backend) {
  const auto fast = fast_loss(objective, output, y, backend);
  const Tensor loss =
      fast ? *fast : objective.options().loss_weight * objective.loss()->forward(output, y);
  const Tensor divergence = divergence_term(objective, backend);
  return {.total = loss + divergence, .loss = loss, .divergence = divergence};
}

void attempt_terms(const ObjectiveImpl& objective, const Latent& output, const Tensor& y,
                   const Backend& backend) {
  fast_loss(objective, output, y, backend);
  fast_divergences(objective.blocks(), objective.options().rows, backend);
}

}  // namespace gvi::detail
