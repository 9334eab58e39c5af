#include "base/control_group.hpp"

#include <algorithm>
#include <cmath>
#include <fstream>
#include <thread>

#ifdef __GLIBC__
#include <sched.h>
#endif

#include "gvi/cores.hpp"

namespace gvi {
namespace {

/// The `k`-th number of a file, from 0. "max", -1 and an absent file all mean no limit.
double limit_in(const std::filesystem::path& path, int k = 0) {
  std::ifstream file(path);
  double value = 0;
  for (int i = 0; i <= k; ++i) file >> value;
  return file && value > 0 ? value : HUGE_VAL;
}

double cores_of(double quota, double period) {
  return std::isinf(period) ? HUGE_VAL : quota / period;
}

}  // namespace

detail::GroupLimits detail::group_limits(const std::filesystem::path& root) {
  GroupLimits limits{HUGE_VAL, HUGE_VAL};
  std::ifstream groups(root / "proc/self/cgroup");
  // A line is "0::/PATH" in version 2, and "4:cpu,cpuacct:/PATH" in version 1.
  for (std::string number, controllers, path; std::getline(groups, number, ':') &&
                                              std::getline(groups, controllers, ':') &&
                                              std::getline(groups, path);) {
    for (auto group = std::filesystem::path(path).relative_path();; group = group.parent_path()) {
      const auto folder = root / "sys/fs/cgroup" / controllers / group;
      limits.bytes = std::min({limits.bytes, limit_in(folder / "memory.max"),
                               limit_in(folder / "memory.limit_in_bytes")});
      limits.cores = std::min(
          {limits.cores, cores_of(limit_in(folder / "cpu.max"), limit_in(folder / "cpu.max", 1)),
           cores_of(limit_in(folder / "cpu.cfs_quota_us"),
                    limit_in(folder / "cpu.cfs_period_us"))});
      if (group.empty()) break;
    }
  }
  return limits;
}

int available_cores() {
  double cores = std::thread::hardware_concurrency();
#ifdef __GLIBC__
  if (cpu_set_t allowed; sched_getaffinity(0, sizeof allowed, &allowed) == 0)
    cores = CPU_COUNT(&allowed);
#endif
  return static_cast<int>(std::max(1.0, std::min(cores, std::round(detail::group_limits().cores))));
}

}  // namespace gvi
