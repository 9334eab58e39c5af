#pragma once

#include <cstdio>
#include <filesystem>
#include <string>
#include <string_view>

namespace gvi::detail {

/// A file that appears whole or not at all. Until commit(), any earlier file is untouched.
class AtomicFile {
 public:
  /// Throws std::invalid_argument if the path cannot be written.
  explicit AtomicFile(const std::filesystem::path& path);
  ~AtomicFile();
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;

  void write(std::string_view bytes);
  void commit();

 private:
  [[noreturn]] void fail() const;

  std::filesystem::path path_;
  std::filesystem::path temporary_;  // empty for a device or a pipe, which is written in place
  std::FILE* file_ = nullptr;
};

void write_file(const std::filesystem::path& path, std::string_view bytes);

/// Throws now what writing would throw later.
void check_writable(const std::filesystem::path& path);

}  // namespace gvi::detail
