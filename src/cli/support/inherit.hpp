#pragma once

#include <set>

#include "gvi/models/setting_list.hpp"

namespace gvi::cli {

/// An update is the same model under the same objective, but for the settings that are fixed.
inline void inherit(const Settings& prior, Settings& settings) {
  const std::set<std::string> given = settings.fixed;
  std::set<std::string> inherited{
      "model", "hidden",      "layers",     "kernel",     "likelihood",        "noise",
      "loss",  "loss_weight", "predictive", "divergence", "divergence_weight", "family",
      "dtype", "activation"};
  if (prior.model == "bnn" && prior.family.starts_with("unrestricted")) {  // it grows with the rows
    for (const char* name : {"hidden", "activation", "family"}) inherited.erase(name);
    if (prior.likelihood == "gaussian" || prior.likelihood == "mixture:3")
      inherited.erase("likelihood");
  }
  if (!prior.formula.empty()) settings.fixed.insert("model");
  for (const SettingInfo& setting : setting_list()) {
    if (!inherited.contains(setting.name) || given.contains(setting.name)) continue;
    if (setting.name == "predictive" && given.contains("loss")) continue;
    std::visit([&](auto field) { settings.*field = prior.*field; }, setting.field);
  }
}

}  // namespace gvi::cli
