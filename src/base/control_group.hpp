#pragma once

#include <filesystem>

namespace gvi::detail {

/// What Linux's control groups, of version 1 or 2, allow this process. Each is the least limit of
/// its own group and that group's parents, and is infinite if there is none.
struct GroupLimits {
  double bytes;
  double cores;
};

/// Reads `proc/self/cgroup` and `sys/fs/cgroup` under `root`.
GroupLimits group_limits(const std::filesystem::path& root = "/");

}  // namespace gvi::detail
