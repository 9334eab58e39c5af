#include "checkpoint.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "gvi/data/output.hpp"
#include "serialise.hpp"
#include "table/io/json.hpp"

namespace gvi::detail {
namespace {

std::uint32_t fingerprint(const std::vector<Tensor>& tensors) {
  std::uint32_t crc = 0;
  for (const Tensor& tensor : tensors) {
    const Tensor values = tensor.contiguous();
    crc = crc32({static_cast<const char*>(values.data_ptr()), values.nbytes()}, crc);
  }
  return crc;
}

}  // namespace

Checkpoint::Checkpoint(const RunOptions& run, const Settings& settings, const Dataset& data)
    : path_(run.checkpoint) {
  if (path_.empty()) {
    if (run.resume) refuse("resuming needs a checkpoint file");
    return;
  }
  OutputFile::check(path_);
  Json identity = settings_to_json(settings);
  identity["prior_from"] =
      run.prior_from != nullptr
          ? fingerprint(ModelState::of(*run.prior_from).members[0].network->parameters())
          : 0;
  identity["ranks"] = run.cluster.size;
  const Tensor own =
      torch::full({1, 1}, static_cast<double>(fingerprint({data.x, data.y})), torch::kFloat64);
  identity["data"] = text(data.whole ? data.whole->rows : data.rows(), " rows of ", data.x.size(1),
                          " inputs, checksum ", fingerprint({gather_rows(run.cluster, own)}));
  identity_ = identity.dump();
  std::error_code absent;
  const bool exists = std::filesystem::file_size(path_, absent) > 0 && !absent;
  if (!run.resume) {
    if (!exists) return;
    read_archive(path_, "checkpoint");  // any other file is refused, not overwritten
    if (run.notice)
      run.notice(text("starting afresh over ", path_.string(), "; --resume would go on from it"));
    return;
  }
  if (exists) read();
  if (run.notice) {
    run.notice(
        states_.empty()
            ? text("there is nothing to resume in ", path_.string(), ", so the fit starts afresh")
            : text("resuming after epoch ", states_.rbegin()->second.history.size()));
  }
}

void Checkpoint::read() {
  const Archive archive = read_archive(path_, "checkpoint");
  try {
    const Json description = parse_description(archive);
    const Json identity = Json::parse(identity_);
    for (const auto& item : identity.items()) {
      const Json& was = description.at("run").at(item.key());
      if (was == item.value()) continue;
      std::string name = item.key();
      std::ranges::replace(name, '_', '-');
      const auto shown = [&](const Json& value) {
        return value == 0 && (name == "epochs" || name == "batch-size" || name == "draws")
                   ? "auto"
                   : value.dump();
      };
      refuse(path_.string(), " belongs to another run: its ", name, " is ", shown(was),
             ", and this run's is ", shown(item.value()));
    }
    for (const Json& entry : description.at("members")) {
      const std::int64_t k = whole_field(entry, "member");
      TrainingState& state = states_[k];
      state.rate_factor = entry.at("rate_factor");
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

void Checkpoint::write(std::int64_t member, const TrainingState& state) {
  states_[member] = state;
  Json description{{"run", Json::parse(identity_)}, {"members", Json::array()}};
  Archive archive;
  for (const auto& [k, each] : states_) {
    description["members"].push_back(
        {{"member", k}, {"rate_factor", each.rate_factor}, {"tensors", each.tensors.size()}});
    archive.tensors[text("members.", k, ".history")] = store(history_to_tensor(each.history));
    for (std::size_t i = 0; i < each.tensors.size(); ++i) {
      archive.tensors[text("members.", k, ".state.", i)] = store(each.tensors[i]);
    }
  }
  archive.description = description.dump();
  OutputFile(path_).write(encode_archive(archive, "checkpoint")).commit();
}

}  // namespace gvi::detail
