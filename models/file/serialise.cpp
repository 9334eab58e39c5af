#include "file/serialise.hpp"

#include "base/error.hpp"
#include "catalogue/catalogue.hpp"
#include "gvi/models/setting_list.hpp"
#include "table/io/json.hpp"

namespace gvi::detail {
namespace {

template <class Value>
Json setting_to_json(const Value& value) {
  return value;
}

Json setting_to_json(const std::optional<double>& value) {
  return value ? Json(*value) : Json("learn");
}

template <class Value>
void read_setting(const Json& json, const char* name, Value& value) {
  constexpr bool whole = (std::integral<Value> && !std::same_as<Value, bool>) ||
                         std::same_as<Value, std::vector<std::int64_t>>;
  (whole ? whole_field(json, name) : json.at(name)).get_to(value);
}

void read_setting(const Json& json, const char* name, std::optional<double>& value) {
  if (json.at(name) != "learn") value = json.at(name).get<double>();
}

}  // namespace

Json settings_to_json(const Settings& settings) {
  Json json;
  for (const SettingInfo& setting : setting_list()) {
    std::visit([&](auto field) { json[setting.name] = setting_to_json(settings.*field); },
               setting.field);
  }
  return json;
}

Settings settings_from_json(const Json& json) {
  if (!json.is_object()) refuse("its settings are not an object");
  Settings settings =
      plain_network({});  // a key that is absent means what it did before it existed
  for (const SettingInfo& setting : setting_list()) {
    if (!json.contains(setting.name)) continue;
    std::visit([&](auto field) { read_setting(json, setting.name.c_str(), settings.*field); },
               setting.field);
  }
  return settings;
}

std::map<std::string, Tensor> named_tensors(const ModelState& state) {
  std::map<std::string, Tensor> all{{"inputs.shift", state.inputs.shift},
                                    {"inputs.scale", state.inputs.scale},
                                    {"targets.shift", state.targets.shift},
                                    {"targets.scale", state.targets.scale},
                                    {"calibration", state.calibration}};
  const auto add = [&](const std::string& prefix, const torch::nn::Module& module) {
    for (const auto& items : {module.named_parameters(), module.named_buffers()}) {
      for (const auto& item : items) all[prefix + item.key()] = item.value().detach();
    }
  };
  for (std::size_t k = 0; k < state.members.size(); ++k) {
    if (const auto& mixed = state.members[k].mixed) {
      for (const auto& [name, values] : mixed->named())
        all[text("members.", k, ".mixed.", name)] = values;
    } else {
      add(text("members.", k, ".network."), *state.members[k].network);
    }
    add(text("members.", k, ".likelihood."), *state.members[k].likelihood.ptr());
    for (const auto& [name, draws] : state.members[k].draws.network)
      all[text("members.", k, ".draws.network.", name)] = draws;
    for (const auto& [name, draws] : state.members[k].draws.likelihood)
      all[text("members.", k, ".draws.likelihood.", name)] = draws;
  }
  return all;
}

std::vector<double> to_list(const Tensor& tensor) {
  const Tensor values = tensor.to(torch::kFloat64).contiguous();
  return {values.data_ptr<double>(), values.data_ptr<double>() + values.numel()};
}

Tensor history_to_tensor(const std::vector<Epoch>& history) {
  std::vector<double> values;
  for (const Epoch& epoch : history) values.insert(values.end(), {epoch.loss, epoch.divergence});
  return torch::tensor(values, torch::kFloat64).view({std::ssize(history), 2});
}

std::vector<Epoch> history_from_tensor(const Tensor& tensor) {
  if (tensor.dim() != 2 || tensor.size(1) != 2 || tensor.scalar_type() != torch::kFloat64) {
    refuse("the training curve has the wrong shape");
  }
  const auto values = tensor.accessor<double, 2>();
  std::vector<Epoch> history(tensor.size(0));
  for (std::int64_t i = 0; i < tensor.size(0); ++i)
    history[i] = {.loss = values[i][0], .divergence = values[i][1]};
  return history;
}

// The parser's own callback could limit the depth, but it makes a list of objects take quadratic
// time.
Json parse_description(const Archive& archive) {
  Json description = Json::parse(archive.description);
  std::vector<const Json*> level{&description};
  for (int depth = 0; !level.empty(); ++depth) {
    if (depth > 16) refuse("its description is nested too deeply");
    for (const Json* value : std::exchange(level, {})) {
      if (!value->is_structured()) continue;
      for (const Json& child : *value) {
        if (child.is_structured()) level.push_back(&child);
      }
    }
  }
  return description;
}

}  // namespace gvi::detail
