#include "file/checkpoint.hpp"

#include <algorithm>

#include "base/messages.hpp"
#include "file/serialise.hpp"
#include "gvi/data/output.hpp"
#include "gvi/models/setting_list.hpp"
#include "inference/run/cluster.hpp"
#include "table/io/json.hpp"

namespace gvi::detail {
namespace {

bool has_content(const std::filesystem::path& path) {
  std::error_code absent;
  return std::filesystem::file_size(path, absent) > 0 && !absent;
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

bool resumes_format_2(const RunOptions& run) {
  return run.resume && has_content(run.checkpoint) &&
         read_archive(run.checkpoint, "checkpoint").version <= 2;
}

std::optional<Settings> first_release_settings(const RunOptions& run) {
  if (!run.resume || !has_content(run.checkpoint)) return std::nullopt;
  const Archive archive = read_archive(run.checkpoint, "checkpoint");
  if (archive.version > 1) return std::nullopt;
  try {
    return settings_from_json(parse_description(archive).at("run"));
  } catch (const Json::exception& error) {
    refuse(run.checkpoint.string(), " is not a valid gvi checkpoint: ", error.what());
  }
}

Checkpoint::Checkpoint(const RunOptions& run, const Settings& settings, const Dataset& data)
    : path_(run.checkpoint),
      version_(data.as_first_release ? 1
               : data.as_format_2    ? 2
                                     : newest_format_version) {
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
  identity["data"] = text(data.whole ? data.whole->rows : data.rows(), " rows of ", data.x.size(1),
                          " inputs, checksum ", fingerprint({gather_rows(run.cluster, own)}));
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
                  version_ < 3 ? "; an earlier release began this fit, so its model will name "
                                 "every category, however rare"
                               : ""));
}

void Checkpoint::read() {
  const Archive archive = read_archive(path_, "checkpoint");
  try {
    const Json description = parse_description(archive);
    const Json identity = Json::parse(identity_);
    Json earlier = settings_to_json({});  // for the settings that an older release lacked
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

std::optional<TrainingState> Checkpoint::state(std::int64_t member) const {
  const auto found = states_.find(member);
  return found == states_.end() ? std::nullopt : std::optional(found->second);
}

std::optional<Message> Checkpoint::write(std::int64_t member, const TrainingState& state) {
  states_[member] = state;
  Json description{{"run", Json::parse(identity_)}, {"members", Json::array()}};
  Archive archive{.description = {}, .tensors = {}, .version = version_};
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
