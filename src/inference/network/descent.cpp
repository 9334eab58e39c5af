// Plans a network's stochastic steps, and makes the step: fused if it can be, and else by autograd.

#include "inference/problem/descent.hpp"

#include <algorithm>
#include <map>
#include <numeric>
#include <typeindex>

#include "base/memory.hpp"
#include "base/messages.hpp"
#include "base/numerics.hpp"
#include "cpu/fused/backend.hpp"
#include "gvi/random.hpp"
#include "inference/network/plan.hpp"
#include "inference/network/problem.hpp"
#include "inference/predict/predict.hpp"
#include "inference/predict/target_kind.hpp"
#include "inference/problem/autograd_step.hpp"
#include "inference/problem/distributed.hpp"
#include "layers/nn/mode.hpp"
#include "layers/nn/network_traits.hpp"
#include "layers/nn/pass.hpp"
#include "layers/nn/route.hpp"
#include "layers/objective/terms.hpp"
#include "pieces/loss/probe.hpp"
#include "pieces/loss/targets_checked.hpp"

namespace gvi::detail {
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

class NetworkDescent final : public Descent {
 public:
  NetworkDescent(const NetworkProblem& problem, const FitOptions& options);
  void begin() override;
  void end(FitSummary& summary) override;

 private:
  /// Settles the optimiser.
  Stepping choose_stepping();
  void decide();
  std::unique_ptr<AutogradStep> autograd_step();
  /// Hands each of the stream's batches to `fed`, and then its row numbers to `visit`.
  void feed(AutogradStep& fed, const Visit& visit);
  double validation_score() const;
  void add_remarks(FitSummary& summary) const;
  void add_review(FitSummary& summary) const;

