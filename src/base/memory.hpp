#pragma once

#include <sys/resource.h>
#include <unistd.h>

#ifdef __GLIBC__
#include <malloc.h>
#endif

#include <algorithm>
#include <fstream>
#include <iomanip>

#include "base/control_group.hpp"
#include "base/error.hpp"

namespace gvi::detail {

/// The bytes that this process could still take: the least of what the machine has free, what its
/// control group allows, and what its address space does.
inline double available_memory() {
  const auto page = static_cast<double>(sysconf(_SC_PAGESIZE));
  double available = page * static_cast<double>(sysconf(_SC_PHYS_PAGES));
  std::ifstream machine("/proc/meminfo");
  for (std::string word; machine >> word;) {
    if (word == "MemAvailable:" && machine >> available) available *= 1024;
  }
  double mapped = 0;
  double resident = 0;
  std::ifstream("/proc/self/statm") >> mapped >> resident;
  available = std::min(available, group_limits().bytes - page * resident);
  if (rlimit limit{}; getrlimit(RLIMIT_AS, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY) {
    available = std::min(available, static_cast<double>(limit.rlim_cur) - page * mapped);
  }
  return std::max(available, 0.0);
}

/// glibc keeps small blocks that were freed, such as a table's, and cannot use them for large ones.
inline void return_freed_memory() {
#ifdef __GLIBC__
  malloc_trim(0);
#endif
}

/// Refuses `job` if it needs more memory than there is.
inline void require_memory(double bytes, std::string_view job, std::string_view advice) {
  if (bytes < 1e8) return;
  if (const double available = available_memory(); bytes > available) {
    refuse(job, " would need about ", std::fixed, std::setprecision(1), bytes / 1e9,
           " GB of memory, and ", available / 1e9, " GB is available; ", advice);
  }
}

}  // namespace gvi::detail
