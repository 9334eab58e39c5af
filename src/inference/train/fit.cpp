#include "gvi/train/fit.hpp"

#include <torch/nn/modules/batchnorm.h>

#include <algorithm>

#include "base/error.hpp"
#include "cpu/fused/step.hpp"
#include "gvi/gp/layer.hpp"
#include "gvi/loss/scores.hpp"
#include "inference/train/collapse.hpp"
#include "inference/train/distributed.hpp"
#include "inference/train/mode.hpp"

namespace gvi {
namespace {

Data checked_data(const ObjectiveImpl& objective, const Data& data) {
  constexpr const char* where = "gvi::fit";
  if (!data.x.defined() || !data.y.defined() || data.x.dim() == 0 || data.y.dim() == 0) {
    detail::refuse(where, ": the data needs rows of both x and y");
  }
  const std::int64_t rows = data.x.size(0);
  detail::require(data.y.size(0) == rows, where, "y's shape", data.y.sizes(),
                  detail::text("as long as x's ", data.x.sizes()));

  const Tensor x = detail::input_for(*objective.network(), data.x.detach()).contiguous();
  const Tensor like = objective.blocks().back().tensor->mean();
  const Tensor y = data.y.detach().to(like.device(), like.scalar_type()).contiguous();
  // A sum is finite only if every term is, and needs no copy of a large table.
  if (!x.sum().isfinite().item<bool>() || y.isinf().any().item<bool>()) {
    const Tensor bad = x.isfinite().logical_not().reshape({rows, -1}).any(1) |
                       y.isinf().reshape({rows, -1}).any(1);
    if (bad.any().item<bool>()) {
      detail::refuse(where, ": row ", bad.nonzero()[0].item<std::int64_t>(),
                     " (from 0) holds a value that is not finite in the model's dtype");
    }
  }
  if (y.isnan().all().item<bool>()) detail::refuse(where, ": every target is missing");
  if (const Likelihood& likelihood = objective.loss()->likelihood()) {
    likelihood->check(Targets(y, y.options()));
  }
  return {.x = x, .y = y};
}

template <class Impl>
std::vector<const Impl*> layers_of(const Network& network) {
  std::vector<const Impl*> layers;
  for (const auto& module : network.ptr()->modules()) {
    if (const auto* layer = module->template as<Impl>()) layers.push_back(layer);
  }
  return layers;
}

/// A GP's step has a large fixed cost for each output of each layer, so it takes fewer steps of
/// more rows than a network does, and fewer still if it is wide.
FitOptions with_defaults(FitOptions options, std::int64_t rows, const Network& network,
                         Estimator estimator, bool predictive) {
  const auto gps = layers_of<GpLayerImpl>(network);
  const bool gp = !gps.empty();
  std::int64_t outputs = 1;
  for (const GpLayerImpl* layer : gps) outputs += layer->block->mean().size(0);
  const auto least_gp_steps = std::clamp<std::int64_t>(30'000 / outputs, 1'000, 3'000);
  if (options.batch_size == 0) options.batch_size = detail::default_batch_size(rows, gp);
  options.batch_size =
      std::min(detail::positive("gvi::fit", "batch_size", options.batch_size), rows);
  if (!layers_of<torch::nn::BatchNorm1dImpl>(network).empty()) {  // it cannot take a batch of one
    while (rows % options.batch_size == 1) ++options.batch_size;
  }
  if (options.epochs == 0) {
    const std::int64_t per_epoch = (rows + options.batch_size - 1) / options.batch_size;
    const std::int64_t steps = gp ? std::clamp<std::int64_t>(150 * per_epoch, least_gp_steps, 8'000)
                                  : std::clamp<std::int64_t>(400 * per_epoch, 4'000, 40'000);
    options.epochs = std::max<std::int64_t>(steps / per_epoch, 2);
  }
  if (options.draws == 0) options.draws = predictive ? 16 : estimator == Estimator::weights ? 8 : 1;
  return options;
}

}  // namespace

std::int64_t detail::default_batch_size(std::int64_t rows, bool gp) {
  std::int64_t size = gp ? 256 : 32;
  while (size < 256 && size * 128 < rows) size *= 2;
  return size;
}

FitSummary fit(const Network& network, const Objective& objective, const Data& data,
               const FitOptions& options) {
  if (network.ptr() != objective->network()) {
    detail::refuse("gvi::fit: the objective was made for another network");
  }
  const Data rows = checked_data(*objective, data);
  const detail::Share share = detail::share_of(options.cluster, rows.x.size(0));
  detail::require(objective->options().rows == share.total, "gvi::fit", "the objective's rows",
                  objective->options().rows, detail::text("the data's ", share.total));
  const detail::Route route(network, options.estimator);
  const FitOptions resolved = with_defaults(options, share.total, network, route.estimator,
                                            objective->loss().as<PredictiveLossImpl>() != nullptr);
  const ForwardOptions pass{
      .estimator = options.estimator, .draws = resolved.draws, .fused = objective->options().fused};

  std::unique_ptr<detail::Step> step =
      pass.fused ? fused::make_step(route, *objective, rows, resolved.draws) : nullptr;
  const bool whole_step_fused = step != nullptr;
  if (!step) {
    step = std::make_unique<detail::AutogradStep>(
        objective->parameters(), rows,
        [&](const Data& batch) {
          return objective->forward(forward(network, batch.x, pass), batch.y);
        },
        [&] { objective->project(); });
    step->buffers = objective->buffers();
  }
  if (options.cluster.size > 1) step = detail::distribute(std::move(step), options.cluster, share);
  objective->project();
  FitSummary summary;
  {
    const detail::ModeGuard training(*network.ptr(), true);
    summary = detail::train(*step, share.total, resolved);
  }
  summary.estimator = route.estimator;
  summary.fused = whole_step_fused;
  if (options.estimator != Estimator::automatic && options.estimator != route.estimator) {
    summary.notices.emplace_back(
        "this model cannot use the chosen estimator, so a more general one ran");
  }
  const auto gps = layers_of<GpLayerImpl>(network);
  for (std::size_t i = 0; i < gps.size(); ++i) {
    if (gps[i]->raised_jitter() == 0) continue;
    summary.notices.push_back(detail::text("GP layer ", i + 1, " needed a jitter of ",
                                           gps[i]->raised_jitter(),
                                           " to factorise its kernel matrix"));
  }
  if (summary.stop == FitSummary::Stop::completed) {
    detail::check_noise(network, objective->loss(), rows, summary.notices);
  }
  return summary;
}

}  // namespace gvi
