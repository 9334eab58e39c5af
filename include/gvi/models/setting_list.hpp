#pragma once

#include <string>
#include <variant>
#include <vector>

#include "gvi/models/settings.hpp"

namespace gvi {

/// One field of Settings, for a program that offers them all, as the command does. `Field` may gain
/// types, so visit it generically.
struct SettingInfo {
  template <class... Types>
  using Member = std::variant<Types Settings::*...>;
  using Field =
      Member<std::string, std::int64_t, std::uint64_t, double, bool, std::optional<double>,
             std::vector<std::string>, std::vector<std::int64_t>, std::vector<double>>;

  std::string name;  // as in Settings and in model files
  Field field;
  std::string group;  // a heading for a help page
  std::string help;
  std::vector<std::string> words = {};  // all that it may be, unless gvi::choices has that
  std::int64_t least = 1;               // for a whole number, as is the next
  std::int64_t most = 0;

  std::vector<std::string> models = {};  // the built-in kinds that read it; empty if all do

  bool zero_is_auto = false;

  bool applies_to(const std::string& model) const;
};

const std::vector<SettingInfo>& setting_list();

/// The kind of model that a fit will take, which a formula may settle.
std::string model_for(const Settings& settings);

}  // namespace gvi
