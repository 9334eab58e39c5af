#pragma once

#include <unistd.h>

#include <atomic>
#include <csignal>

#include "gvi/data/output.hpp"

/// An output file that an interruption does not leave behind.
namespace gvi::cli {

inline std::atomic<const char*> unfinished_file = nullptr;

inline void remove_unfinished_file(int number) {
  if (const char* path = unfinished_file) unlink(path);
  std::signal(number, SIG_DFL);
  std::raise(number);
}

struct GuardedFile : OutputFile {
  explicit GuardedFile(const std::string& path) : OutputFile(path), name(temporary()) {
    if (name.empty()) return;
    unfinished_file = name.c_str();
    for (const int number : {SIGINT, SIGTERM, SIGHUP, SIGPIPE, SIGQUIT}) {
      if (std::signal(number, remove_unfinished_file) == SIG_IGN) std::signal(number, SIG_IGN);
    }
  }
  ~GuardedFile() { unfinished_file = nullptr; }
  GuardedFile(const GuardedFile&) = delete;
  GuardedFile& operator=(const GuardedFile&) = delete;

  std::string name;
};

}  // namespace gvi::cli
