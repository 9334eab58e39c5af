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
#include "fit/losses.hpp"
#include "fit/update.hpp"
#include "gvi/gp/layer.hpp"
#include "gvi/likelihood/continuous.hpp"
#include "gvi/random.hpp"
#include "inference/network/planned_fit.hpp"
#include "inference/network/review.hpp"
#include "inference/predict/outliers.hpp"
#include "model/coefficients.hpp"
#include "model/kernels.hpp"
#include "model/sampling.hpp"
#include "model/state.hpp"
#include "prepare/folds.hpp"
#include "prepare/overview.hpp"
#include "prepare/scaling.hpp"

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
  const Tensor log_variance = member.likelihood.as<AdditiveNoise>()->log_variance.detach();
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
  const Tensor like = member.network->parameters().front();
  move_beside(like, *loss.ptr());
  Tensor remembered;
  const Tensor earlier_scale = std::exchange(member.loss_log_variance, {});
  if (data.as_first_release) return loss;
  if (!loss->likelihood() && losses().find(settings.loss).entry.traits.learns_scale) {
    member.loss_log_variance =
        beside(like, earlier_scale.defined() ? earlier_scale : torch::zeros({data.y.size(1)}));
    loss = with_scale(loss, member.loss_log_variance);
    if (earlier_scale.defined()) remembered = member.loss_log_variance;
  } else if (const auto* noise = loss->likelihood().as<AdditiveNoise>();
             noise != nullptr && !settings.noise) {
    remembered = noise->log_variance;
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
  state.encoding = data.encoding;
  state.rows = whole.rows;
  state.counted_rows =
      std::llround(std::clamp(static_cast<double>(whole.rows) * whole.mean_weight, 1.0, 1e15));
  state.inputs = whole.inputs;
  state.targets = whole.targets;
  state.features = whole.features;
  state.input_extent = whole.input_extent;
  state.calibration = torch::ones({data.y.size(1)}, torch::kFloat64);
  state.members.resize(settings.ensemble);
  if (run.prior_from != nullptr) {
    const ModelState& earlier = ModelState::of(*run.prior_from);
    adopt_prior_model(state, earlier);
    state.settings.inducing += points_to_add(earlier, subset_inputs(state, whole));
  }
  return state;
}

Data scaled_rows(const Dataset& data, const Overview& whole, const ModelState& state,
                 torch::Device device, std::optional<std::int64_t> first_row = {}) {
  const Extent* extent = tames_inputs(data, state.settings) ? &whole.input_extent : nullptr;
  return {.x = state.network_inputs(data.x, dtype_of(state.settings), extent, first_row).to(device),
          .y = scaled(data.y, state.targets, dtype_of(state.settings)).to(device)};
}

/// Unscaled targets may be any distance from where a mean and its noise would start.
void start_among_targets(const Member& member, const Settings& settings, const Extent& targets) {
  const auto* noise = member.likelihood.as<AdditiveNoise>();
  if (noise == nullptr) return;
  shift_outputs(member.network, targets.median);
  const Tensor spread = (targets.high - targets.low) / 4;
  if (!settings.noise)
    noise->log_variance.detach().copy_(2 * spread.masked_fill(spread == 0, 1).log());
}

Member untrained_member(const ModelState& state, const Overview& whole, const RunOptions& run,
                        std::int64_t k) {
  const RandomScope scope(mix(state.settings.seed, k));
  if (run.prior_from != nullptr)
    return continue_from(state, ModelState::of(*run.prior_from), k, subset_inputs(state, whole));
  Member member = build_member(state, subset_inputs(state, whole));
  if (!model_traits(state.settings).has_inputs && state.settings.scaling == "none")
    start_among_targets(member, state.settings, whole.target_extent);
  // No density is then above one over the gap, so it cannot claim more than a probability could.
  if (const auto* mixture = member.likelihood.as<MixtureLikelihoodImpl>())
    mixture->floor.clamp_min_(
        (0.4 * whole.resolution / state.targets.scale).to(mixture->floor.dtype()));
  return member;
}

