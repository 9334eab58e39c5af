#include "table/cell/text.hpp"

#include <utf8proc.h>

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <memory>
#include <unordered_set>
#include <utility>

namespace gvi::detail {
namespace {

constexpr std::string_view no_break_space = "\u00a0";

constexpr bool is_white(char c) { return c == ' ' || (c >= '\t' && c <= '\r'); }
constexpr unsigned byte_of(char c) { return static_cast<unsigned char>(c); }
constexpr bool is_continuation(char c) { return (byte_of(c) & 0xc0U) == 0x80U; }
const uint8_t* bytes_of(std::string_view text) {
  return reinterpret_cast<const uint8_t*>(text.data());
}

/// `text` with single plain spaces, and mapped by utf8proc's `options` unless it is ASCII.
std::string mapped(std::string_view text, unsigned options) {
  std::string spaced;
  for (text = trim(text); !text.empty();) {
    const bool is_space = is_white(text[0]) || text.starts_with(no_break_space);
    spaced += is_space ? ' ' : text[0];
    text = is_space ? trim(text) : text.substr(1);
  }
  if (is_ascii(spaced)) return spaced;
  utf8proc_uint8_t* result = nullptr;
  const auto size = utf8proc_map(bytes_of(spaced), std::ssize(spaced), &result,
                                 static_cast<utf8proc_option_t>(options));
  const std::unique_ptr<void, decltype(&std::free)> owner(result, &std::free);
  return size < 0 ? spaced : std::string(result, result + size);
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

bool is_ascii(std::string_view text) {
  unsigned bits = 0;
  for (const char c : text) bits |= byte_of(c);
  return bits < 0x80;
}

int32_t take_character(std::string_view& text) {
  int32_t character = -1;
  const auto size = utf8proc_iterate(bytes_of(text), std::ssize(text), &character);
  text.remove_prefix(size < 0 ? 1 : static_cast<size_t>(size));
  return character;
}

std::string normalised(std::string_view text) { return mapped(text, UTF8PROC_DECOMPOSE); }

std::string fold(std::string_view text) {
  std::string folded = mapped(text, UTF8PROC_DECOMPOSE | UTF8PROC_COMPAT | UTF8PROC_CASEFOLD);
  for (char& c : folded) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c + ('a' - 'A')) : c;
  return folded;
}

bool is_ordinary_word(std::string_view text) {
  std::string shape;  // 'A' for a capital, 'a' for a small letter, and ' ' for anything else
  std::u32string letters;
  while (!text.empty()) {
    const int32_t character = take_character(text);
    if (utf8proc_category(character) == UTF8PROC_CATEGORY_MN) continue;  // an accent
    shape += utf8proc_isupper(character) != 0 ? 'A' : utf8proc_islower(character) != 0 ? 'a' : ' ';
    if (shape.back() != ' ') letters += static_cast<char32_t>(utf8proc_tolower(character));
  }
  const auto has = [&](const char* part) { return shape.find(part) != std::string::npos; };
  const bool is_regular = !has("a") || !(has("AA") || has("aA"));
  const size_t runs = std::ranges::unique(letters).begin() - letters.begin();
  return is_regular && (has("AAA") || has("Aaa") || has("aaa")) && 2 * runs > letters.size();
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
  for (size_t i = 0; i < std::min(most, names.size()); ++i)
    list += (i > 0 ? ", " : "") + in_quotes(names[i]);
  if (names.size() > most) list += " and " + std::to_string(names.size() - most) + " more";
  return list;
}

std::string counted(size_t count, std::string_view noun) {
  return std::to_string(count) + ' ' + std::string(noun) + (count == 1 ? "" : "s");
}

std::vector<std::string> distinct_names(std::vector<std::string> names) {
  const std::unordered_set<std::string> given(names.begin(), names.end());
  std::unordered_set<std::string> taken;
  std::unordered_map<std::string, size_t> repeats;
  for (std::string& name : names) {
    std::string written = name.empty() ? std::to_string(taken.size() + 1) : name;
    if (name.empty() && given.contains(written)) written.insert(0, "column ");
    for (name = written; !taken.insert(name).second;)
      name = text(written, " (", ++repeats[written] + 1, ")");
  }
  return names;
}

std::string at_line(const std::string& source, int64_t line) {
  if (source == columns_source) return "row " + std::to_string(line - 1) + " (from 0)";
  return source + ", line " + std::to_string(line);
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
  refuse_at(source_, option, " names ", in_quotes(choice), ", but the columns are ",
            listed(names_));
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
