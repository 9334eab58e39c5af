#pragma once

#include <utility>

namespace gvi::detail {

/// While it lives, losses on this thread trust their targets. Checking waits for the device, so
/// gvi::fit does it once for all the rows.
struct TargetsChecked {
  TargetsChecked() = default;
  ~TargetsChecked() { active = was_active; }
  TargetsChecked(const TargetsChecked&) = delete;
  TargetsChecked& operator=(const TargetsChecked&) = delete;

  static inline thread_local bool active = false;
  bool was_active = std::exchange(active, true);
};

}  // namespace gvi::detail
