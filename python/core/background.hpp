// Runs a fit so that Python stays responsive and keeps its own settings.
#pragma once

#include <atomic>
#include <future>
#include <mutex>

#include "bindings.hpp"

namespace gvi::python {

/// Starts a fit on one LibTorch thread, as the command does. The count is partly global, so only
/// the last of the fits that overlap puts it back.
class OneThread {
 public:
  OneThread() {
    const std::scoped_lock lock(mutex_);
    const int now = at::get_num_threads();
    if (fits_++ == 0) before_ = now;
    at::set_num_threads(1);
  }
  ~OneThread() {
    const std::scoped_lock lock(mutex_);
    if (--fits_ == 0) at::set_num_threads(before_);
  }
  OneThread(const OneThread&) = delete;
  OneThread& operator=(const OneThread&) = delete;

 private:
  static inline std::mutex mutex_;
  static inline int fits_ = 0;
  static inline int before_ = 1;
};

/// Runs `work` on a thread of its own, out of reach of no_grad and autocast, while this one watches
/// for signals and calls `tick`. If either raises, it sets `stop`, and passes that on once the work
/// has ended.
template <class Work>
auto interruptibly(const Work& work, std::atomic<bool>& stop,
                   const std::function<void()>& tick = {}) {
  auto result = std::async(std::launch::async, work);
  const auto has_ended = [&] {
    const py::gil_scoped_release released;
    return result.wait_for(std::chrono::milliseconds(50)) == std::future_status::ready;
  };
  std::exception_ptr raised;
  while (!has_ended()) {
    try {
      if (!stop && PyErr_CheckSignals() != 0) throw py::error_already_set();
      if (!stop && tick) tick();
    } catch (const py::error_already_set&) {
      raised = std::current_exception();
      stop = true;
    }
  }
  if (raised) std::rethrow_exception(raised);
  return result.get();
}

}  // namespace gvi::python
