#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace gvi::detail {

/// The delimiter that stands for any run of spaces and tabs.
inline constexpr char any_spaces = ' ';

/// One cell of a record, less its quotes and outer spaces. It points into the text that was split.
struct Field {
  std::string_view text;
  bool is_quoted = false;

  /// The text with each doubled quote made single.
  [[nodiscard]] std::string unescaped() const;
};

/// One row of a file: a line, or several if a quoted cell holds line breaks.
struct Record {
  enum class Fault : uint8_t { none, unclosed_quote, text_after_quote, too_many_fields };

  std::vector<Field> fields;
  size_t bytes = 0;         ///< The length of its text, with the line end.
  int64_t lines = 1;        ///< The number of lines that it covers.
  bool is_comment = false;  ///< It starts with "# ". The rest of the line is its one field.
  Fault fault = Fault::none;

  /// Throws if it could not be split properly.
  void check(const std::string& source, int64_t line) const;
  /// The number of fields, not counting empty ones at the end.
  [[nodiscard]] size_t extent() const;
  /// The number of fields that are not empty.
  [[nodiscard]] size_t filled() const;
  /// Whether it is blank or a comment, in a table of `width` columns. A row such as
  /// "#ff0000,red" is neither.
  [[nodiscard]] bool is_filler(size_t width) const;
};

/// Splits the record at the front of `text`, by RFC 4180 with any line ends and with spaces allowed
/// around cells. Returns false if the record may go on past `text`, which it cannot if `is_last`.
///
/// A cell with faulty quotes is taken literally, and the record says so.
bool split_record(std::string_view text, bool is_last, char delimiter, Record& record,
                  bool find_comments = true);

/// The length of the first line of `text` with its line end, or of all of it if it has none.
size_t line_length(std::string_view text);

}  // namespace gvi::detail
