#include "file/checkpoint.hpp"

#include <algorithm>

#include "base/messages.hpp"
#include "catalogue/catalogue.hpp"
#include "file/serialise.hpp"
#include "gvi/data/output.hpp"
#include "gvi/models/setting_list.hpp"
#include "inference/run/cluster.hpp"
#include "layers/step.hpp"
#include "table/io/json.hpp"

namespace gvi::detail {
namespace {

bool has_content(const std::filesystem::path& path) {
  std::error_code absent;
  return std::filesystem::file_size(path, absent) > 0 && !absent;
}

/// Format 1 lists the parameters, the buffers and Adam's moments, with no names. It lacks a loss's
/// scale, what earlier rows said of the noise, and a GP's offsets; those go on from where they
/// start.
TrainingState migrated(const TrainingState& old, const ObjectiveImpl& objective) {
  TrainingState state{.history = old.history, .rate_factor = old.rate_factor, .tensors = {}};
  std::size_t next = 0;
  const auto add = [&](const std::string& name, bool is_new, const Tensor& fresh) {
    state.names.push_back(name);
    state.tensors.push_back(is_new || next >= old.tensors.size() ? fresh.detach().clone()
                                                                 : old.tensors[next]);
    next += is_new ? 0 : 1;
  };
  const auto is_scale = [&](const std::string& name) {
    return name.starts_with("loss.") && !objective.loss()->likelihood();
  };
  const NamedTensors parameters = trainable_parameters(objective);
  for (const auto& [name, value] : parameters) add(name, is_scale(name), value);
  for (const auto& [name, value] : objective.named_buffers().pairs()) {
    const bool is_offset = name.ends_with(".mean_offsets");
    if (value.defined())
      add(name, is_offset || name.ends_with(".earlier"), is_offset ? value * 0 : value);
  }
  for (const auto& [name, value] : parameters) {
    for (const char* moment : {"adam.first.", "adam.second."})
      add(moment + name, is_scale(name), value * 0);
  }
  return next == old.tensors.size() ? state : old;  // which the run then refuses
}

}  // namespace

std::uint32_t fingerprint(const std::vector<Tensor>& tensors) {
  std::uint32_t crc = 0;
  for (const Tensor& tensor : tensors) {
    if (!tensor.defined()) continue;
    const Tensor values = tensor.contiguous();
    crc = crc32({static_cast<const char*>(values.data_ptr()), values.nbytes()}, crc);
  }
  return crc;
}

int adopt_checkpoint(Settings& settings, const RunOptions& run) {
  if (!run.resume || !has_content(run.checkpoint)) return newest_format_version;
  const Archive archive = read_archive(run.checkpoint, "checkpoint");
  try {
    const Json description = parse_description(archive);
    const int rules = description.value("prepared_as", archive.version);
    if (rules == 1 && settings.scaling == "auto")
      description.at("run").at("scaling").get_to(settings.scaling);
    if (rules == 1 && settings.optimiser == "auto") settings.optimiser = "adam";
    return rules;
  } catch (const Json::exception& error) {
    refuse(run.checkpoint.string(), " is not a valid gvi checkpoint: ", error.what());
  }
}

Checkpoint::Checkpoint(const RunOptions& run, const Settings& settings, const PreparedTable& table)
    : path_(run.checkpoint), rules_(table.data.rules) {
  const Dataset& data = table.data;
  if (path_.empty()) {
    if (run.resume) refuse("resuming needs a checkpoint file");
    return;
  }
  Json identity = settings_to_json(settings);
  identity["prior_from"] =
      run.prior_from != nullptr
          ? fingerprint(ModelState::of(*run.prior_from).members[0].network->parameters())
          : 0;
  identity["ranks"] = run.cluster.size;
  const Tensor own = torch::full(
      {1, 1}, static_cast<double>(fingerprint({data.x, data.y, data.weights})), torch::kFloat64);
  identity["data"] = text(table.whole.rows, " rows of ", data.x.size(1), " inputs, checksum ",
                          fingerprint({gather_rows(run.cluster, own)}));
  identity_ = identity.dump();
  together(run.cluster, [&] { open(run); });
}

void Checkpoint::open(const RunOptions& run) {
  OutputFile::check(path_);
  const bool exists = has_content(path_);
  const OnMessage tell = listener(run.on_message);
  if (!run.resume) {
    if (!exists) return;
    read_archive(path_, "checkpoint");  // any other file is refused, not overwritten
    tell(info("afresh", "starting afresh over ", path_.string(), "; --resume would go on from it"));
    return;
  }
  if (exists) read();
  tell(states_.empty()
           ? info("afresh", "there is nothing to resume in ", path_.string(),
                  ", so the fit starts afresh")
           : info("resuming", "resuming after epoch ", states_.rbegin()->second.history.size(),
                  rules_ < 3 ? "; an earlier release began this fit, so its model will name "
                               "every category, however rare"
                             : ""));
}

void Checkpoint::read() {
  const Archive archive = read_archive(path_, "checkpoint");
  try {
    const Json description = parse_description(archive);
    const Json identity = Json::parse(identity_);
    Json earlier =
        settings_to_json(plain_network({}));  // for the settings that an older release lacked
    if (archive.version == 1) earlier["optimiser"] = "adam";
    earlier.update(description.at("run"));
    for (const auto& item : identity.items()) {
      const Json& was = earlier.at(item.key());
      if (was == item.value()) continue;
      std::string name = item.key();
      const auto setting = std::ranges::find(setting_list(), name, &SettingInfo::name);
      const bool has_auto = setting != setting_list().end() && setting->zero_is_auto;
      std::ranges::replace(name, '_', '-');
      const auto shown = [&](const Json& value) {
        return value == 0 && has_auto ? "auto" : value.dump();
      };
      refuse(path_.string(), " belongs to another run: its ", name, " is ", shown(was),
             ", and this run's is ", shown(item.value()));
    }
    for (const Json& entry : description.at("members")) {
      const std::int64_t k = whole_field(entry, "member");
      TrainingState& state = states_[k];
      state.rate_factor = entry.at("rate_factor");
      state.names = entry.value("names", std::vector<std::string>());
      state.history =
          history_from_tensor(restore(archive.tensors.at(text("members.", k, ".history"))));
      for (std::int64_t i = 0; i < whole_field(entry, "tensors").get<std::int64_t>(); ++i) {
        state.tensors.push_back(restore(archive.tensors.at(text("members.", k, ".state.", i))));
      }
    }
  } catch (const Json::exception& error) {
    refuse(path_.string(), " is not a valid gvi checkpoint: ", error.what());
  } catch (const std::out_of_range&) {
    refuse(path_.string(), " is not a valid gvi checkpoint: a tensor is missing");
  }
}

std::optional<TrainingState> Checkpoint::state(std::int64_t member,
                                               const ObjectiveImpl* objective) const {
  const auto found = states_.find(member);
  if (found == states_.end()) return std::nullopt;
  return found->second.names.empty() && objective != nullptr ? migrated(found->second, *objective)
                                                             : found->second;
}

std::optional<Message> Checkpoint::write(std::int64_t member, const TrainingState& state) {
  states_[member] = state;
  Json description{
      {"run", Json::parse(identity_)}, {"members", Json::array()}, {"prepared_as", rules_}};
  Archive archive{.description = {}, .tensors = {}, .version = newest_format_version};
  for (const auto& [k, each] : states_) {
    description["members"].push_back({{"member", k},
                                      {"rate_factor", each.rate_factor},
                                      {"tensors", each.tensors.size()},
                                      {"names", each.names}});
    archive.tensors[text("members.", k, ".history")] = store(history_to_tensor(each.history));
    for (std::size_t i = 0; i < each.tensors.size(); ++i) {
      archive.tensors[text("members.", k, ".state.", i)] = store(each.tensors[i]);
    }
  }
  archive.description = description.dump();
  try {
    OutputFile(path_).write(encode_archive(archive, "checkpoint")).commit();
  } catch (const std::exception& error) {
    if (!std::exchange(has_failed_, true))
      return warning("checkpoint-failed", error.what(),
                     "; the fit goes on, but cannot be resumed from this point");
  }
  return std::nullopt;
}

}  // namespace gvi::detail
