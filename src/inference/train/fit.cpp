#include "gvi/train/fit.hpp"

#include <algorithm>
#include <map>
#include <typeindex>

#include "base/memory.hpp"
#include "base/messages.hpp"
#include "base/numerics.hpp"
#include "cpu/fused/backend.hpp"
#include "gvi/likelihood/continuous.hpp"
#include "gvi/random.hpp"
#include "gvi/train/predict.hpp"
#include "inference/train/autograd_step.hpp"
#include "inference/train/plan.hpp"
#include "inference/train/planned_fit.hpp"
#include "inference/train/review.hpp"
#include "inference/train/trainer.hpp"
#include "layers/nn/mode.hpp"
#include "layers/nn/pass.hpp"
#include "layers/nn/route.hpp"
#include "layers/nn/survey.hpp"
#include "layers/objective/terms.hpp"
#include "pieces/loss/targets_checked.hpp"

namespace gvi {
namespace {

Data checked_data(const Network& network, const ObjectiveImpl& objective, const Data& data) {
  constexpr const char* where = "gvi::fit";
  if (network.ptr() != objective.network())
    detail::refuse(where, ": the objective was made for another network");
  if (!data.x.defined() || !data.y.defined() || data.x.dim() == 0 || data.y.dim() == 0) {
    detail::refuse(where, ": the data needs rows of both x and y");
  }
  const std::int64_t rows = data.x.size(0);
  detail::require(data.y.size(0) == rows, where, "y's shape", data.y.sizes(),
                  detail::text("as long as x's ", data.x.sizes()));

  const Tensor x = detail::input_for(*objective.network(), data.x.detach()).contiguous();
  const Tensor like = objective.blocks().back().tensor->mean();
  for (const auto& block : objective.blocks()) detail::refuse_half_precision(block);
  detail::move_beside(like, *objective.loss().ptr());  // the network may have moved since
  const Tensor y = data.y.detach().to(like.scalar_type()).to(like.device()).contiguous();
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

}  // namespace

namespace detail {

PlannedFit::PlannedFit(const Network& network, const Objective& objective, const Data& data,
                       const FitOptions& options)
    : network_(network), objective_(objective), options_(options) {
  together(options.cluster, [&] { data_ = checked_data(network, *objective, data); });
  shard_ = shard_of(options.cluster, data_.x.size(0));
  require(objective->options().rows == shard_.total, "gvi::fit", "the objective's rows",
          objective->options().rows, text("the data's ", shard_.total));
  together(options.cluster, [&] { decide(); });
}

/// The decisions are the backend's own answers: for the whole step and, if it declines that, for
/// each part of a trial pass over one batch.
void PlannedFit::decide() {
  const Route route(network_, options_.estimator);
  plan_ = plan_sizes(network_, route.estimator, objective_->loss(), shard_.total, options_);
  const auto observe = [this](std::string_view part, std::string_view reason) {
    Decision decision{.part = std::string(part), .reason = std::string(reason)};
    if (std::ranges::count(plan_.decisions, decision) == 0)
      plan_.decisions.push_back(std::move(decision));
  };
  const Backend plain(observe);
  const fused::CpuBackend cpu(observe);
  const Backend& backend = objective_->options().fused ? cpu : plain;
  if (auto step =
          backend.take("the whole step", backend.step(route, *objective_, data_, plan_.draws))) {
    fused_step_ = *std::move(step);
  }
  // A fused step takes its rows in small chunks.
  if (!fused_step_ && data_.x.is_cpu())
    require_memory(plan_.memory / options_.cluster.size, "training",
                   "use a smaller batch, fewer draws or a smaller model");
  if (fused_step_ || !objective_->options().fused) return;

  const torch::NoGradGuard no_grad;
  const ModeGuard evaluating(*network_.ptr(), false);
  const RandomScope scope(0);
  const std::int64_t rows = std::max<std::int64_t>(2, plan_.batch_size / options_.cluster.size);
  try {
    const Latent output = forward(network_, data_.x.slice(0, 0, rows),
                                  {.estimator = options_.estimator, .draws = plan_.draws}, backend);
    attempt_terms(*objective_, output, data_.y.slice(0, 0, rows), backend);
  } catch (const NumericalError&) {  // NOLINT(bugprone-empty-catch): the first step reports it
  }
}

std::unique_ptr<Step> PlannedFit::autograd_step() const {
  const ForwardOptions pass{
      .estimator = options_.estimator, .draws = plan_.draws, .fused = objective_->options().fused};
  auto step = std::make_unique<AutogradStep>(
      trainable_parameters(*objective_), data_,
      [this, pass](const Data& batch) {
        return objective_->forward(forward(network_, batch.x, pass), batch.y);
      },
      [this] { objective_->project(); });
  step->buffers = objective_->named_buffers().pairs();
  return step;
}

void PlannedFit::add_remarks(FitSummary& summary) const {
  if (options_.estimator != Estimator::automatic && options_.estimator != plan_.estimator) {
    add_message(
        summary,
        info("estimator", "this model cannot use the chosen estimator, so a more general one ran"));
  }
  std::map<std::type_index, std::int64_t> seen;
  for (const Layer* layer : Survey(network_).layers) {
    if (const auto remark = layer->remark(++seen[typeid(*layer)])) add_message(summary, *remark);
  }
}

void PlannedFit::add_review(FitSummary& summary, Review review) const {
  const Loss& loss = objective_->loss();
  const std::int64_t targets = data_.y[0].numel();
  const Likelihood likelihood =
      loss->likelihood() ? loss->likelihood()
                         : Likelihood(GaussianLikelihood(NoiseOptions{.targets = targets}));
  const auto is_fitted = [](const ObjectiveImpl::Block& block) {
    return block.tensor->prior().as<FittedPriorImpl>() != nullptr;
  };
  const Fitted fitted{
      .predict = [&](const Tensor& x) { return predict(network_, likelihood, x, {.draws = 8}); },
      .rows = data_,
      .loss = loss,
      .cluster = options_.cluster,
      .cost_per_row = plan_.cost / static_cast<double>(plan_.batch_size),
      .is_update = std::ranges::any_of(objective_->blocks(), is_fitted)};
  for (const Message& message : check_noise(fitted)) add_message(summary, message);
  if (review != Review::all) return;
  if (loss->likelihood() || loss->outputs(targets) == targets) {
    for (const Message& message : review_predictions(fitted)) add_message(summary, message);
  }
  for (const Message& message :
       review_descent(summary, options_.schedule, objective_->options().loss_weight))
    add_message(summary, message);
}

FitSummary PlannedFit::run(Review review) && {
  std::unique_ptr<Step> step = fused_step_ ? std::move(fused_step_) : autograd_step();
  if (options_.cluster.size > 1)
    step = distribute(std::move(step), options_.cluster, shard_,
                      Survey(network_).needs_two_rows ? 2 : 1);
  objective_->project();
  FitSummary summary;
  {
    const ModeGuard training(*network_.ptr(), true);
    const TargetsChecked checked;
    summary = train(*step, shard_.total, plan_, options_);
  }
  add_remarks(summary);
  if (review != Review::none && summary.stop == FitSummary::Stop::completed)
    add_review(summary, review);
  return summary;
}

}  // namespace detail

FitSummary fit(const Network& network, const Objective& objective, const Data& data,
               const FitOptions& options) {
  return detail::PlannedFit(network, objective, data, options).run();
}

Plan make_plan(const Network& network, const Objective& objective, const Data& data,
               const FitOptions& options) {
  return detail::PlannedFit(network, objective, data, options).plan();
}

}  // namespace gvi