/// `held_out` has no rows unless the settings ask for validation.
ModelState train_members(const Dataset& data, const Dataset& held_out, const Overview& whole,
                         const Settings& settings, const RunOptions& run) {
  const Cluster cluster = data.whole ? run.cluster : Cluster();
  torch::Device device = torch::kCPU;
  together(run.cluster, [&] { device = device_named(run.device); });
  ModelState state = untrained_state(data, whole, settings, run);
  const Data rows = scaled_rows(data, whole, state, device, shard_of(cluster, data.rows()).first);
  const bool is_sampled = chains_of(settings) > 0;
  Checkpoint checkpoint(run, state.settings, data);
  std::mutex mutex;  // guards the callbacks, the checkpoint and `shares`
  std::vector<double> shares(settings.ensemble);
  const auto tell = [&, listen = listener(run.on_message)](const Message& message) {
    const std::scoped_lock lock(mutex);
    listen(message);
  };

  if (run.prior_from != nullptr && run.prior_from->settings().ensemble > settings.ensemble) {
    tell(info("members-dropped", "only ", settings.ensemble, " of the prior's ",
              run.prior_from->settings().ensemble,
              " members are continued; --ensemble sets how many"));
  }

  if (run.prior_from != nullptr && state.settings.inducing > run.prior_from->settings().inducing) {
    tell(info("inducing-added", "the new rows add ",
              state.settings.inducing - run.prior_from->settings().inducing,
              " inducing points to the prior's ", run.prior_from->settings().inducing));
  }

  run_jobs(settings.ensemble, data.whole || is_sampled ? 1 : run.workers, [&](std::int64_t k) {
    FitOptions options = fit_options_of(settings);
    options.seed = mix(settings.seed, k);
    options.cluster = cluster;
    if (data.as_first_release && !options.optimiser) options.optimiser = adam();
    options.weights = data.weights;
    Member& member = state.members[k] = untrained_member(state, whole, run, k);
    if (reads_setting(settings, "kernel") && run.prior_from == nullptr) {
      for (const Message& message : start_periods(state, member, rows, cluster)) {
        if (k == 0) tell(message);
      }
    }
    member.network->to(device);
    if (outcome_of(settings) == Outcome::counts && run.prior_from == nullptr &&
        !data.as_first_release) {
      approach_counts(member, settings, whole, rows, options);
    }
    const Objective objective =
        build_objective(settings, member, training_loss(member, state, data), whole.rows);
    if (held_out.x.defined()) options.validation = scaled_rows(held_out, whole, state, device);
    options.patience = settings.patience;
    if (run.on_progress) {
      options.on_epoch = [&](const std::vector<Epoch>& history, std::int64_t epochs) {
        const std::scoped_lock lock(mutex);
        shares[k] =
            static_cast<double>(history.size()) / static_cast<double>(epochs * settings.ensemble);
        return run.on_progress(std::reduce(shares.begin(), shares.end()));
      };
    }
    if (!run.checkpoint.empty()) {
      const std::scoped_lock lock(mutex);
      options.resume = checkpoint.state(k);
      options.checkpoint_seconds = run.checkpoint_seconds;
      options.on_checkpoint = [&](const TrainingState& training) {
        std::unique_lock inner(mutex);
        const auto failure = run.cluster.rank == 0 ? checkpoint.write(k, training) : std::nullopt;
        inner.unlock();
        if (failure) tell(*failure);
      };
    }

    const auto fit = [&] {
      PlannedFit planned(member.network, objective, rows, options);
      if (k == 0 && run.on_plan) run.on_plan(planned.plan());
      return std::move(planned).run(PlannedFit::Review::noise);
    };
    const FitSummary summary =
        is_sampled ? sample_member(member, objective, rows, settings, options, run) : fit();
    if (summary.stop == FitSummary::Stop::callback) throw Stopped("the fit was stopped");
    for (const Message& message : summary.messages) tell(message);
    member.network->to(torch::kCPU);
    member.likelihood.ptr()->to(torch::kCPU);
    member.network->eval();
    if (member.loss_log_variance.defined())
      member.loss_log_variance = on_host(member.loss_log_variance.detach());
    if (!objective->loss()->likelihood() && !settings.noise) {
      set_noise_from_residuals(member, state, whole, by_weight(rows, data.weights), cluster);
      if (k == 0)
        tell(info("residual-noise",
                  "this loss fits no noise, so intervals use the training residuals' spread"));
    }
    if (k > 0) return;
    state.history = summary.history;
    state.validation = summary.validation_scores;
    state.best_epoch = summary.best_epoch;
    if (summary.best_epoch > 0)
      tell(info("best-epoch", "of ", summary.history.size(), " epochs, number ", summary.best_epoch,
                " did best on ", held_out.rows(), " validation rows, and its weights are kept"));
    if (is_sampled) return;
    tell(info("plan", summary.history.size(), " epochs, ", summary.steps, " steps of ",
              summary.plan.batch_size, " rows, ", summary.plan.describe()));
    for (const Message& message : review_descent(summary, options.schedule, settings.loss_weight))
      tell(message);
  });

  if (const auto* layer = state.members[0].network->ptr(0)->as<GpLayerImpl>()) {
    const std::int64_t points = layer->inducing().size(0);
    if (points < state.settings.inducing) {
      tell(info("inducing-capped", "there are only ", points,
                " distinct rows, so there are that many inducing points"));
    }
    state.settings.inducing = points;
  }
  state.exact = exact_coefficients(state, rows, data.weights, cluster);
  return state;
}

}  // namespace

Plan plan_members(const Dataset& data, const Settings& settings, const RunOptions& run) {
  const Overview whole = overview_of(data, settings);
  const ModelState state = untrained_state(data, whole, settings, run);
  Member member = untrained_member(state, whole, run, 0);
  return make_plan(
      member.network,
      build_objective(settings, member, training_loss(member, state, data), whole.rows),
      scaled_rows(data, whole, state, torch::kCPU), fit_options_of(settings));
}

ModelState fit_members(const Dataset& data, const Overview& whole, const Settings& settings,
                       const RunOptions& run) {
  if (settings.validation == 0) return train_members(data, {}, whole, settings, run);
  const Fold fold = validation_fold(data, settings);
  Overview kept = whole;
  const Dataset train = data.select(fold.train);
  kept.rows = train.rows();
  kept.features = features_of(train, whole, settings);
  return train_members(train, held_out_rows(data, fold), kept, settings, run);
}

}  // namespace gvi::detail
