#include "gvi/data/output.hpp"

#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <system_error>

#include "base/error.hpp"

namespace gvi {
namespace {

namespace fs = std::filesystem;

std::string last_error() { return std::generic_category().message(errno); }

/// Whether it is a device, a pipe, or a name such as /dev/stdout for a file that is already open.
bool is_stream(fs::path path) {
  std::error_code error;
  if (fs::is_other(path, error)) return true;
  for (int links = 0; links < 40; ++links) {
    const fs::path folder = fs::weakly_canonical(fs::absolute(path, error).parent_path(), error);
    if (folder == "/dev/fd" || (folder.string().starts_with("/proc/") && folder.filename() == "fd"))
      return true;
    if (!fs::is_symlink(path, error)) break;
    path = folder / fs::read_symlink(path, error);
  }
  return false;
}

}  // namespace

OutputFile::OutputFile(const fs::path& path) : path_(path) {
  static std::atomic<int> count = 0;
  std::error_code error;
  if (path.empty()) detail::refuse("cannot write a file with an empty name");
  if (fs::is_directory(path, error))
    detail::refuse("cannot write ", path.string(), ": it is a folder");
  if (!is_stream(path)) {
    if (fs::exists(path, error)) {
      if (access(path.c_str(), W_OK) != 0)
        detail::refuse("cannot write ", path.string(), ": ", last_error());
      path_ = fs::canonical(path);  // replace a link's target, not the link
    }
    temporary_ = detail::text(path_.string(), ".partial-", getpid(), "-", count++);
  }
  file_ =
      temporary_.empty() ? std::fopen(path_.c_str(), "ab") : std::fopen(temporary_.c_str(), "wb");
  if (file_ == nullptr) detail::refuse("cannot write ", path.string(), ": ", last_error());
  if (const auto earlier = fs::status(path_, error);
      fs::is_regular_file(earlier) && !temporary_.empty()) {
    fs::permissions(temporary_, earlier.permissions(), error);
  }
}

OutputFile::~OutputFile() {
  if (file_ != nullptr) std::fclose(file_);
  std::error_code ignored;
  if (!temporary_.empty()) fs::remove(temporary_, ignored);
}

void OutputFile::fail() const {
  throw std::runtime_error(detail::text("could not write ", path_.string(), ": ", last_error()));
}

OutputFile& OutputFile::write(std::string_view bytes) {
  if (std::fwrite(bytes.data(), 1, bytes.size(), file_) != bytes.size()) fail();
  return *this;
}

void OutputFile::commit() {
  if (std::fflush(file_) != 0) fail();
  if (temporary_.empty()) return;
  if (fsync(fileno(file_)) != 0 || std::rename(temporary_.c_str(), path_.c_str()) != 0) fail();
  temporary_.clear();
}

void OutputFile::check(const fs::path& path) {
  if (!is_stream(path)) const OutputFile trial(path);
}

}  // namespace gvi
