#include <torch/cuda.h>

#include <mutex>
#include <numeric>

#include "base/messages.hpp"
#include "base/numerics.hpp"
#include "base/parallel.hpp"
#include "base/seed.hpp"
#include "catalogue/catalogue.hpp"
#include "file/checkpoint.hpp"
#include "fit/counts.hpp"
#include "fit/fit.hpp"
#include "fit/losses.hpp"
#include "fit/mixed.hpp"
#include "fit/update.hpp"
#include "gvi/gp/layer.hpp"
#include "gvi/random.hpp"
#include "inference/network/problem.hpp"
#include "inference/network/review.hpp"
#include "inference/predict/outliers.hpp"
#include "inference/run/cluster.hpp"
#include "model/coefficients.hpp"
#include "model/kernels.hpp"
#include "model/state.hpp"
#include "prepare/folds.hpp"
#include "prepare/prepare.hpp"
#include "prepare/scaling.hpp"
#include "table/cell/text.hpp"

namespace gvi::detail {
namespace {

torch::Device device_named(const std::string& name) {
  std::optional<torch::Device> device;
  try {
    device.emplace(name);
  } catch (const c10::Error&) {  // NOLINT(bugprone-empty-catch): it is refused below
  }
  if (device && (device->is_cpu() || device->is_privateuseone()))
    return device->is_cpu() ? torch::kCPU : *device;
  if (!device || !device->is_cuda())
    refuse("device is \"", name, "\", but must be cpu, cuda or cuda:N");
  if (!torch::cuda::is_available()) {
    refuse("device is ", name,
           ", but no GPU is available; it needs an NVIDIA GPU, and gvi built against a LibTorch "
           "with CUDA");
  }
  const int count = static_cast<unsigned char>(torch::cuda::device_count());
  if (device->index() >= count) refuse("device is ", name, ", but there are ", count, " GPUs");
  return *device;
}

/// A loss with no likelihood leaves the noise unfitted, so it is read off the residuals of every
/// rank, less their outliers, and pooled with what earlier rows said.
void set_noise_from_residuals(const Member& member, const ModelState& state, const Overview& whole,
                              const Data& data, const Cluster& cluster) {
  const Data rows = thinned(cluster, data, 10'000);
  const Tensor own = on_host(rows.y);
  Tensor predicted = own;
  together(cluster, [&] {
    if (own.size(0) > 0) predicted = member.predict(rows.x).mean();
  });
  const Tensor y = gather_rows(cluster, own);
  const Tensor errors = gather_rows(cluster, (own - predicted).abs());
  const auto& [shift, scale] = state.targets;
  const Tensor slack = 1e-3 * scale;  // for the rounding of scaled values
  const Tensor is_ordinary = (shift + scale * y >= whole.target_extent.low - slack) &
                             (shift + scale * y <= whole.target_extent.high + slack);
  const Tensor log_variance = member.likelihood->noise_log_variance().detach();
  const double new_share = static_cast<double>(state.counted_rows) /
                           static_cast<double>(state.counted_rows + state.earlier_rows);
  for (std::int64_t j = 0; j < y.size(1); ++j) {
    const Tensor kept = is_ordinary.select(1, j);
    Tensor error = errors.select(1, j).index({kept});
    if (error.numel() == 0) continue;
    if (!is_mostly_tied(y.select(1, j).index({kept})))
      error = error.index({~outliers_among(error)});
    log_variance[j] = std::log(std::lerp(log_variance[j].exp().item<double>(),
                                         error.square().mean().item<double>(), new_share));
  }
  member.likelihood->project();
}

/// The settings' loss, with a scale if it needs one, and with what earlier rows said of the noise.
Loss training_loss(Member& member, const ModelState& state, const Dataset& data) {
  const Settings& settings = state.settings;
  Loss loss = loss_of(settings, member.likelihood);
  const Tensor like = state.is_mixed() ? data.y : member.network->parameters().front();
  move_beside(like, *loss.ptr());
  Tensor remembered;
  const Tensor earlier_scale = std::exchange(member.loss_log_variance, {});
  if (!loss->likelihood() && losses().find(settings.loss).entry.traits.learns_scale) {
    member.loss_log_variance =
        beside(like, earlier_scale.defined() ? earlier_scale : torch::zeros({data.y.size(1)}));
    loss = with_scale(loss, member.loss_log_variance, chains_of(settings) == 0);
    if (earlier_scale.defined()) remembered = member.loss_log_variance;
  } else if (loss->likelihood() && !settings.noise) {
    remembered = loss->likelihood()->noise_log_variance();
  }
  if (!remembered.defined() || state.earlier_rows == 0) return loss;
  return with_memory(
      loss, remembered,
      static_cast<double>(state.earlier_rows) / static_cast<double>(state.counted_rows));
}

Tensor subset_inputs(const ModelState& state, const Overview& whole) {
  return state.network_inputs(whole.subset, torch::kFloat64);
}

ModelState untrained_state(const Dataset& data, const Overview& whole, const Settings& settings,
                           const RunOptions& run) {
  const std::int64_t least = run.prior_from != nullptr ? 1 : 2;
  require(whole.rows >= least, "gvi::Model::fit", "the number of rows with a target", whole.rows,
          text("at least ", least));
  ModelState state;
  state.settings = settings;
  state.formula = data.formula;
  state.encoding = data.encoding;
  state.named = data.named;
  state.rows = whole.rows;
  state.counted_rows =
      std::llround(std::clamp(static_cast<double>(whole.rows) * whole.mean_weight, 1.0, 1e15));
  state.inputs = whole.inputs;
  state.targets = whole.targets;
  state.features = whole.features;
  state.input_extent = whole.input_extent;
  if (is_deterministic(settings) && !claims_robustness(settings))  // it learns from every cell
    state.input_extent = {data.x.amin(0), data.x.amax(0), whole.input_extent.median};
  state.calibration = torch::ones({data.y.size(1)}, torch::kFloat64);
  state.members.resize(settings.ensemble);
  if (run.prior_from != nullptr) {
    const ModelState& earlier = ModelState::of(*run.prior_from);
    adopt_prior_model(state, earlier);
    state.settings.inducing += points_to_add(earlier, subset_inputs(state, whole));
  }
  return state;
}

Data scaled_rows(const Dataset& data, const PreparedTable& table, const ModelState& state,
                 torch::Device device, std::optional<std::int64_t> first_row = {}) {
  const Extent* extent = table.tames_inputs(state.settings) ? &table.whole.input_extent : nullptr;
  return {.x = state.network_inputs(data.x, dtype_of(state.settings), extent, first_row).to(device),
          .y = scaled(data.y, state.targets, dtype_of(state.settings)).to(device)};
}

Member untrained_member(const ModelState& state, const Overview& whole, const RunOptions& run,
                        std::int64_t k) {
  const RandomScope scope(mix(state.settings.seed, k));
  if (run.prior_from != nullptr)
    return continue_from(state, ModelState::of(*run.prior_from), k, subset_inputs(state, whole));
  Member member = build_member(state, subset_inputs(state, whole));
  // With no inputs and no scaling, the targets may be any distance from the usual start.
  const bool may_be_far =
      !model_traits(state.settings).has_inputs && state.settings.scaling == "none";
  const auto& [low, high, median] = whole.target_extent;
  const auto& [shift, scale] = state.targets;
  const Tensor offsets =
      member.likelihood->start({.median = (median - shift) / scale,
                                .spread = may_be_far ? (high - low) / 4 : Tensor(),
                                .resolution = whole.resolution / scale});
  if (offsets.defined()) shift_outputs(member.network, offsets);
  return member;
}

DeterministicOptions linear_options(const ModelState& state, const Dataset& data) {
  const Settings& settings = state.settings;
  DeterministicOptions options{.epochs = settings.epochs,
                               .seed = settings.seed,
                               .weak_prior = settings.prior == "weak",
                               .jackknife = settings.intervals == "jackknife",
                               .sampling_weights = settings.weight_kind == "sampling",
                               .groups = data.groups};
  if (state.features.empty()) {
    options.input_names = state.encoding.input_names();
    options.first_levels = first_levels(state.encoding);
  }
  return options;
}

/// Solves each member's problem, side by side where it can.
class MemberFits {
 public:
  /// `held_out` has no rows unless the settings ask for validation.
  MemberFits(const PreparedTable& table, const Dataset& held_out, const Settings& settings,
             const RunOptions& run)
      : table_(table),
        held_out_(held_out),
        settings_(settings),
        run_(run),
        cluster_(table.is_shard ? run.cluster : Cluster()),
        state_(untrained_state(table.data, table.whole, settings, run)),
        checkpoint_(run, state_.settings, table),
        shares_(settings.ensemble) {
    together(run.cluster, [&] { device_ = device_named(run.device); });
    rows_ = scaled_rows(table.data, table, state_, device_,
                        shard_of(cluster_, table.data.rows()).first);
  }

  ModelState fit_all() && {
    if (state_.is_mixed()) {
      fit_mixed_member();
      return std::move(state_);
    }
    if (run_.prior_from != nullptr) report_update(run_.prior_from->settings());
    run_jobs(
        settings_.ensemble,
        table_.is_shard || chains_of(settings_) > 1 || run_.cluster.size > 1 ? 1 : run_.workers,
        [&](std::int64_t k) { fit_member(k); });
    if (const auto* layer = state_.members[0].network->ptr(0)->as<GpLayerImpl>()) {
      const std::int64_t points = layer->inducing().size(0);
      if (points < state_.settings.inducing)
        tell(info("inducing-capped", "there are only ", points,
                  " distinct rows, so there are that many inducing points"));
      state_.settings.inducing = points;
    }
    state_.exact = exact_coefficients(state_, rows_, table_.data.weights, cluster_);
    return std::move(state_);
  }

 private:
  void tell(const Message& message) {
    const std::scoped_lock lock(mutex_);
    if (run_.on_message) run_.on_message(message);
  }

  void report_update(const Settings& was) {
    if (was.ensemble > settings_.ensemble)
      tell(info("members-dropped", "only ", settings_.ensemble, " of the prior's ", was.ensemble,
                " members are continued; --ensemble sets how many"));
    if (state_.settings.inducing > was.inducing)
      tell(info("inducing-added", "the new rows add ", state_.settings.inducing - was.inducing,
                " inducing points to the prior's ", was.inducing));
  }

  /// Makes member `k`, and gives the options that suit its start.
  FitOptions start_member(std::int64_t k) {
    FitOptions options = fit_options_of(settings_);
    options.seed = mix(settings_.seed, k);
    options.cluster = cluster_;
    options.weights = table_.data.weights;
    const Member& member = state_.members[k] = untrained_member(state_, table_.whole, run_, k);
    if (reads_setting(settings_, "kernel") && run_.prior_from == nullptr) {
      for (const Message& message : start_periods(state_, member, rows_, cluster_)) {
        if (k == 0) tell(message);
      }
    }
    member.network.ptr()->to(device_);
    if (outcome_of(settings_) == Outcome::counts && run_.prior_from == nullptr &&
        !is_deterministic(settings_))
      approach_counts(member, settings_, table_.whole, rows_, options);
    if (held_out_.x.defined()) options.validation = scaled_rows(held_out_, table_, state_, device_);
    options.patience = settings_.patience;
    return options;
  }

  RunControl control_for(std::int64_t k, const ObjectiveImpl* objective) {
    RunControl control{.checkpoint_seconds = run_.checkpoint_seconds,
                       .workers = run_.workers,
                       .cluster = run_.cluster};
    if (k == 0 && chains_of(settings_) == 0) control.on_plan = run_.on_plan;
    control.on_progress = [this, k](double share) {
      const std::scoped_lock lock(mutex_);
      shares_[k] = share / static_cast<double>(shares_.size());
      return !run_.on_progress || run_.on_progress(std::reduce(shares_.begin(), shares_.end()));
    };
    if (run_.checkpoint.empty()) return control;
    const std::scoped_lock lock(mutex_);
    control.resume = checkpoint_.state(k, objective);
    control.on_checkpoint = [this, k](const TrainingState& training) {
      std::unique_lock inner(mutex_);
      const auto failure = run_.cluster.rank == 0 ? checkpoint_.write(k, training) : std::nullopt;
      inner.unlock();
      if (failure) tell(*failure);
    };
    return control;
  }

  void fit_member(std::int64_t k) {
    const AlgorithmSetup setup{start_member(k), chains_of(settings_), draws_per_chain(settings_),
                               linear_options(state_, table_.data)};
    Member& member = state_.members[k];
    const Objective objective = build_objective(
        settings_, member, training_loss(member, state_, table_.data), table_.whole.rows);
    NetworkProblem problem(member.network, objective, rows_, table_.data.weights, 0, run_.cluster);
    problem.review = NetworkProblem::Review::noise;
    FitSummary summary =
        run(problem, algorithm_of(settings_).make(setup), control_for(k, objective.get()));
    if (summary.stop == FitSummary::Stop::callback) throw Stopped("the fit was stopped");
    for (const Message& message : summary.messages) {
      if (message.code != "chains" || (k == 0 && (setup.chains > 1 || settings_.ensemble == 1)))
        tell(message);
    }
    if (setup.chains > 0) {
      const Tensor& theta = summary.posterior.theta();
      if (!theta.defined() || theta.size(0) != setup.chains || theta.size(1) != setup.draws)
        refuse("algorithm ", settings_.algorithm, " must give ", setup.chains, " chains of ",
               setup.draws, " draws");
      member.draws = named_draws(objective, theta.flatten(0, 1));
      member.disagreement = summary.figures["disagreement"];
    }
    member.network->to(torch::kCPU);
    member.likelihood.ptr()->to(torch::kCPU);
    member.network->eval();
    settle_noise(k, objective->loss());
    if (k == 0) record(summary, setup);
  }

  void fit_mixed_member() {
    Member& member = state_.members[0] = build_member(state_, {});
    const Loss loss = training_loss(member, state_, table_.data);
    const FitSummary summary =
        solve_mixed(member, state_, rows_, table_.data, loss, control_for(0, nullptr));
    if (summary.stop == FitSummary::Stop::callback) throw Stopped("the fit was stopped");
    for (const Message& message : summary.messages) tell(message);
    settle_noise(0, loss);
    record(summary, {.fit = {}, .chains = chains_of(settings_)});
  }

  void settle_noise(std::int64_t k, const Loss& loss) {
    Member& member = state_.members[k];
    if (member.loss_log_variance.defined())
      member.loss_log_variance = on_host(member.loss_log_variance.detach());
    if (loss->likelihood() || settings_.noise) return;
    set_noise_from_residuals(member, state_, table_.whole, by_weight(rows_, table_.data.weights),
                             cluster_);
    if (k == 0)
      tell(info("residual-noise",
                "this loss fits no noise, so intervals use the training residuals' spread"));
  }

  /// The first member speaks for them all.
  void record(const FitSummary& summary, const AlgorithmSetup& setup) {
    state_.history = summary.history;
    state_.validation = summary.validation_scores;
    state_.best_epoch = summary.best_epoch;
    if (summary.best_epoch > 0)
      tell(info("best-epoch", "of ", summary.history.size(), " epochs, number ", summary.best_epoch,
                " did best on ", held_out_.rows(), " validation rows, and its weights are kept"));
    if (is_deterministic(settings_)) {
      record_intervals(state_, summary);
      return tell(info("plan", counted(summary.steps, "deterministic step"), " on every row"));
    }
    const Plan& plan = summary.plan;
    tell(
        info("plan",
             setup.chains > 0 ? text(setup.chains, setup.chains > 1 ? " chains of " : " chain of ")
                              : text(summary.history.size(), " epochs, "),
             summary.steps, " steps",
             plan.batch_size > 0 ? text(" of ", plan.batch_size, " rows, ", plan.describe()) : ""));
    if (setup.chains > 0 || plan.batch_size == 0) return;
    for (const Message& message :
         review_descent(summary, setup.fit.schedule, settings_.loss_weight))
      tell(message);
  }

  const PreparedTable& table_;
  const Dataset& held_out_;
  const Settings& settings_;
  const RunOptions& run_;
  Cluster cluster_;  // of the ranks that share the rows
  ModelState state_;
  torch::Device device_ = torch::kCPU;
  Data rows_;
  std::mutex mutex_;  // guards the callbacks and the next two
  Checkpoint checkpoint_;
  std::vector<double> shares_;
};

}  // namespace

Plan plan_members(const PreparedTable& table, const Settings& settings, const RunOptions& run) {
  const ModelState state = untrained_state(table.data, table.whole, settings, run);
  Member member = untrained_member(state, table.whole, run, 0);
  const Loss loss = training_loss(member, state, table.data);
  return make_plan(member.network, build_objective(settings, member, loss, table.whole.rows),
                   scaled_rows(table.data, table, state, torch::kCPU), fit_options_of(settings));
}

ModelState fit_members(const PreparedTable& table, const Settings& settings,
                       const RunOptions& run) {
  if (settings.validation == 0) return MemberFits(table, {}, settings, run).fit_all();
  const Fold fold = validation_fold(table.data, settings);
  PreparedTable train{training_rows(table.data, fold), table.whole};
  train.whole.rows = train.data.rows();
  if (train.data.weights.defined())
    train.whole.mean_weight = train.data.weights.mean().item<double>();
  train.whole.features = train.features_for(settings);
  return MemberFits(train, held_out_rows(table.data, fold), settings, run).fit_all();
}

}  // namespace gvi::detail
