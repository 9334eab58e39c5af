#pragma once

#include <ATen/Parallel.h>
#include <c10/util/Exception.h>
#include <spdlog/sinks/stdout_color_sinks.h>
#include <spdlog/spdlog.h>

#include <cstdlib>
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

/// Runs a program's body on one Torch thread, logging to standard error. An exception becomes a
/// message and an exit code: 2 for bad input, and otherwise 1.
inline int run_program(const char* name, const std::function<int()>& body) noexcept {
  try {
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