  const NetworkProblem& problem_;
  const Network& network_ = problem_.network;
  const Objective& objective_ = problem_.objective;
  const Rows& rows_ = problem_.rows;
  const Stream& stream_ = problem_.stream;
  FitOptions options_;
  Rows validation_;
  bool scores_predictive_ = false;  // whether the loss can, for validation
  Positions step_positions_;        // of the rows that the step has now
  Shard shard_{};
  Stepping stepping_ = Stepping::ordinary;
  std::optional<ModeGuard> training_;
  std::optional<TargetsChecked> checked_;
};

NetworkDescent::NetworkDescent(const NetworkProblem& problem, const FitOptions& options)
    : problem_(problem), options_(options) {
  if (options.validation.x.defined() || options.validation.y.defined()) {
    together(options.cluster, [&] {
      validation_ = problem.checked(options.validation, {}, "gvi::fit's validation rows");
      scores_predictive_ = scores_predictive(*objective_->loss());
    });
    validate = [this] { return validation_score(); };
  }
  rows = objective_->options().rows;
  shard_ = shard_of(options.cluster, stream_.batches ? rows : rows_.data.x.size(0));
  require(rows == shard_.total, "gvi::fit", "the objective's rows", rows,
          text("the data's ", shard_.total));
  if (stream_.batches) options_.batch_size = stream_.batch_size;
  objective = objective_.ptr();
  optimiser = options.optimiser;
  steps_per_epoch = stream_.steps;
  stepping_ = choose_stepping();
  together(options.cluster, [&] { decide(); });
  is_exact = stepping_ == Stepping::exact && plan.batch_size == rows;
}

void NetworkDescent::begin() {
  if (!step) {
    std::unique_ptr<AutogradStep> plain = autograd_step();
    if (stream_.batches)
      batches = [this, fed = plain.get()](const Visit& visit) { feed(*fed, visit); };
    step = std::move(plain);
  }
  step->buffers = objective_->named_buffers().pairs();
  std::erase_if(step->buffers, [](const auto& item) { return !item.second.defined(); });
  if (options_.cluster.size > 1)
    step = distribute(std::move(step), options_.cluster, shard_,
                      NetworkTraits(network_).needs_two_rows ? 2 : 1);
  objective_->project();
  training_.emplace(*network_.ptr(), true);
  checked_.emplace();
}

void NetworkDescent::end(FitSummary& summary) {
  checked_.reset();
  training_.reset();
  add_remarks(summary);
  if (problem_.review != NetworkProblem::Review::none && summary.stop != FitSummary::Stop::callback)
    add_review(summary);
}

Stepping NetworkDescent::choose_stepping() {
  const bool is_gp = is_gp_stack(network_);
  // A linear model must be small enough to take every row in a step, should it need no draws.
  const double size = NetworkTraits(network_).workload.per_row;
  const bool is_small_linear =
      is_full_linear(network_) &&
      (options_.batch_size == 0 || options_.batch_size >= shard_.total) &&
      (static_cast<double>(shard_.total) + size) * (size * size + 30) <= 1e8;
  if (!is_gp && !is_small_linear) return Stepping::ordinary;

  const bool resumes_adam = options_.resume && options_.resume->names.empty();
  // A deep GP under a robust loss needs all of Adam's steps to settle which rows to keep.
  const bool gains = objective_->blocks().size() == 1 || !objective_->loss()->can_collapse();
  if (!optimiser && !resumes_adam && gains) optimiser = natural_for_last_block();
  if (!is_natural(optimiser)) return Stepping::ordinary;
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
void NetworkDescent::decide() {
  const Route route(network_, options_.estimator);
  plan =
      plan_sizes(network_, route.estimator, objective_->loss(), shard_.total, options_, stepping_);
  const auto observe = [this](std::string_view part, std::string_view reason) {
    Decision decision{.part = std::string(part), .reason = std::string(reason)};
    if (std::ranges::count(plan.decisions, decision) == 0)
      plan.decisions.push_back(std::move(decision));
  };
  const Backend plain(observe);
  const fused::CpuBackend cpu(observe);
  const Backend& backend = objective_->options().fused ? cpu : plain;
  const auto whole_step = [&]() -> Attempt<std::unique_ptr<Step>> {
    if (stream_.batches) return Declined{"the rows come from a loader"};
    if (rows_.positions.count > 1) return Declined{"a row has targets at several positions"};
    return backend.step(route, *objective_, rows_.data, rows_.weights, plan.draws);
  };
  if (auto whole = backend.take("the whole step", whole_step())) step = *std::move(whole);
  std::ranges::rotate(plan.decisions, plan.decisions.end() - 1);  // its parts were heard first
  // A fused step takes its rows in small chunks.
  if (!step && rows_.data.x.is_cpu())
    require_memory(plan.memory / options_.cluster.size, "training",
                   "use a smaller batch, fewer draws or a smaller model");
  if (step || !objective_->options().fused) return;

  const torch::NoGradGuard no_grad;
  const ModeGuard evaluating(*network_.ptr(), false);
  const RandomScope scope(0);
  const std::int64_t count = std::max<std::int64_t>(2, plan.batch_size / options_.cluster.size);
  try {
    const Latent output = forward(network_, rows_.data.x.slice(0, 0, count),
                                  {.estimator = options_.estimator, .draws = plan.draws}, backend);
    attempt_terms(*objective_, output, rows_.data.y.slice(0, 0, count), backend);
  } catch (const NumericalError&) {  // NOLINT(bugprone-empty-catch): the first step reports it
  }
}

std::unique_ptr<AutogradStep> NetworkDescent::autograd_step() {
  const ForwardOptions pass{
      .estimator = options_.estimator, .draws = plan.draws, .fused = objective_->options().fused};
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
  auto made = std::make_unique<AutogradStep>(trainable_parameters(*objective_), rows_.data,
                                             evaluate, [this] { objective_->project(); });
  made->weights = rows_.weights;
  return made;
}

void NetworkDescent::feed(AutogradStep& fed, const Visit& visit) {
  std::vector<std::int64_t> numbers;
  stream_.batches([&](const Data& batch) {
    const Rows own =
        checked_rows(network_, *objective_, batch, {}, problem_.output_dim, "gvi::fit");
    fed.data = own.data;
    step_positions_ = own.positions;
    numbers.resize(batch.x.size(0));
    std::iota(numbers.begin(), numbers.end(), 0);
    visit(numbers);
  });
}

double NetworkDescent::validation_score() const {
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

void NetworkDescent::add_remarks(FitSummary& summary) const {
  if (options_.estimator != Estimator::automatic && options_.estimator != plan.estimator) {
    summary.messages.push_back(
        info("estimator", "this model cannot use the chosen estimator, so a more general one ran"));
  }
  std::map<std::type_index, std::int64_t> seen;
  for (const Layer* layer : NetworkTraits(network_).layers) {
    if (const auto remark = layer->remark(++seen[typeid(*layer)]))
      summary.messages.push_back(*remark);
  }
}

void NetworkDescent::add_review(FitSummary& summary) const {
  const Loss& loss = objective_->loss();
  Fitted fitted = problem_.judged();
  fitted.cluster = options_.cluster;
  fitted.cost_per_row = plan.cost / static_cast<double>(plan.batch_size);
  const std::int64_t targets = fitted.rows.y.size(1);
  const Likelihood& likelihood = loss->likelihood();
  for (const Message& message : check_noise(fitted)) summary.messages.push_back(message);
  if (problem_.review != NetworkProblem::Review::all) return;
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

}  // namespace

std::unique_ptr<Descent> NetworkProblem::descent(const FitOptions& options) {
  return std::make_unique<NetworkDescent>(*this, options);
}

}  // namespace gvi::detail
