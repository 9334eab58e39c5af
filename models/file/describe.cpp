// What `gvi inspect --json` prints.

#include "catalogue/catalogue.hpp"
#include "file/serialise.hpp"
#include "gvi/models/setting_list.hpp"
#include "model/coefficients.hpp"
#include "model/figures.hpp"
#include "model/group_effects.hpp"
#include "model/sampling.hpp"

namespace gvi {

std::string Model::describe() const {
  using detail::Json;
  using detail::to_list;
  Json json{{"format_version", state_->format_version}, {"rows", state_->rows}};
  json["inputs"] = encoding().input_names();
  json["targets"] = encoding().target_names();
  if (!encoding().classes().empty()) json["classes"] = encoding().classes();
  json["settings"] = detail::settings_to_json(settings());
  if (!state_->formula) json["settings"].erase("formula");
  if (!state_->prior_family.empty())
    json["settings"]["prior"] = "a fitted " + state_->prior_family + " posterior";
  for (const SettingInfo& setting : setting_list()) {
    Json& shown = json["settings"];
    if (setting.zero_is_auto && shown[setting.name] == 0) shown[setting.name] = "auto";
    if (!setting.applies_to(settings().model)) shown.erase(setting.name);
  }
  std::int64_t parameters = 0;
  for (const auto& [name, tensor] : detail::named_tensors(*state_)) {
    if (name.starts_with("members.") && name.find(".prior.") == std::string::npos)
      parameters += tensor.numel();
  }
  json["parameters"] = parameters;
  if (encoding().classes().empty() &&
      settings().likelihood != "binomial")  // at the centre of the training inputs
    json["noise_sd"] = to_list(state_->predict(state_->inputs.shift.unsqueeze(0)).noise_sd());
  if (state_->members[0].draws.likelihood.empty() || state_->is_mixed()) {
    for (const auto& [name, values] : state_->members[0].likelihood->summary())
      json["likelihood_" + name] = to_list(values.detach());
  }
  if (settings().calibrate) json["calibration"] = to_list(state_->calibration);
  if (detail::chains_of(settings()) > 0 && !state_->is_mixed()) {
    json["chain_disagreement"] =
        std::ranges::max(state_->members, {}, &detail::Member::disagreement).disagreement;
  } else {
    json["epochs_run"] = history().size();
  }
  for (const auto& [column, share] : detail::column_relevance(*state_))
    json["relevance"].push_back({{"column", column}, {"share", share}});
  if (!state_->named.group.empty()) json["group"] = state_->named.group;
  for (const Settings& partner : partners())
    json["mixed_with"].push_back({{"likelihood", partner.likelihood},
                                  {"hidden", partner.hidden},
                                  {"features", partner.features},
                                  {"ensemble", partner.ensemble}});
  if (state_->degrees_of_freedom > 0) json["degrees_of_freedom"] = state_->degrees_of_freedom;
  if (detail::coefficient_count(*state_) > 0)
    json["posterior"] = detail::describe_coefficients(*state_);
  if (state_->is_mixed()) detail::describe_mixed(*state_, json);
  if (const std::string ratio = detail::ratio_of(settings());
      json.contains("posterior") && !ratio.empty())
    json["ratio_of"] = ratio;
  if (!history().empty()) {
    json["objective"] = {{"loss", history().back().loss},
                         {"divergence", history().back().divergence}};
  }
  if (!validation_scores().empty()) {
    json["best_epoch"] = state_->best_epoch;
    json["validation_score"] = validation_scores()[state_->best_epoch - 1];
  }
  json["discounted_rows"] = Json::array();
  for (const auto& [line, weight] : discounted_rows())
    json["discounted_rows"].push_back({{"line", line}, {"weight", weight}});
  return json.dump(2);
}

}  // namespace gvi
