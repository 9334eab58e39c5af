#pragma once

#include <cstdio>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

namespace gvi::detail {

/// The bytes of a file, of standard input or of a string, as blocks of well-formed UTF-8.
///
/// With no encoding named, a byte-order mark decides. Without one, text that is not UTF-8 from its
/// first non-ASCII byte on is Windows-1252.
class TextSource {
 public:
  static TextSource from_file(const std::filesystem::path& path, std::string encoding);
  /// `bytes` must outlive the source.
  static TextSource from_memory(std::string_view bytes, std::string encoding);

  /// Appends a block to `text`. False once everything has been appended.
  bool append_to(std::string& text);

  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] bool assumed_windows_1252() const { return assumed_windows_1252_; }

 private:
  struct FileCloser {
    void operator()(std::FILE* file) const;
  };
  struct ConverterCloser {
    void operator()(void* converter) const;
  };

  TextSource() = default;
  bool read_block();
  void choose_encoding();
  void open_converter(std::string encoding);
  /// Appends as much of `bytes_` as is valid. False if it meets bytes that are not.
  bool convert(std::string& text, bool more);

  std::string name_;
  std::string encoding_;
  std::unique_ptr<std::FILE, FileCloser> file_;
  std::string_view memory_;
  std::unique_ptr<void, ConverterCloser> converter_;
  std::string bytes_;  // read but not yet decoded
  bool started_ = false;
  bool undecided_ = false;  // no encoding is named or marked, and all the text so far is ASCII
  bool assumed_windows_1252_ = false;
};

}  // namespace gvi::detail
