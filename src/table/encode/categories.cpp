#include <utf8proc.h>

#include <array>
#include <map>

#include "base/parse.hpp"
#include "table/encode/column.hpp"

namespace gvi::detail {
namespace {

using Variants = std::vector<Category>;

/// Whether people write this category in several ways, as a word, a date or a whole number.
bool has_spellings(const Category& category, Matching matching) {
  const std::string& text = category.label;
  if (const auto number = parse_double(category.key)) {
    const bool is_padded = text.size() > 1 && text[0] == '0' && is_digit(text[1]);
    return *number == std::floor(*number) && !is_padded && std::ranges::none_of(text, is_letter);
  }
  return category.key.starts_with('\t') || (text.size() > 1 && parse_boolean(text).has_value()) ||
         (matching != Matching::exact && is_ordinary_word(text));
}

bool are_one(const Variants& texts, Matching matching) {
  if (texts.size() < 2 || matching != Matching::spellings)
    return texts.size() < 2 || matching == Matching::keys;
  const std::string letters = normalised(texts[0].label);
  return std::ranges::all_of(texts, [&](const auto& c) { return has_spellings(c, matching); }) ||
         std::ranges::all_of(texts, [&](const auto& c) { return normalised(c.label) == letters; });
}

/// Formats 1 and 2 folded only Latin-1, Greek and Cyrillic, and decomposed only the first.
std::string format_2_key(std::string_view text) {
  std::string key;
  while (!text.empty()) {
    int32_t c = take_character(text);
    if (c < 0x100 || (c >= 0x391 && c <= 0x3a9) || (c >= 0x400 && c <= 0x42f))
      c = utf8proc_tolower(c);
    std::array<utf8proc_uint8_t, 4> bytes{};
    const std::string letter(bytes.data(), bytes.data() + utf8proc_encode_char(c, bytes.data()));
    key += !trim(letter).empty() ? (c < 0x100 ? normalised(letter) : letter)
           : key.ends_with(' ')  ? ""
                                 : " ";
  }
  return std::string(trim(key));
}

/// Each text of the column, under its key and in order of appearance.
std::map<std::string, Variants> count_texts(const ColumnView& column, Matching matching,
                                            bool drops_missing) {
  std::map<std::string, Variants> groups;
  std::unordered_map<std::string, std::pair<Variants*, size_t>> places;
  for (const size_t row : column.rows) {
    if (column.cell(row).is_missing()) continue;
    const auto [place, is_new] = places.try_emplace(column.written(row));
    auto& [group, index] = place->second;
    if (is_new && !(drops_missing && is_missing(place->first))) {
      const std::string key = spelling_key(column, row);
      group = &groups[matching == Matching::keys && !parse_double(key) ? format_2_key(place->first)
                                                                       : key];
      index = group->size();
      group->push_back({.key = key, .label = place->first});
    }
    if (group != nullptr) (*group)[index].share += 1;
  }
  return groups;
}

}  // namespace

std::string spelling_key(const ColumnView& column, size_t row) {
  if (column.cell(row).is_number()) return shortest_text(column.cell(row).number());
  const auto number = parse_number(column.text(row), column.table.decimal);
  const bool is_exact = number && number->unit.empty() && std::abs(number->value) < 1e15;
  if (const auto date = parse_date(column.text(row), DateOrder::unknown))
    return '\t' + shortest_text(*date);  // no folded text has a tab
  return is_exact ? shortest_text(number->value) : fold(column.text(row));
}

std::vector<Category> count_categories(const ColumnView& column, Matching matching,
                                       const OnMessage& tell) {
  const auto is_word = [&](size_t row) {
    return !is_missing(column.text(row)) && !parse_double(spelling_key(column, row));
  };
  const bool is_exact = matching == Matching::exact;
  auto groups = count_texts(
      column, matching,
      column.label_type().empty() && !(is_exact && std::ranges::any_of(column.rows, is_word)));
  // Where spelling tells some values apart, a new spelling of a code is a new value.
  const bool is_strict = is_exact || std::ranges::any_of(groups, [&](const auto& group) {
                           return !are_one(group.second, matching);
                         });
  std::vector<std::pair<std::optional<double>, Category>> valued;
  std::set<bool> noted;
  for (auto& [key, texts] : groups) {
    const bool is_one = are_one(texts, matching);
    if (texts.size() > 1 && !is_exact && noted.insert(is_one).second) {
      tell(column.note(is_one ? "merged-spellings" : "spellings-kept-apart", "spellings such as ",
                       listed({texts[0].label, texts[1].label}), " count as ",
                       is_one ? "one category" : "two categories"));
    }
    const bool is_exact_text =
        !is_one || (is_strict && texts.size() == 1 && !has_spellings(texts[0], matching));
    for (; is_one && texts.size() > 1; texts.pop_back()) texts[0].share += texts.back().share;
    std::ranges::sort(texts, {}, &Category::label);
    for (Category& category : texts) {
      if (is_exact_text) category.key.clear();
      valued.emplace_back(parse_double(key), category);
    }
  }
  const auto value = [](const auto& entry) { return entry.first; };
  if (std::ranges::count(valued, std::optional<double>(), value) == 0)
    std::ranges::stable_sort(valued, std::less(), value);
  std::vector<Category> categories(valued.size());
  std::ranges::transform(valued, categories.begin(),
                         [](const auto& entry) { return entry.second; });
  return categories;
}

}  // namespace gvi::detail
