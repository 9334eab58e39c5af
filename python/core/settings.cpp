#include "settings.hpp"

#include "support/inherit.hpp"

namespace gvi::python {
namespace {

template <class Value>
void read_setting(const SettingInfo& setting, const py::handle& given, Value& value) {
  const bool is_text = py::isinstance<py::str>(given);
  if constexpr (std::same_as<Value, std::vector<std::string>>) {
    value = (is_text ? given.attr("split")(",") : given).cast<Value>();
  } else if constexpr (std::same_as<Value, std::string>) {
    const bool is_list = setting.name == "prior" && !is_text;
    value = is_list ? c10::Join(",", given.cast<std::vector<std::string>>()) : given.cast<Value>();
  } else if constexpr (std::ranges::range<Value>) {
    value = py::isinstance<py::iterable>(given) ? given.cast<Value>()
                                                : Value{given.cast<typename Value::value_type>()};
  } else {
    const char* word = std::same_as<Value, std::optional<double>> ? "learn" : "auto";
    const bool has_word = std::same_as<Value, std::optional<double>> || setting.zero_is_auto;
    value = has_word && is_text && given.equal(py::str(word)) ? Value() : given.cast<Value>();
  }
}

template <class Value>
std::string wanted() {
  if constexpr (std::same_as<Value, std::string>) {
    return "text";
  } else if constexpr (std::ranges::range<Value>) {
    return wanted<typename Value::value_type>() + ", or a list of such";
  } else if constexpr (std::same_as<Value, bool>) {
    return "True or False";
  } else {
    return std::integral<Value> ? "a whole number from 0" : "a number";
  }
}

}  // namespace

Settings settings_from(const py::dict& given, const Model* prior) {
  Settings settings;
  std::set<std::string>& names = settings.fixed;
  for (const SettingInfo& setting : setting_list()) {
    if (!given.contains(setting.name)) continue;
    names.insert(setting.name);
    const py::object value = given[setting.name.c_str()];
    const auto read = [&]<class Value>(Value Settings::* field) {
      try {
        read_setting(setting, value, settings.*field);
      } catch (const py::cast_error&) {
        throw std::invalid_argument(setting.name + " is " + std::string(py::repr(value)) +
                                    ", but must be " + wanted<Value>());
      }
    };
    std::visit(read, setting.field);
  }
  if (prior != nullptr) cli::inherit(prior->settings(), settings);
  for (const SettingInfo& setting : setting_list()) {
    if (!names.contains(setting.name)) continue;
    if (!setting.applies_to(model_for(settings)))
      throw std::invalid_argument(setting.name + " is not a setting of the model " +
                                  model_for(settings));
    if (prior != nullptr &&
        std::set<std::string>{"prior", "scaling", "features"}.contains(setting.name))
      throw std::invalid_argument(setting.name + " comes from prior_from, so it cannot be given");
  }
  return settings;
}

py::dict settings_to_dict(const Settings& settings) {
  py::dict all;
  for (const SettingInfo& setting : setting_list()) {
    if (setting.applies_to(settings.model))
      std::visit([&](auto field) { all[setting.name.c_str()] = settings.*field; }, setting.field);
  }
  return all;
}

std::vector<std::pair<std::string, std::string>> settings_help() {
  std::vector<std::pair<std::string, std::string>> all;
  for (const SettingInfo& setting : setting_list()) {
    std::vector<std::string> words = setting.words;
    std::ranges::transform(choices(setting.name), std::back_inserter(words), &Choice::usage);
    all.emplace_back(setting.name,
                     setting.help + (words.empty() ? "" : ": " + c10::Join(", ", words)));
  }
  return all;
}

}  // namespace gvi::python
