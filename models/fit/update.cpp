#include "fit/update.hpp"

#include "base/messages.hpp"
#include "catalogue/catalogue.hpp"
#include "choose/recipe.hpp"
#include "fit/replay.hpp"
#include "gvi/random.hpp"
#include "table/encode/schema.hpp"

namespace gvi::detail {

namespace {

torch::nn::Sequential copy_of(const Member& member) {
  return std::static_pointer_cast<torch::nn::SequentialImpl>(member.network->clone());
}

/// Whether the earlier network can take the new rows. One that they dwarf, or whose range they
/// often leave, is better chosen afresh.
bool can_go_on(const ModelState& earlier, const Dataset& data, const Settings& settings) {
  const Settings& was = earlier.settings;
  const auto agrees = [&](auto... field) {
    return ((settings.*field == Settings().*field || settings.*field == was.*field) && ...);
  };
  return was.model == "bnn" && settings.model == "bnn" && can_sample(settings) &&
         (settings.family == "auto" || chains_of(settings) > 0) && settings.algorithm == "auto" &&
         agrees(&Settings::hidden, &Settings::activation, &Settings::likelihood) &&
         data.rows() <= 4 * earlier.counted_rows &&
         10 * earlier.input_extent.is_wild(data.x).sum(0).max().item<std::int64_t>() <=
             data.rows() + 20;
}

/// Starts at one of a sampled model's draws, under a prior around it whose scales are learned. So
/// the weights move only as far as the new rows ask.
Member continue_from_draw(const ModelState& state, const ModelState& model, std::int64_t number) {
  const std::int64_t members = std::ssize(model.members);
  const Member& earlier = model.members[number % members];
  const std::int64_t kept = earlier.draws.network[0].second.size(0);
  const std::int64_t turns = (state.settings.ensemble + members - 1) / members;
  const std::int64_t draw = kept - 1 - number / members * kept / turns;
  Member member = build_member(state, torch::zeros({1, state.network_width()}));
  const torch::NoGradGuard no_grad;
  const auto take = [&](torch::nn::Module& module, const NamedTensors& draws) {
    const auto parameters = module.named_parameters();
    for (const auto& [name, values] : draws) {
      if (name.find(".prior.") == std::string::npos) parameters[name].copy_(values[draw]);
    }
  };
  take(*member.network, earlier.draws.network);
  if (!state.settings.noise) take(*member.likelihood.ptr(), earlier.draws.likelihood);
  for (const auto& item : member.likelihood.ptr()->named_buffers())
    item.value().copy_(earlier.likelihood.ptr()->named_buffers()[item.key()]);
  for (const auto& [name, block] : random_tensors(member.network)) {
    LearnedScaleOptions options = block->prior().as<LearnedScalePriorImpl>()->options();
    options.centre = block->family()->mean().clone();
    block.ptr()->set_prior(LearnedScalePrior(block->shape()[0] - 1, block->shape()[1], options));
  }
  member.network->to(dtype_of(state.settings));
  return member;
}

}  // namespace

bool replays(const RunOptions& run) {
  return run.prior_from != nullptr && chains_of(run.prior_from->settings()) > 0;
}

Settings settings_after(Settings settings, const RunOptions& run) {
  if (run.prior_from == nullptr) return with_formula_defaults(settings);
  const Settings& was = run.prior_from->settings();
  if (ModelState::of(*run.prior_from).is_mixed())
    refuse(
        "a model with group terms, smooths, an offset or no intercept cannot be updated; fit all "
        "the rows together");
  if (!settings.formula.empty() && settings.formula != was.formula)
    refuse("the model that supplies the prior also supplies the formula");
  if (!was.formula.empty() && !settings.fixed.contains("model")) settings.model = was.model;
  settings.formula = was.formula;
  if (replays(run)) {  // replay_earlier_rows() settles the rest
    if (outcome_of(was) != Outcome::numbers && settings.likelihood == "auto")
      settings.likelihood = was.likelihood;
    if (was.model != "bnn") settings.features = was.features;
    return settings;
  }
  if (settings.likelihood == "auto") settings.likelihood = was.likelihood;
  if (settings.hidden.empty()) settings.hidden = was.hidden;
  if (settings.activation == "auto") settings.activation = was.activation;
  settings.features = was.features;
  settings.scaling = was.scaling;
  return settings;
}

EncodingOptions columns_for(EncodingOptions columns, const Settings& settings,
                            const RunOptions& run, int rules) {
  if (run.prior_from != nullptr && columns.group.empty() &&
      run.prior_from->settings().intervals == "jackknife")
    columns.group = run.prior_from->row_columns().group;
  if (leaves_network_open(settings, run, rules) && settings.features == Settings().features)
    columns.mark_missing = columns.number_levels = true;
  return columns;
}

void report_new_categories(const Dataset& data, const RunOptions& run) {
  if (run.prior_from == nullptr) return;
  std::int64_t end = 0;
  for (const ColumnCode& code : schema_of(data.encoding).inputs) {
    const Tensor cells = data.x.narrow(1, end, code.is_one_hot() ? std::ssize(code.categories) : 1);
    end += static_cast<std::int64_t>(code.width());
    if (code.categories.empty()) continue;
    const Category& last = code.categories.back();
    const std::int64_t known = std::ssize(code.categories) - (last.is_pool ? 1 : 0);
    Tensor is_new = code.is_numbered ? ((cells < 0) | (cells >= known)).squeeze(1)
                                     : cells.slice(1, 0, known).amax(1) < 1;
    if (code.marks_missing) is_new = is_new & (data.x.select(1, end - 1) == 0);
    const auto count = is_new.sum().item<std::int64_t>();
    if (static_cast<double>(count) <
        5 + (0.15 + (last.is_pool ? last.share : 0)) * static_cast<double>(data.rows()))
      continue;
    listener(run.on_message)(about(
        code.name,
        warning("new-categories", "in ", count, " of ", data.rows(), " rows, column \"", code.name,
                "\" has no category that the earlier model knows. An update cannot learn new ones, "
                "so fit all the rows together")));
  }
}

void replay_earlier_rows(Dataset& data, Settings& settings, RunOptions& run, bool may_go_on) {
  if (!replays(run)) return;
  const ModelState& earlier = ModelState::of(*run.prior_from);
  const bool goes_on = may_go_on && can_go_on(earlier, data, settings);
  data = with_earlier_rows(data, earlier, settings);
  settings.weight_kind = "frequency";
  if (!goes_on) {
    run.prior_from = nullptr;
    return;
  }
  for (const auto field : {&Settings::activation, &Settings::likelihood, &Settings::scaling})
    settings.*field = earlier.settings.*field;
  settings.hidden = earlier.settings.hidden;
  settings.features = earlier.settings.features;
  settings = choose_update(settings, data, run);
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
  if (reads_setting(now, "activation")) same(&Settings::activation, "--activation");
  same(&Settings::likelihood, "--likelihood");
  if (reads_setting(now, "layers")) same(&Settings::layers, "--layers");
  if (reads_setting(now, "kernel")) same(&Settings::kernel, "--kernel");
  if (earlier.encoding.input_names() != state.encoding.input_names() ||
      earlier.encoding.target_names() != state.encoding.target_names()) {
    refuse("the model that supplies the prior has other columns");
  }
  now.inducing = was.inducing;
  state.inputs = earlier.inputs;
  state.features = earlier.features;
  for (FeatureGroup& group : state.features.groups) group.out_of_fold.clear();
  state.targets = earlier.targets;
  if (chains_of(was) == 0) state.prior_family = was.family;
  state.input_extent.low = state.input_extent.low.minimum(earlier.input_extent.low);
  state.input_extent.high = state.input_extent.high.maximum(earlier.input_extent.high);
  state.earlier_rows =
      was.noise || chains_of(was) > 0 ? 0 : earlier.counted_rows + earlier.earlier_rows;
}

std::int64_t points_to_add(const ModelState& earlier, const Tensor& x) {
  return reads_setting(earlier.settings, "inducing") ? carry_over(copy_of(earlier.members[0]), x)
                                                     : 0;
}

// Whitened GP values mean nothing under another kernel or other inducing points, so those are
// frozen.
Member continue_from(const ModelState& state, const ModelState& model, std::int64_t member_number,
                     const Tensor& x) {
  if (chains_of(model.settings) > 0) return continue_from_draw(state, model, member_number);
  Member earlier = model.members[member_number % model.members.size()];
  if (const std::int64_t added = state.settings.inducing - model.settings.inducing; added > 0) {
    earlier.network = copy_of(earlier);
    carry_over(earlier.network, x, added);
  }
  Member member = build_member(state, normal({state.settings.inducing, state.network_width()}));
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
  if (earlier.network->buffers().size() > member.network->buffers().size()) {
    shift_outputs(member.network,
                  torch::zeros({member.likelihood->outputs()}));  // gives a GP its offsets
  }
  for (const auto& item : member.network->named_buffers()) {
    item.value().copy_(earlier.network->named_buffers()[item.key()]);
  }
  if (earlier.loss_log_variance.defined() && model.settings.loss == state.settings.loss)
    member.loss_log_variance = earlier.loss_log_variance.clone();
  for (const auto& item : member.likelihood.ptr()->named_buffers())
    item.value().copy_(earlier.likelihood.ptr()->named_buffers()[item.key()]);
  if (state.settings.noise) return member;
  const auto noise = earlier.likelihood.ptr()->named_parameters();
  for (const auto& item : member.likelihood.ptr()->named_parameters()) {
    item.value().copy_(noise[item.key()]);
    // Only additive noise can be told how sure the earlier rows were. Anything else is left to the
    // larger set.
    if (!member.likelihood->noise_log_variance().defined() &&
        state.earlier_rows > state.counted_rows)
      item.value().requires_grad_(false);
  }
  return member;
}

}  // namespace gvi::detail
