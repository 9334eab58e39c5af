#pragma once

#include <set>

#include "gvi/models/setting_list.hpp"

namespace gvi::cli {

/// An update is the same model under the same objective, but for the settings that are `given`.
inline void inherit(const Settings& prior, const std::set<std::string>& given, Settings& settings) {
  const std::set<std::string> inherited{
      "model", "hidden",      "layers",     "kernel",     "likelihood",        "noise",
      "loss",  "loss_weight", "predictive", "divergence", "divergence_weight", "family",
      "dtype", "activation"};
  for (const SettingInfo& setting : setting_list()) {
    if (!inherited.contains(setting.name) || given.contains(setting.name)) continue;
    if (setting.name == "predictive" && given.contains("loss")) continue;
    std::visit([&](auto field) { settings.*field = prior.*field; }, setting.field);
  }
}

}  // namespace gvi::cli
