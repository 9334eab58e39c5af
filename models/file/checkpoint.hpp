#pragma once

#include <filesystem>
#include <map>
#include <optional>

#include "model/state.hpp"

namespace gvi::detail {

/// A checksum of the tensors that are defined.
std::uint32_t fingerprint(const std::vector<Tensor>& tensors);

/// If the run resumes, gives `settings` what "auto" meant when it began. Returns Dataset::rules.
int adopt_checkpoint(Settings& settings, const RunOptions& run);

/// The training state of each ensemble member, with what identifies the run.
class Checkpoint {
 public:
  /// Does nothing without a path. To resume, reads the file, and refuses other data or settings.
  Checkpoint(const RunOptions& run, const Settings& settings, const PreparedTable& table);

  /// One of format 1 is migrated to the member's `objective`, if it has one.
  std::optional<TrainingState> state(std::int64_t member, const ObjectiveImpl* objective) const;
  /// A fit can go on without its checkpoint, so a failure is only a warning, given the first time.
  std::optional<Message> write(std::int64_t member, const TrainingState& state);

 private:
  void open(const RunOptions& run);
  void read();

  std::filesystem::path path_;
  int rules_;
  bool has_failed_ = false;
  std::string identity_;  // JSON
  std::map<std::int64_t, TrainingState> states_;
};

}  // namespace gvi::detail
