#include "gvi/train/fit.hpp"

#include <algorithm>
#include <map>
#include <numeric>
#include <typeindex>

#include "base/memory.hpp"
#include "base/messages.hpp"
#include "base/numerics.hpp"
#include "cpu/fused/backend.hpp"
#include "gvi/likelihood/continuous.hpp"
#include "gvi/random.hpp"

#include "gvi/train/predict.hpp"
#include "inference/algorithm/stochastic.hpp"
#include "inference/network/plan.hpp"
#include "inference/network/planned_fit.hpp"
#include "inference/network/review.hpp"
#include "inference/predict/predict.hpp"
#include "inference/predict/target_kind.hpp"
#include "inference/problem/autograd_step.hpp"
#include "layers/nn/mode.hpp"
#include "layers/nn/network_traits.hpp"
#include "layers/nn/pass.hpp"
#include "layers/nn/route.hpp"
#include "layers/objective/terms.hpp"
#include "pieces/loss/probe.hpp"
#include "pieces/loss/targets_checked.hpp"

namespace gvi {
namespace detail {
namespace {

bool scores_predictive(const LossBase& loss) {
  if (!loss.likelihood()) return false;
  try {
    probe("", loss.likelihood(), [&](const Tensor& f, const Targets& y) {
      loss.score(Predictive(*loss.likelihood(), f), y);
    });
    return true;
  } catch (const std::invalid_argument&) {
    return false;
  }
}

}  // namespace

PlannedFit::PlannedFit(const Network& network, const Objective& objective, const Data& data,
                       const FitOptions& options, Stream stream)
    : network_(network), objective_(objective), options_(options), stream_(std::move(stream)) {
  const auto checked = [&](const Data& rows, const Tensor& weights, const char* what) {
    Rows result = checked_rows(network, *objective, rows, weights, options.output_dim, what);
    if (result.data.y.isnan().all().item<bool>()) refuse(what, ": every target is missing");
    return result;
  };
  together(options.cluster, [&] {
    if (network.ptr() != objective->network())
      refuse("gvi::fit: the objective was made for another network");
    for (const auto& block : objective->blocks()) refuse_half_precision(block);
    // The network may have moved since the objective was made.
    move_beside(objective->blocks().back().tensor->mean(), *objective->loss().ptr());
    rows_ = checked(data, options.weights, "gvi::fit");
    if (!options.validation.x.defined() && !options.validation.y.defined()) return;
    validation_ = checked(options.validation, {}, "gvi::fit's validation rows");
    scores_predictive_ = scores_predictive(*objective->loss());
  });
  const std::int64_t wanted = objective->options().rows;
  shard_ = shard_of(options.cluster, stream_.batches ? wanted : rows_.data.x.size(0));
  require(wanted == shard_.total, "gvi::fit", "the objective's rows", wanted,
          text("the data's ", shard_.total));
  if (stream_.batches) options_.batch_size = stream_.batch_size;
  stepping_ = choose_stepping();
  together(options.cluster, [&] { decide(); });
}

Stepping PlannedFit::choose_stepping() {
  const bool is_gp = is_gp_stack(network_);
  // A linear model must be small enough to take every row in a step, should it need no draws.
  const double size = NetworkTraits(network_).workload.per_row;
  const bool is_small_linear =
      is_full_linear(network_) &&
      (options_.batch_size == 0 || options_.batch_size >= shard_.total) &&
      (static_cast<double>(shard_.total) + size) * (size * size + 30) <= 1e8;
  if (!is_gp && !is_small_linear) return Stepping::ordinary;

  const bool resumes_adam = options_.resume && options_.resume->names.empty();  // from release 0.1
  // A deep GP under a robust loss needs all of Adam's steps to settle which rows to keep.
  const bool gains = objective_->blocks().size() == 1 || !objective_->loss()->can_collapse();
  if (!options_.optimiser && !resumes_adam && gains) options_.optimiser = natural_for_last_block();
  if (!is_natural(options_.optimiser)) return Stepping::ordinary;
  bool draws = stream_.batches || !Route(network_, options_.estimator).deterministic();
  together(options_.cluster, [&] {  // the loss or the divergence may draw too
    const torch::NoGradGuard no_grad;
    const auto value = [&](std::uint64_t seed) {
      const RandomScope scope(seed);
      const Latent output = forward(network_, rows_.data.x.slice(0, 0, 64));
      return objective_->forward(output, rows_.data.y.slice(0, 0, 64)).total.item<double>();
    };
    try {
      draws = draws || rows_.positions.count > 1 || value(0) != value(1);
    } catch (const NumericalError&) {  // the first step reports it
      draws = true;
    }
  });
  if (!on_any_rank(options_.cluster, draws)) {
    if (!is_gp) options_.batch_size = shard_.total;
    return Stepping::exact;
  }
  return Stepping::natural;
}

/// The decisions are the backend's own answers: for the whole step and its parts or, if it declines
/// that, for each part of a trial pass over one batch.
void PlannedFit::decide() {
  const Route route(network_, options_.estimator);
  plan_ =
      plan_sizes(network_, route.estimator, objective_->loss(), shard_.total, options_, stepping_);
  const auto observe = [this](std::string_view part, std::string_view reason) {
    Decision decision{.part = std::string(part), .reason = std::string(reason)};
    if (std::ranges::count(plan_.decisions, decision) == 0)
      plan_.decisions.push_back(std::move(decision));
  };
  const Backend plain(observe);
  const fused::CpuBackend cpu(observe);
  const Backend& backend = objective_->options().fused ? cpu : plain;
  const auto whole_step = [&]() -> Attempt<std::unique_ptr<Step>> {
    if (stream_.batches) return Declined{"the rows come from a loader"};
    if (rows_.positions.count > 1) return Declined{"a row has targets at several positions"};
    return backend.step(route, *objective_, rows_.data, rows_.weights, plan_.draws);
  };
  if (auto step = backend.take("the whole step", whole_step())) fused_step_ = *std::move(step);
  std::ranges::rotate(plan_.decisions, plan_.decisions.end() - 1);  // its parts were heard first
  // A fused step takes its rows in small chunks.
  if (!fused_step_ && rows_.data.x.is_cpu())
    require_memory(plan_.memory / options_.cluster.size, "training",
                   "use a smaller batch, fewer draws or a smaller model");
  if (fused_step_ || !objective_->options().fused) return;

  const torch::NoGradGuard no_grad;
  const ModeGuard evaluating(*network_.ptr(), false);
  const RandomScope scope(0);
  const std::int64_t rows = std::max<std::int64_t>(2, plan_.batch_size / options_.cluster.size);
  try {
    const Latent output = forward(network_, rows_.data.x.slice(0, 0, rows),
                                  {.estimator = options_.estimator, .draws = plan_.draws}, backend);
    attempt_terms(*objective_, output, rows_.data.y.slice(0, 0, rows), backend);
  } catch (const NumericalError&) {  // NOLINT(bugprone-empty-catch): the first step reports it
  }
}

std::unique_ptr<AutogradStep> PlannedFit::autograd_step() {
  const ForwardOptions pass{
      .estimator = options_.estimator, .draws = plan_.draws, .fused = objective_->options().fused};
  step_positions_ = rows_.positions;
  const auto evaluate = [this, pass](const Data& batch, const Tensor& weights) {
    const Latent output = step_positions_.as_rows(forward(network_, batch.x, pass));
    const Tensor y = Rows::targets(batch.y, step_positions_);
    const std::int64_t count = step_positions_.count;
    if (count == 1 && !weights.defined()) return objective_->forward(output, y);
    // A row's loss is the sum over its positions.
    const Tensor each = weights.defined() ? weights : y.new_ones({batch.x.size(0)});
    return objective_->weighted(output, y,
                                (each * count).unsqueeze(1).expand({-1, count}).flatten());
  };
  auto step = std::make_unique<AutogradStep>(trainable_parameters(*objective_), rows_.data,
                                             evaluate, [this] { objective_->project(); });
  step->weights = rows_.weights;
  return step;
}

void PlannedFit::feed(AutogradStep& step, const Extras::Visit& visit) {
  std::vector<std::int64_t> numbers;
  stream_.batches([&](const Data& batch) {
    const Rows rows =
        checked_rows(network_, *objective_, batch, {}, options_.output_dim, "gvi::fit");
    step.data = rows.data;
    step_positions_ = rows.positions;
    numbers.resize(batch.x.size(0));
    std::iota(numbers.begin(), numbers.end(), 0);
    visit(numbers);
  });
}

double PlannedFit::validation_score() const {
  const torch::NoGradGuard no_grad;
  const PredictOptions options{.estimator = options_.estimator, .draws = 8};
  const Loss& loss = objective_->loss();
  const Tensor y = Rows::targets(validation_.data.y, validation_.positions);
  try {
    const Latent f =
        validation_.positions.as_rows(predict_latent(network_, validation_.data.x, options));
    if (scores_predictive_) {
      const Predictive predictive = predictive_of(loss->likelihood(), f, options);
      return loss->score(predictive, Targets(y, f.mean.options())).mean().item<double>();
    }
    const RandomScope scope(0);
    const Latent placed(beside(y, f.mean),
                        f.covariance.defined() ? beside(y, f.covariance) : Tensor());
    return loss->forward(placed, y).item<double>();
  } catch (const RowOutOfRange&) {
    return HUGE_VAL;
  }
}

void PlannedFit::add_remarks(FitSummary& summary) const {
  if (options_.estimator != Estimator::automatic && options_.estimator != plan_.estimator) {
    summary.messages.push_back(
        info("estimator", "this model cannot use the chosen estimator, so a more general one ran"));
  }
  std::map<std::type_index, std::int64_t> seen;
  for (const Layer* layer : NetworkTraits(network_).layers) {
    if (const auto remark = layer->remark(++seen[typeid(*layer)]))
      summary.messages.push_back(*remark);
  }
}

void PlannedFit::add_review(FitSummary& summary, Review review) const {
  const Loss& loss = objective_->loss();
  // Of a row's time steps or pixels, the middle one is judged.
  const std::int64_t count = rows_.positions.count;
  const Tensor y = rows_.data.y.reshape({rows_.data.y.size(0), count, -1}).select(1, count / 2);
  const std::int64_t targets = y.size(1);
  const Likelihood likelihood =
      loss->likelihood() ? loss->likelihood()
                         : Likelihood(GaussianLikelihood(NoiseOptions{.targets = targets}));
  const auto is_fitted = [](const ObjectiveImpl::Block& block) {
    return block.tensor->prior().as<FittedPriorImpl>() != nullptr;
  };
  const Fitted fitted{
      .predict =
          [&](const Tensor& x) {
            const PredictOptions options{.draws = 8};
            const Latent f = rows_.positions.as_rows(predict_latent(network_, x, options));
            const auto middle = [&](const Tensor& t) {
              return t.defined() ? t.slice(1, count / 2, std::nullopt, count) : t;
            };
            return predictive_of(likelihood, {middle(f.mean), middle(f.covariance)}, options);
          },
      .rows = by_weight({rows_.data.x, y}, rows_.weights),
      .loss = loss,
      .cluster = options_.cluster,
      .cost_per_row = plan_.cost / static_cast<double>(plan_.batch_size),
      .is_update = std::ranges::any_of(objective_->blocks(), is_fitted)};
  for (const Message& message : check_noise(fitted)) summary.messages.push_back(message);
  if (review != Review::all) return;
  if (kind_of(likelihood).classes > 0 && likelihood->outputs() > likelihood->targets()) {
    const Tensor f =
        rows_.positions.as_rows(predict_latent(network_, rows_.data.x.slice(0, 0, 8), {.draws = 2}))
            .mean;
    if (((f >= 0).all(2) & ((f.sum(2) - 1).abs() < 1e-4)).all().item<bool>())
      summary.messages.push_back(
          warning("not-logits",
                  "the network returns probabilities, but the likelihood takes "
                  "logits; remove its last softmax"));
  }
  if (loss->likelihood() || loss->outputs(targets) == targets) {
    for (const Message& message : review_predictions(fitted)) summary.messages.push_back(message);
  }
  for (Message message :
       review_descent(summary, options_.schedule, objective_->options().loss_weight)) {
    // A deep network is usually at its best while its objective is still falling.
    if (NetworkTraits(network_).wraps_module && summary.steps >= 500)
      message.level = Message::Level::info;
    summary.messages.push_back(message);
  }
}

FitSummary PlannedFit::run(Review review) && {
  Extras extras{.objective = objective_.ptr(),
                .steps_per_epoch = stream_.steps,
                .is_exact = stepping_ == Stepping::exact && plan_.batch_size == shard_.total};
  if (validation_.data.x.defined()) extras.validate = [this] { return validation_score(); };
  std::unique_ptr<Step> step = std::move(fused_step_);
  if (!step) {
    std::unique_ptr<AutogradStep> plain = autograd_step();
    if (stream_.batches)
      extras.batches = [this, fed = plain.get()](const Extras::Visit& visit) { feed(*fed, visit); };
    step = std::move(plain);
  }
  step->buffers = objective_->named_buffers().pairs();
  std::erase_if(step->buffers, [](const auto& item) { return !item.second.defined(); });
  if (options_.cluster.size > 1)
    step = distribute(std::move(step), options_.cluster, shard_,
                      NetworkTraits(network_).needs_two_rows ? 2 : 1);
  objective_->project();
  FitSummary summary;
  {
    const ModeGuard training(*network_.ptr(), true);
    const TargetsChecked checked;
    summary = train(*step, shard_.total, plan_, options_, extras);
  }
  add_remarks(summary);
  if (review != Review::none && summary.stop != FitSummary::Stop::callback)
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
