#pragma once

#include <ATen/Parallel.h>
#include <sys/resource.h>

#include <chrono>

#include "gvi/cores.hpp"
#include "gvi/models/model.hpp"

/// Chooses how a program's fits use the cores.
namespace gvi::cli {

/// Whether there are members or chains to run side by side.
inline bool has_many_fits(const Settings& settings) {
  return settings.ensemble > 1 || settings.family.starts_with("unrestricted");
}

/// Gives the cores to independent fits if there are many, and otherwise to LibTorch if the plan's
/// step is large enough to gain from them. LibTorch must start on one thread.
class Threads {
 public:
  /// `asked` is the user's number of threads, or 0. `run` must have its `on_message`.
  Threads(RunOptions& run, int asked, const Settings& settings, bool searches)
      : tell_(run.on_message) {
    const bool alone = run.cluster.size == 1;
    const int cores = asked > 0 ? asked : available_cores();
    if ((searches || has_many_fits(settings)) && alone) {
      run.workers = cores;
    } else if (settings.model == "bnn" && settings.family == "auto" && alone) {
      run.workers = cores;  // for chains, unless the one plan of a fitted family comes
      run.on_plan = [this, cores, asked](const Plan& plan) {
        if (cores > 1) asked > 0 ? at::set_num_threads(cores) : widen(plan, cores);
      };
    } else if (asked > 0) {
      at::set_num_threads(cores);
    } else if (alone && cores > 1) {
      run.on_plan = [this, cores](const Plan& plan) { widen(plan, cores); };
    }
  }

  /// Goes back to one thread if other programs keep taking the cores. A step's threads wait for
  /// each other, so losing one makes it several times slower than a single thread.
  void watch() {
    const double seconds = std::chrono::duration<double>(Clock::now() - since_).count();
    if (!widened_ || seconds < 0.2) return;
    const long now = preemptions();
    if (static_cast<double>(now - std::exchange(preemptions_, now)) > 100 * seconds) {
      widened_ = false;
      at::set_num_threads(1);
      tell_({"threads", "the cores are busy, so each step now uses one thread"});
    }
    since_ = Clock::now();
  }

 private:
  using Clock = std::chrono::steady_clock;

  static long preemptions() {
    rusage usage{};
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_nivcsw;
  }

  void widen(const Plan& plan, int cores) {
    constexpr double least_threaded_cost = 1.2e7;
    constexpr int most_threads = 8;
    if (plan.cost < least_threaded_cost) return;
    at::set_num_threads(std::min(cores, most_threads));
    tell_({"threads", "each step uses " + std::to_string(at::get_num_threads()) + " threads"});
    widened_ = true;
    preemptions_ = preemptions();
    since_ = Clock::now();
  }

  OnMessage tell_;
  bool widened_ = false;
  long preemptions_ = 0;
  Clock::time_point since_ = Clock::now();
};

}  // namespace gvi::cli
