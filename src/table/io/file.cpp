#include "table/io/file.hpp"

#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <system_error>

#include "base/error.hpp"

namespace gvi::detail {
namespace {

namespace fs = std::filesystem;

std::string last_error() { return std::generic_category().message(errno); }

bool is_stream(const fs::path& path) {
  std::error_code ignored;
  return fs::is_other(path, ignored);
}

}  // namespace

AtomicFile::AtomicFile(const fs::path& path) : path_(path) {
  static std::atomic<int> count = 0;
  std::error_code error;
  if (path.empty()) refuse("cannot write a file with an empty name");
  if (fs::is_directory(path, error)) refuse("cannot write ", path.string(), ": it is a folder");
  if (!is_stream(path)) {
    if (fs::exists(path, error)) {
      if (access(path.c_str(), W_OK) != 0)
        refuse("cannot write ", path.string(), ": ", last_error());
      path_ = fs::canonical(path);  // replace a link's target, not the link
    }
    temporary_ = text(path_.string(), ".partial-", getpid(), "-", count++);
  }
  file_ = std::fopen((temporary_.empty() ? path_ : temporary_).c_str(), "wb");
  if (file_ == nullptr) refuse("cannot write ", path.string(), ": ", last_error());
  if (const auto earlier = fs::status(path_, error); fs::is_regular_file(earlier)) {
    fs::permissions(temporary_, earlier.permissions(), error);
  }
}

AtomicFile::~AtomicFile() {
  if (file_ != nullptr) std::fclose(file_);
  std::error_code ignored;
  if (!temporary_.empty()) fs::remove(temporary_, ignored);
}

void AtomicFile::fail() const {
  throw std::runtime_error(text("could not write ", path_.string(), ": ", last_error()));
}

void AtomicFile::write(std::string_view bytes) {
  if (std::fwrite(bytes.data(), 1, bytes.size(), file_) != bytes.size()) fail();
}

void AtomicFile::commit() {
  if (std::fflush(file_) != 0) fail();
  if (temporary_.empty()) return;
  if (fsync(fileno(file_)) != 0 || std::rename(temporary_.c_str(), path_.c_str()) != 0) fail();
  temporary_.clear();
}

void write_file(const fs::path& path, std::string_view bytes) {
  AtomicFile file(path);
  file.write(bytes);
  file.commit();
}

void check_writable(const fs::path& path) {
  if (!is_stream(path)) const AtomicFile trial(path);
}

}  // namespace gvi::detail
