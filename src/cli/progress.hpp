#pragma once

#include <spdlog/spdlog.h>
#include <unistd.h>

#include <indicators/progress_bar.hpp>
#include <iostream>
#include <optional>

namespace gvi::cli {

/// A bar on standard error, if that is a terminal and the log is on.
class Progress {
 public:
  Progress() {
    namespace option = indicators::option;
    if (isatty(STDERR_FILENO) == 0 || !spdlog::should_log(spdlog::level::info)) return;
    bar_.emplace(option::BarWidth{30}, option::ShowPercentage{true}, option::ShowElapsedTime{true},
                 option::ShowRemainingTime{true}, option::Stream{std::cerr});
  }
  ~Progress() { clear(); }
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;

  void show(double share) {
    const auto percent = std::min<std::size_t>(static_cast<std::size_t>(100 * share), 99);
    if (bar_ && percent != shown_) bar_->set_progress(shown_ = percent);
  }

  /// Makes way for a log line.
  void clear() {
    if (shown_ != 0) std::fputs("\r\033[K", stderr);
    shown_ = 0;
  }

 private:
  std::optional<indicators::ProgressBar> bar_;
  std::size_t shown_ = 0;
};

}  // namespace gvi::cli
