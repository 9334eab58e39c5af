#pragma once

#include <ATen/Parallel.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <functional>
#include <future>
#include <vector>

namespace gvi::detail {

/// Runs job(0) to job(count - 1) on up to `workers` threads. After a job throws no more start, and
/// the exception reaches the caller.
inline void run_jobs(std::int64_t count, int workers,
                     const std::function<void(std::int64_t)>& job) {
  std::atomic<std::int64_t> next = 0;
  const auto work = [&] {
    at::init_num_threads();  // or BLAS, on a new thread, would ignore LibTorch's setting
    try {
      for (std::int64_t i = next++; i < count; i = next++) job(i);
    } catch (...) {
      next = count;
      throw;
    }
  };
  std::vector<std::future<void>> others;
  for (std::int64_t i = 1; i < std::min<std::int64_t>(workers, count); ++i) {
    others.push_back(std::async(std::launch::async, work));
  }
  work();
  for (std::future<void>& other : others) other.get();
}

}  // namespace gvi::detail
