#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "base/error.hpp"

namespace gvi::detail {

constexpr bool is_digit(char c) { return c >= '0' && c <= '9'; }
constexpr bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); }

/// Removes `prefix` from the front of `text`, and says whether it was there.
constexpr bool take_prefix(std::string_view& text, std::string_view prefix) {
  if (!text.starts_with(prefix)) return false;
  text.remove_prefix(prefix.size());
  return true;
}

/// Removes outer white space, including no-break spaces.
std::string_view trim(std::string_view text);

bool is_ascii(std::string_view text);

/// Removes the first character, and returns its code point. That is negative if it is not UTF-8.
int32_t take_character(std::string_view& text);

/// Text that is trimmed, has single plain spaces, and has its accents in one form (Unicode's NFD).
std::string normalised(std::string_view text);

/// The same without letter case or width, which is the form in which names are compared.
std::string fold(std::string_view text);

/// Whether letter case is mere spelling in `text`, as in "red", "RED" and "New York". It is not in
/// short codes ("Aa"), in doubled letters ("AABB") or where it is irregular ("mWh").
bool is_ordinary_word(std::string_view text);

/// Text in double quotes for a message: shortened, and free of control characters.
std::string in_quotes(std::string_view text);

/// The first few of `names`, quoted and separated by commas.
std::string listed(const std::vector<std::string>& names);

/// "1 row" or "3 rows".
std::string counted(size_t count, std::string_view noun);

/// Names an unnamed column by its number, unless another has that name, and a second "price" as
/// "price (2)".
std::vector<std::string> distinct_names(std::vector<std::string> names);

/// The source of a table that was made from columns, and so has no lines.
inline constexpr std::string_view columns_source = "the table";

/// "sales.csv, line 14", or "row 13 (from 0)".
std::string at_line(const std::string& source, int64_t line);

/// Throws `std::invalid_argument` with the message "where: what".
[[noreturn]] void refuse_at(const std::string& where, const auto&... what) {
  refuse(where, ": ", what...);
}

/// Finds columns by name: exactly, or else by the only name that is equal when folded.
class NameIndex {
 public:
  NameIndex(std::string source, std::vector<std::string> names);

  [[nodiscard]] std::optional<size_t> find(const std::string& name) const;
  /// The column that a user chose with `option`, by name or 1-based number. Throws if none.
  [[nodiscard]] size_t choose(const std::string& choice, std::string_view option) const;
  /// Each choice may list several, with commas. A comma that is part of a name does not part it.
  [[nodiscard]] std::vector<size_t> choose(const std::vector<std::string>& choices,
                                           std::string_view option) const;

 private:
  std::string source_;
  std::vector<std::string> names_;
  std::unordered_map<std::string, size_t> exact_;
  std::unordered_map<std::string, std::optional<size_t>> folded_;  // empty where two names agree
};

}  // namespace gvi::detail
