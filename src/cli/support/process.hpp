#pragma once

#include <ATen/Parallel.h>
#include <c10/util/Exception.h>
#include <fcntl.h>
#include <spdlog/sinks/stdout_color_sinks.h>
#include <spdlog/spdlog.h>
#include <unistd.h>

#include <csignal>
#include <functional>
#include <stdexcept>

#ifdef __GLIBC__
#include <malloc.h>
#endif

#include "gvi/message.hpp"
#include "support/printable.hpp"

/// Process-wide set-up, which is a program's business and never the library's.
namespace gvi::cli {

inline void log_message(const Message& message) {
  spdlog::log(message.level == Message::Level::warning ? spdlog::level::warn : spdlog::level::info,
              "{}", printable(message.sentence(), ""));
}

/// The next file to be opened would take a closed stream's number, and receive what is meant for
/// it. So each is opened on nothing, and in the direction that keeps reading and printing an error.
inline void hold_standard_streams() {
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (fcntl(stream, F_GETFD) == -1)
      open("/dev/null", stream == STDOUT_FILENO ? O_RDONLY : O_WRONLY);
  }
}

/// Runs a program's body on one Torch thread, logging to standard error. An exception becomes a
/// message and an exit code: 2 for bad input, and otherwise 1.
inline int run_program(const char* name, const std::function<int()>& body) noexcept {
  try {
    hold_standard_streams();
    std::signal(SIGXFSZ, SIG_IGN);  // so that too large a file is an error, and is cleaned up
    spdlog::set_default_logger(spdlog::stderr_color_mt(name));
    spdlog::set_pattern("%n: %^%v%$");
    at::set_num_threads(1);
#ifdef __GLIBC__
    // Left alone, glibc returns each step's temporaries to the system and faults them in again.
    mallopt(M_MMAP_THRESHOLD, 32 << 20);
    mallopt(M_TRIM_THRESHOLD, 256 << 20);
#endif
    return body();
  } catch (const std::invalid_argument& error) {
    spdlog::error("error: {}", printable(error.what()));
    return 2;
  } catch (const c10::Error& error) {
    spdlog::error("error: {}", error.what_without_backtrace());
  } catch (const std::bad_alloc&) {
    spdlog::error("error: out of memory");
  } catch (const std::exception& error) {
    spdlog::error("error: {}", printable(error.what()));
  }
  return 1;
}

}  // namespace gvi::cli
