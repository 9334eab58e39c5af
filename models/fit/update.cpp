#include "fit/update.hpp"

#include "base/error.hpp"
#include "catalogue/catalogue.hpp"
#include "gvi/random.hpp"

namespace gvi::detail {

namespace {

torch::nn::Sequential copy_of(const Member& member) {
  return std::static_pointer_cast<torch::nn::SequentialImpl>(member.network->clone());
}

}  // namespace

Settings settings_after(Settings settings, const RunOptions& run) {
  if (run.prior_from == nullptr) return settings;
  if (settings.likelihood == "auto") settings.likelihood = run.prior_from->settings().likelihood;
  settings.features = run.prior_from->settings().features;
  settings.scaling = run.prior_from->settings().scaling;
  return settings;
}

EncodingOptions columns_after(EncodingOptions columns, const RunOptions& run) {
  if (run.prior_from != nullptr && columns.group.empty())
    columns.group = ModelState::of(*run.prior_from).group_column;
  return columns;
}

void adopt_prior_model(ModelState& state, const ModelState& earlier) {
  const Settings& was = earlier.settings;
  Settings& now = state.settings;
  const auto same = [&](auto field, const char* name) {
    if (was.*field == now.*field) return;
    refuse("the model that supplies the prior has ", name, " ", c10::str(was.*field),
           ", and this one has ", c10::str(now.*field));
  };
  if (chains_of(was) > 0)
    refuse(
        "the model that supplies the prior was sampled, and draws have no density; fit it again "
        "with a "
        "parametric family, or fit all the rows together");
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
  state.prior_family = was.family;
  state.input_extent.low = state.input_extent.low.minimum(earlier.input_extent.low);
  state.input_extent.high = state.input_extent.high.maximum(earlier.input_extent.high);
  state.earlier_rows = was.noise ? 0 : earlier.counted_rows + earlier.earlier_rows;
}

std::int64_t points_to_add(const ModelState& earlier, const Tensor& x) {
  return reads_setting(earlier.settings, "inducing") ? carry_over(copy_of(earlier.members[0]), x)
                                                     : 0;
}

// Whitened GP values mean nothing under another kernel or other inducing points, so those are
// frozen.
Member continue_from(const ModelState& state, const ModelState& model, std::int64_t member_number,
                     const Tensor& x) {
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
