#include <torch/cuda.h>

#include <mutex>
#include <numeric>

#include "base/messages.hpp"
#include "base/parallel.hpp"
#include "base/seed.hpp"
#include "catalogue/catalogue.hpp"
#include "checkpoint.hpp"
#include "gvi/gp/layer.hpp"
#include "gvi/likelihood/continuous.hpp"
#include "gvi/random.hpp"
#include "inference/train/collapse.hpp"
#include "inference/train/planned_fit.hpp"
#include "scaling.hpp"
#include "state.hpp"

namespace gvi::detail {
namespace {

torch::Device device_named(const std::string& name) {
  if (one_of("device", name.substr(0, name.find(':')), {"cpu", "cuda"}) == 0) return torch::kCPU;
  if (!torch::cuda::is_available()) {
    refuse("device is ", name, ", but no GPU is available; it needs an NVIDIA GPU, and gvi built ",
           "against a LibTorch with CUDA");
  }
  return name;
}

void adopt_prior_model(ModelState& state, const ModelState& earlier) {
  const Settings& was = earlier.settings;
  Settings& now = state.settings;
  const auto same = [&](auto field, const char* name) {
    if (was.*field == now.*field) return;
    refuse("the model that supplies the prior has ", name, " ", c10::str(was.*field),
           ", and this one has ", c10::str(now.*field));
  };
  same(&Settings::model, "--model");
  same(&Settings::hidden, "--hidden");
  same(&Settings::likelihood, "--likelihood");
  if (reads_setting(now, "layers")) same(&Settings::layers, "--layers");
  if (reads_setting(now, "kernel")) same(&Settings::kernel, "--kernel");
  if (earlier.encoding.input_names() != state.encoding.input_names() ||
      earlier.encoding.target_names() != state.encoding.target_names()) {
    refuse("the model that supplies the prior has other columns");
  }
  now.inducing = was.inducing;
  now.scaling = was.scaling;
  state.inputs = earlier.inputs;
  state.targets = earlier.targets;
  state.prior_family = was.family;
}

/// A member that starts at an earlier one's posterior, and has it as its prior. Whitened GP values
/// mean nothing under another kernel or other inducing points, so those are frozen.
Member continue_from(const ModelState& state, const Member& earlier) {
  Member member =
      build_member(state, normal({state.settings.inducing, state.inputs.shift.size(0)}));
  const auto posteriors = random_tensors(earlier.network.ptr());
  auto blocks = random_tensors(member.network.ptr());
  for (std::size_t i = 0; i < blocks.size(); ++i) {
    blocks[i].second->set_prior(FittedPrior(posteriors[i].second->family()));
  }
  const torch::NoGradGuard no_grad;
  const auto values = earlier.network->named_parameters();
  for (const auto& item : member.network->named_parameters()) {
    const bool random = item.key().find(".block.") != std::string::npos;
    const bool transfers = !random || item.key().ends_with(".block.family.mean") ||
                           (item.key().find(".block.family.") != std::string::npos &&
                            state.prior_family == state.settings.family);
    if (transfers) item.value().copy_(values[item.key()]);
    if (!random) item.value().requires_grad_(false);
  }
  for (const auto& item : member.network->named_buffers()) {
    item.value().copy_(earlier.network->named_buffers()[item.key()]);
  }
  if (auto* noise = member.likelihood.as<AdditiveNoise>();
      noise != nullptr && !state.settings.noise) {
    noise->log_variance.copy_(earlier.likelihood.as<AdditiveNoise>()->log_variance);
  }
  return member;
}

/// A loss with no likelihood leaves the noise unfitted, so it is read off the residuals.
void set_noise_from_residuals(const Member& member, const Data& data) {
  const Data rows = thinned(data, 10'000);
  const Tensor residual = predict(member.network, member.likelihood, rows.x).mean() - rows.y.cpu();
  member.likelihood.as<AdditiveNoise>()->log_variance.detach().copy_(
      residual.square().nanmean(0).log());
  member.likelihood->project();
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
  state.inputs = whole.inputs;
  state.targets = whole.targets;
  state.calibration = torch::ones({data.y.size(1)}, torch::kFloat64);
  state.members.resize(settings.ensemble);
  if (run.prior_from != nullptr) adopt_prior_model(state, ModelState::of(*run.prior_from));
  return state;
}

Data scaled_rows(const Dataset& data, const ModelState& state, torch::Device device) {
  return {.x = scaled(data.x, state.inputs, dtype_of(state.settings)).to(device),
          .y = scaled(data.y, state.targets, dtype_of(state.settings)).to(device)};
}

Member untrained_member(const ModelState& state, const Overview& whole, const RunOptions& run,
                        std::int64_t k) {
  const RandomScope scope(mix(state.settings.seed, k));
  if (run.prior_from == nullptr)
    return build_member(state, scaled(whole.sample, state.inputs, torch::kFloat64));
  const std::vector<Member>& earlier = ModelState::of(*run.prior_from).members;
  return continue_from(state, earlier[k % earlier.size()]);
}

}  // namespace

Plan plan_members(const Dataset& data, const Settings& settings, const RunOptions& run) {
  const Overview whole = overview_of(data, settings);
  const ModelState state = untrained_state(data, whole, settings, run);
  const Member member = untrained_member(state, whole, run, 0);
  return make_plan(member.network, build_objective(settings, member, whole.rows),
                   scaled_rows(data, state, torch::kCPU), fit_options_of(settings));
}

ModelState fit_members(const Dataset& data, const Settings& settings, const RunOptions& run) {
  const torch::Device device = device_named(run.device);
  const Overview whole = overview_of(data, settings);
  ModelState state = untrained_state(data, whole, settings, run);
  const Data rows = scaled_rows(data, state, device);
  Checkpoint checkpoint(run, state.settings, data);
  std::mutex mutex;  // guards the callbacks, the checkpoint and `shares`
  std::vector<double> shares(settings.ensemble);
  const auto tell = [&, listen = listener(run.notice, run.on_message)](const Message& message) {
    const std::scoped_lock lock(mutex);
    listen(message);
  };

  if (run.prior_from != nullptr && run.prior_from->settings().ensemble > settings.ensemble) {
    tell(info("members-dropped", "only ", settings.ensemble, " of the prior's ",
              run.prior_from->settings().ensemble,
              " members are continued; --ensemble sets how many"));
  }

  run_jobs(settings.ensemble, data.whole ? 1 : run.workers, [&](std::int64_t k) {
    FitOptions options = fit_options_of(settings);
    options.seed = mix(settings.seed, k);
    if (data.whole) options.cluster = run.cluster;
    Member& member = state.members[k] = untrained_member(state, whole, run, k);
    member.network->to(device);
    const Objective objective = build_objective(settings, member, whole.rows);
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
        const std::scoped_lock inner(mutex);
        if (run.cluster.rank == 0) checkpoint.write(k, training);
      };
    }

    PlannedFit planned(member.network, objective, rows, options);
    if (k == 0 && run.on_plan) run.on_plan(planned.plan());
    const FitSummary summary = std::move(planned).run();
    if (summary.stop == FitSummary::Stop::callback) throw Stopped("the fit was stopped");
    for (const Message& message : summary.messages) tell(message);
    member.network->to(torch::kCPU);
    member.likelihood.ptr()->to(torch::kCPU);
    member.network->eval();
    if (!objective->loss()->likelihood() && !settings.noise) {
      set_noise_from_residuals(member, rows);
      if (k == 0)
        tell(info("residual-noise",
                  "this loss fits no noise, so intervals use the training residuals' spread"));
    }
    if (k > 0) return;
    state.history = summary.history;
    tell(info("plan", summary.history.size(), " epochs, ", summary.steps, " steps of ",
              summary.batch_size, " rows, ", summary.plan.describe()));
  });

  if (const auto* layer = state.members[0].network->ptr(0)->as<GpLayerImpl>()) {
    const std::int64_t points = layer->inducing().size(0);
    if (points < state.settings.inducing) {
      tell(info("inducing-capped", "there are only ", points,
                " distinct rows, so there are that many inducing points"));
    }
    state.settings.inducing = points;
  }
  return state;
}

}  // namespace gvi::detail
