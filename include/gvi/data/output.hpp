#pragma once

#include <cstdio>
#include <filesystem>
#include <string>
#include <string_view>

namespace gvi {

/// A file that appears whole or not at all. Until commit(), any earlier file is untouched.
///
///     gvi::OutputFile("forecast.csv").write(text).commit();
class OutputFile {
 public:
  /// Throws std::invalid_argument if the path cannot be written.
  explicit OutputFile(const std::filesystem::path& path);
  ~OutputFile();
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;

  /// Throws what the constructor would, and leaves nothing behind. Call it before long work.
  static void check(const std::filesystem::path& path);

  OutputFile& write(std::string_view bytes);
  void commit();
  /// Where the bytes wait until then, for a signal handler to remove. Empty for a pipe or a device.
  const std::filesystem::path& temporary() const { return temporary_; }

 private:
  [[noreturn]] void fail() const;

  std::filesystem::path path_;
  std::filesystem::path temporary_;
  std::FILE* file_ = nullptr;
};

/// Text as one CSV field. It is quoted where needed, and gets a leading apostrophe where a
/// spreadsheet would run it as a formula. Plain numbers such as -3.5 are left alone, and so is
/// everything without `guard_formulas`.
std::string csv_field(std::string_view text, bool guard_formulas = true);

}  // namespace gvi
