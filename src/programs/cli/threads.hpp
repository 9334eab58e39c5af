#pragma once

#include <spdlog/stopwatch.h>
#include <sys/resource.h>

#include "cli/fit_options.hpp"
#include "support/process.hpp"

namespace gvi::cli {

/// Gives the cores to independent fits if there are many, and otherwise to LibTorch if the plan's
/// step is large enough to gain from them.
class Threads {
 public:
  Threads(FitArguments& arguments, bool many_fits) {
    const bool alone = arguments.run.cluster.size == 1;
    const int cores = arguments.threads > 0 ? arguments.threads : available_cores();
    if (many_fits && alone) {
      arguments.run.workers = cores;
    } else if (arguments.threads > 0) {
      at::set_num_threads(cores);
    } else if (alone && cores > 1) {
      arguments.run.on_plan = [this, cores](const Plan& plan) { widen(plan, cores); };
    }
  }

  /// Goes back to one thread if other programs keep taking the cores. A step's threads wait for
  /// each other, so losing one makes it several times slower than a single thread.
  void watch() {
    const double seconds = watch_.elapsed().count();
    if (!widened_ || seconds < 0.2) return;
    const long now = preemptions();
    if (static_cast<double>(now - std::exchange(preemptions_, now)) > 100 * seconds) {
      widened_ = false;
      at::set_num_threads(1);
      spdlog::info("the cores are busy, so each step now uses one thread");
    }
    watch_.reset();
  }

 private:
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
    spdlog::info("each step uses {} threads", at::get_num_threads());
    widened_ = true;
    preemptions_ = preemptions();
    watch_.reset();
  }

  bool widened_ = false;
  long preemptions_ = 0;
  spdlog::stopwatch watch_;
};

}  // namespace gvi::cli
