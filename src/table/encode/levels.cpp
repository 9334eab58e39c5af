#include "table/encode/levels.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <unordered_map>

#include "base/parse.hpp"

namespace gvi::detail {
namespace {

/// Whether people write this category in several ways, as they do a word or a whole number.
bool has_spellings(const Category& category, Matching matching) {
  const std::string& text = category.label;
  if (const auto number = parse_double(category.key)) {
    const bool is_code = (text.size() > 1 && text[0] == '0' && is_digit(text[1])) ||
                         std::ranges::any_of(text, is_letter);
    return *number == std::floor(*number) && !is_code;
  }
  return (text.size() > 1 && parse_boolean(text).has_value()) ||
         (matching != Matching::exact && is_ordinary_word(text));
}

/// Each text of the column, under its key and in order of appearance.
auto count_texts(const TableData& table, size_t column, RowList rows) {
  std::map<std::string, std::vector<Category>> groups;
  std::unordered_map<std::string, std::pair<std::vector<Category>*, size_t>> places;
  for (const size_t row : rows) {
    if (table.columns[column][row].is_missing()) continue;
    const auto [place, is_new] = places.try_emplace(table.written(row, column));
    auto& [group, index] = place->second;
    if (is_new) {
      const std::string key = spelling_key(table, row, column);
      group = &groups[key];
      index = group->size();
      group->push_back({.key = key, .label = place->first});
    }
    (*group)[index].share += 1;
  }
  return groups;
}

}  // namespace

std::string spelling_key(const TableData& table, size_t row, size_t column) {
  const Cell cell = table.columns[column][row];
  if (cell.is_number()) return shortest_text(cell.number());
  const auto number = parse_number(table.text(cell), table.decimal);
  const bool is_exact = number && number->unit.empty() && std::abs(number->value) < 1e15;
  return is_exact ? shortest_text(number->value) : fold(table.text(cell));
}

Levels count_levels(const TableData& table, size_t column, RowList rows, Matching matching) {
  auto groups = count_texts(table, column, rows);
  const auto is_word = [](const auto& group) {
    return !parse_double(group.first) && !is_missing(group.second[0].label);
  };
  const bool has_missing_words =
      table.label_types[column].empty() &&
      (matching != Matching::exact || std::ranges::none_of(groups, is_word));
  const auto is_spelling = [&](const Category& c) { return has_spellings(c, matching); };
  Levels levels;
  for (auto& [key, group] : groups) {
    std::erase_if(group,
                  [&](const Category& c) { return has_missing_words && is_missing(c.label); });
    const auto has_same_letters = [&first = group](const Category& c) {
      return normalised(c.label) == normalised(first[0].label);
    };
    const bool is_one =
        group.size() < 2 || matching == Matching::keys ||
        (matching == Matching::spellings &&
         (std::ranges::all_of(group, is_spelling) || std::ranges::all_of(group, has_same_letters)));
    if (auto& example = is_one ? levels.merged : levels.kept_apart;
        group.size() > 1 && example.empty())
      example = {group[0].label, group[1].label};
    for (size_t k = 0; k < group.size(); ++k) {
      levels.cells += static_cast<size_t>(group[k].share);
      if (is_one && k > 0) levels.categories.back().share += group[k].share;
      if (!is_one || k == 0) levels.categories.push_back(group[k]);
    }
    if (!is_one)
      std::ranges::sort(std::span(levels.categories).last(group.size()), {}, &Category::label);
  }
  const auto value = [](const Category& c) { return parse_double(c.key); };
  if (std::ranges::all_of(levels.categories, [&](const auto& c) { return value(c).has_value(); }))
    std::ranges::stable_sort(levels.categories, std::less(), value);
  // Where spelling tells some values apart, a new spelling of a code is a new value.
  const bool is_strict = matching == Matching::exact || !levels.kept_apart.empty();
  std::unordered_map<std::string, int> uses;
  for (const Category& category : levels.categories) ++uses[category.key];
  for (Category& category : levels.categories) {
    const bool is_merged = groups[category.key].size() > 1;
    if (uses[category.key] > 1 || (is_strict && !is_merged && !is_spelling(category)))
      category.key.clear();
  }
  return levels;
}

std::pair<size_t, size_t> count_distinct(const TableData& table, size_t column, RowList rows) {
  std::vector<size_t> hashes;
  for (const size_t row : rows) {
    const Cell cell = table.columns[column][row];
    if (cell.is_number()) hashes.push_back(std::hash<double>()(cell.number()));
    if (cell.is_text() && !is_missing(table.text(cell)))
      hashes.push_back(std::hash<std::string_view>()(table.text(cell)));
  }
  std::ranges::sort(hashes);
  return {std::ranges::unique(hashes).begin() - hashes.begin(), hashes.size()};
}

}  // namespace gvi::detail
