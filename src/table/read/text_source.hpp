#pragma once

#include <zlib.h>

#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

namespace gvi::detail {

/// The bytes of a file, of standard input or of a string, as blocks of well-formed UTF-8.
///
/// A byte-order mark names the encoding. Without one it is the given one, or else UTF-8. A file may
/// be compressed with gzip.
class TextSource {
 public:
  static TextSource from_file(const std::filesystem::path& path, const std::string& encoding);
  /// `bytes` must outlive the source.
  static TextSource from_memory(std::string_view bytes, const std::string& encoding);

  /// Appends a block to `text`, and returns false once there is no more. At bytes that are not
  /// text it stops short, and sets the fault.
  bool append_to(std::string& text);

  [[nodiscard]] const std::string& name() const { return name_; }
  /// What is wrong with the line at which the text stopped short, or else nothing.
  [[nodiscard]] const std::string& fault() const { return fault_; }

 private:
  TextSource(std::string name, const std::string& encoding);
  bool read_block();
  void open_converter();
  /// Appends as much of `bytes_` as is valid. False if it meets bytes that are not.
  bool convert(std::string& text, bool more);

  std::string name_;
  std::string encoding_;
  std::shared_ptr<gzFile_s> file_;
  std::string_view memory_;
  std::shared_ptr<void> converter_;
  std::string bytes_;  // read but not yet decoded
  std::string fault_;
};

}  // namespace gvi::detail
