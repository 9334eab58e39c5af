#include "table/cell/text.hpp"

#include <algorithm>
#include <charconv>
#include <stdexcept>
#include <unordered_set>
#include <utility>

namespace gvi::detail {
namespace {

constexpr std::string_view no_break_space = "\u00a0";

constexpr bool is_white(char c) { return c == ' ' || (c >= '\t' && c <= '\r'); }
constexpr unsigned byte_of(char c) { return static_cast<unsigned char>(c); }
constexpr bool is_continuation(char c) { return (byte_of(c) & 0xc0U) == 0x80U; }

/// Lower case for the alphabets that UTF-8 writes in two bytes.
unsigned lower_case(unsigned point) {
  const bool latin = point >= 0xc0 && point <= 0xde && point != 0xd7;
  const bool greek = point >= 0x391 && point <= 0x3a9;
  const bool cyrillic = point >= 0x410 && point <= 0x42f;
  if (latin || greek || cyrillic) return point + 0x20;
  return point >= 0x400 && point <= 0x40f ? point + 0x50 : point;
}

/// Appends a two-byte character. An accented Latin-1 letter is written as its base and a combining
/// accent, as macOS often stores it, so that both forms compare equal.
void append_decomposed(std::string& text, unsigned point) {
  constexpr std::string_view bases = "aaaaaa ceeeeiiii nooooo  uuuuy y";    // from U+00E0
  constexpr std::string_view accents = "01238: W01280128 301238  01281 8";  // '0' is U+0300
  if (point >= 0xe0 && point <= 0xff && bases[point - 0xe0] != ' ') {
    text += bases[point - 0xe0];
    point = 0x300 + byte_of(accents[point - 0xe0]) - '0';
  }
  text += static_cast<char>(0xc0U | (point >> 6U));
  text += static_cast<char>(0x80U | (point & 0x3fU));
}

/// Names also match across "unit_price" and "Unit Price".
std::string name_key(std::string name) {
  std::ranges::replace(name, '_', ' ');
  return fold(name);
}

}  // namespace

std::string_view trim(std::string_view text) {
  while (!text.empty()) {
    if (is_white(text.front())) {
      text.remove_prefix(1);
    } else if (is_white(text.back())) {
      text.remove_suffix(1);
    } else if (text.ends_with(no_break_space)) {
      text.remove_suffix(no_break_space.size());
    } else if (!take_prefix(text, no_break_space)) {
      break;
    }
  }
  return text;
}

std::string fold(std::string_view text) {
  text = trim(text);
  std::string folded;
  while (!text.empty()) {
    const unsigned lead = byte_of(text[0]);
    if (is_white(text[0]) || text.starts_with(no_break_space)) {
      folded += ' ';
      text = trim(text);
    } else if (lead >= 0xc2 && lead < 0xe0 && text.size() > 1 && is_continuation(text[1])) {
      append_decomposed(folded, lower_case(((lead & 0x1fU) << 6U) | (byte_of(text[1]) & 0x3fU)));
      text.remove_prefix(2);
    } else {
      folded += static_cast<char>(lead >= 'A' && lead <= 'Z' ? lead + 0x20 : lead);
      text.remove_prefix(1);
    }
  }
  return folded;
}

std::string in_quotes(std::string_view text) {
  size_t length = std::min<size_t>(60, text.size());
  while (length > 0 && length < text.size() && is_continuation(text[length])) --length;
  std::string shown(text.substr(0, length));
  std::ranges::replace_if(shown, [](char c) { return byte_of(c) < 0x20 || c == 0x7f; }, ' ');
  return '"' + shown + (shown.size() < text.size() ? "...\"" : "\"");
}

std::string listed(const std::vector<std::string>& names) {
  constexpr size_t most = 12;
  std::string list;
  for (size_t i = 0; i < std::min(most, names.size()); ++i) {
    if (i > 0) list += ", ";
    list += in_quotes(names[i]);
  }
  if (names.size() > most) list += " and " + std::to_string(names.size() - most) + " more";
  return list;
}

std::string counted(size_t count, std::string_view noun) {
  return std::to_string(count) + ' ' + std::string(noun) + (count == 1 ? "" : "s");
}

std::vector<std::string> distinct_names(std::vector<std::string> names) {
  std::unordered_set<std::string> taken;
  std::unordered_map<std::string, size_t> repeats;
  for (std::string& name : names) {
    const std::string written = name.empty() ? std::to_string(taken.size() + 1) : name;
    for (name = written; !taken.insert(name).second;)
      name = written + " (" + std::to_string(++repeats[written] + 1) + ")";
  }
  return names;
}

std::string at_line(const std::string& source, int64_t line) {
  if (source == columns_source) return "row " + std::to_string(line - 1) + " (from 0)";
  return source + ", line " + std::to_string(line);
}

void refuse_at(const std::string& where, const std::string& what) {
  throw std::invalid_argument(where + ": " + what);
}

NameIndex::NameIndex(std::string source, std::vector<std::string> names)
    : source_(std::move(source)), names_(std::move(names)) {
  for (size_t column = 0; column < names_.size(); ++column) {
    exact_.emplace(names_[column], column);
    const auto [entry, is_new] = folded_.emplace(name_key(names_[column]), column);
    if (!is_new) entry->second.reset();
  }
}

std::optional<size_t> NameIndex::find(const std::string& name) const {
  if (const auto entry = exact_.find(name); entry != exact_.end()) return entry->second;
  const auto entry = folded_.find(name_key(name));
  return entry == folded_.end() ? std::nullopt : entry->second;
}

size_t NameIndex::choose(const std::string& choice, std::string_view option) const {
  if (const auto column = find(choice)) return *column;
  const std::string_view digits = trim(choice);
  size_t number = 0;
  const char* begin = digits.data();
  const char* end = begin + digits.size();
  const char* stop = std::from_chars(begin, end, number).ptr;
  if (stop == end && number >= 1 && number <= names_.size()) return number - 1;
  refuse_at(source_, std::string(option) + " names " + in_quotes(choice) +
                         ", but the columns are " + listed(names_));
}

std::vector<size_t> NameIndex::choose(const std::vector<std::string>& choices,
                                      std::string_view option) const {
  std::vector<size_t> columns;
  for (const std::string& list : choices) {
    for (size_t start = 0; start <= list.size();) {
      // The longest name that starts here, or else all up to the next comma.
      size_t end = std::min(list.find(',', start), list.size());
      for (size_t later = end; later < list.size() && later - start < 1000;) {
        later = std::min(list.find(',', later + 1), list.size());
        if (find(list.substr(start, later - start))) end = later;
      }
      if (end > start || list.empty())
        columns.push_back(choose(list.substr(start, end - start), option));
      start = end + 1;
    }
  }
  return columns;
}

}  // namespace gvi::detail
