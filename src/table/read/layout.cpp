#include <span>
#include <unordered_set>

#include "base/messages.hpp"
#include "table/read/detect.hpp"

namespace gvi::detail {
namespace {

using HeadRows = std::span<const HeadRecord>;

constexpr size_t max_title_rows = 50;
constexpr size_t rows_per_vote = 100;

/// Years are the numbers that most often head a column.
bool is_year(std::string_view text) {
  return text.size() == 4 && (text.starts_with("19") || text.starts_with("20")) &&
         std::ranges::all_of(text, is_digit);
}

size_t count_values(const Record& record) {
  return static_cast<size_t>(std::ranges::count_if(record.fields, [](const Field& field) {
    return looks_like_value(field.text) && !is_year(field.text);
  }));
}

/// The number of columns that the usual rows use.
size_t used_width(HeadRows rows, size_t field_count) {
  size_t width = 0;
  for (const Record& row : rows) {
    if (row.fields.size() == field_count) width = std::max(width, row.extent());
  }
  return width;
}

/// Whether `row` is the upper row of a header of two, with gaps where its cells were merged.
bool is_group_row(const Record& row, const Record& next, size_t width) {
  const auto is_name = [](const Field& field) {
    return !looks_absent(field.text) && !looks_like_value(field.text);
  };
  const size_t index_gap = row.fields[0].text.empty() ? 1 : 0;
  return row.filled() + index_gap < width && next.extent() == width &&
         std::ranges::all_of(std::span(next.fields).first(width), is_name);
}

size_t count_title_rows(HeadRows rows, size_t width) {
  const auto has_names = [&](const Record& row) {
    const auto filled = static_cast<size_t>(std::ranges::count_if(
        row.fields, [](const Field& field) { return !looks_absent(field.text); }));
    const bool is_full = filled == width || (filled + 1 == width && row.extent() == width);
    return (is_full || (2 * filled > width && row.fields.size() >= width)) &&
           row.extent() <= width && count_values(row) == 0;
  };
  const size_t reach = std::min(rows.size() - 1, max_title_rows);
  const bool has_values = count_values(rows.back()) > 0;
  for (size_t i = 0; i < reach; ++i) {
    const Record& row = rows[i];
    if (has_names(row)) {
      return has_values && i + 1 < reach && is_group_row(row, rows[i + 1], width) ? i + 1 : i;
    }
    const bool is_data = row.fields.size() >= width && row.extent() <= width &&
                         count_values(row) > 0 && 2 * row.filled() > width;
    if (is_data || looks_like_value(row.fields[0].text)) break;
  }
  size_t titles = 0;
  while (titles < reach && rows[titles].fields.size() < width && rows[titles].extent() == 1 &&
         count_values(rows[titles]) == 0) {
    ++titles;
  }
  return titles;
}

/// What the first row looks like, column by column, against the rows below it.
struct HeaderVotes {
  size_t names = 0;       ///< Words above numbers.
  size_t years = 0;       ///< Years above numbers that are not years.
  size_t values = 0;      ///< Numbers above numbers.
  size_t repeats = 0;     ///< Words that occur again below.
  size_t gaps = 0;        ///< Missing cells above numbers.
  std::string_view word;  ///< One of the words above numbers.

  void add(std::string_view top, HeadRows below, size_t column) {
    size_t present = 0;
    size_t valued = 0;
    bool has_year = false;
    bool is_repeated = false;
    for (const Record& row : below) {
      if (column >= row.fields.size() || looks_absent(row.fields[column].text)) continue;
      const std::string_view cell = row.fields[column].text;
      ++present;
      if (looks_like_value(cell)) ++valued;
      has_year = has_year || is_year(cell);
      is_repeated = is_repeated || cell == top;
    }
    if (looks_absent(top) && 2 * valued > present && (column > 0 || !top.empty())) ++gaps;
    if (looks_absent(top)) return;
    if (looks_like_value(top)) {
      const bool is_lone_year = is_year(top) && !has_year && below.size() > 1;
      (is_lone_year ? years : values) += 1;
    } else if (2 * valued > present) {
      ++names;
      word = top;
    } else if (is_repeated) {
      ++repeats;
    }
  }
};

bool detect_header(const Head& head, HeadRows rows, size_t width) {
  const HeadRecord& first = rows.front();
  const HeadRows below = rows.subspan(1, std::min(rows.size() - 1, rows_per_vote));
  HeaderVotes votes;
  for (size_t column = 0; column < std::min(width, first.fields.size()); ++column) {
    votes.add(first.fields[column].text, below, column);
  }
  // A data frame made from an array numbers its columns from 0, after its index's blank name.
  const size_t index = first.fields[0].text.empty() ? 1 : 0;
  size_t numbered = 0;
  while (index + numbered < first.extent() &&
         first.fields[index + numbered].text == std::to_string(numbered))
    ++numbered;
  const bool is_frame = numbered > 1 - index && numbered == count_values(first);
  const bool has_index = index > 0 && std::ranges::none_of(below, [](const Record& row) {
                           return row.fields[0].text.empty();
                         });
  if (is_frame && !below.empty() && (has_index || votes.names > 0)) return true;
  if (votes.values == 0 && (votes.names > 0 || votes.years > 1)) return true;
  if (votes.names > votes.values) return true;
  const bool is_new = 2 * votes.repeats <= first.filled();
  if (votes.values == 0 && votes.years == 0 && !(is_new && votes.gaps > 0)) return is_new;
  if (votes.names == 0 && votes.values > 0 && !(is_frame && width > 2)) return false;
  refuse_at(at_line(head.source, first.line), "this row ",
            votes.word.empty() ? "" : "has " + in_quotes(votes.word) + " above numbers, and ",
            "could be column names or data; say which with --header or --no-header");
}

/// Whether the header is one name short, as R writes it above rows that start with their names.
bool has_row_names(HeadRows rows, size_t width, char delimiter) {
  const Record& header = rows.front();
  if (rows.size() < 3 || header.fields.size() + 1 != width || header.filled() + 1 != width)
    return false;
  const bool is_quoted = std::ranges::all_of(header.fields, &Field::is_quoted);
  // Unquoted, it could be a title, or the rows could be split at a space or comma within a cell.
  if (!is_quoted && (width < 3 || delimiter == ',' || count_values(header) > 0)) return false;
  std::unordered_set<std::string_view> names;
  return (count_values(rows[1]) > 0 ||
          (is_quoted && count_values(rows.back()) == 0 && width > 2)) &&
         std::ranges::all_of(rows.subspan(1), [&](const Record& row) {
           const Field& name = row.fields[0];
           const bool is_fraction = name.text.find_first_of(".,") != std::string_view::npos &&
                                    looks_like_value(name.text);
           return (name.is_quoted || !(is_quoted || is_fraction)) && names.insert(name.text).second;
         });
}

/// NumPy and gnuplot write the names as a comment just above the data.
std::optional<Record> header_in_comment(const HeadRecord& comment, const HeadRecord& first,
                                        char delimiter, size_t width) {
  if (!comment.is_comment || comment.line + 1 != first.line) return std::nullopt;
  const std::string_view text = comment.fields[0].text;
  Record names;
  split_record(text, true, delimiter, names);
  const bool fits = names.fault == Record::Fault::none && names.filled() == width &&
                    names.extent() == width && count_values(names) == 0;
  const bool is_remark = width == 1 || text.find(": ") != std::string_view::npos;
  return fits && !is_remark ? std::optional(names) : std::nullopt;
}

/// "price" above "1,5" is one column with decimal commas as much as a title above two columns.
void check_not_one_column(const Head& head, const HeadRecord& title, HeadRows rows) {
  const bool all_numbers = std::ranges::all_of(rows, [&](const HeadRecord& row) {
    return parse_number(trim(head.text.substr(row.offset, row.bytes)), Decimal::comma).has_value();
  });
  if (!all_numbers) return;
  refuse_at(at_line(head.source, title.line),
            "this could be the name of one column with commas in its numbers (give --delimiter "
            "semicolon), or a title above two columns (give --skip ",
            title.line, ")");
}

}  // namespace

std::pair<size_t, int64_t> detect_layout(const Head& head, std::vector<HeadRecord> records,
                                         char delimiter, const ReadOptions& options,
                                         TableData& table) {
  const size_t field_count = usual_field_count(records);
  size_t width = used_width(records, field_count);
  std::vector<HeadRecord> comments;
  std::erase_if(records, [&](const HeadRecord& record) {
    if (record.is_comment) comments.push_back(record);
    return record.fault == Record::Fault::none && record.is_filler(width);
  });
  if (records.empty()) refuse_at(head.source, "has no rows");

  const bool is_short = options.header != false && has_row_names(records, field_count, delimiter);
  if (is_short) records[0].fields.insert(records[0].fields.begin(), Field{});
  const size_t titles = options.skip || is_short ? 0 : count_title_rows(records, width);
  const HeadRows rows = HeadRows(records).subspan(titles);
  const HeadRecord& first = rows.front();
  first.check(head.source, first.line);
  if (titles > 0 && delimiter == ',') check_not_one_column(head, records[0], rows);
  width = std::max(first.extent(), std::min(first.fields.size(), used_width(rows, field_count)));
  if (width == 0) refuse_at(head.source, "has no rows");

  if (titles > 0) {
    table.remarks.push_back(info("title-rows", head.source, ": passed over ",
                                 counted(titles, "row"),
                                 " above the table; --skip sets where it starts"));
  }

  const bool first_is_names =
      is_short || (options.header ? *options.header : detect_header(head, rows, width));
  std::optional<Record> in_comment;
  if (options.header != false && (!first_is_names || count_values(first) == first.filled())) {
    for (const HeadRecord& comment : comments) {
      if (!in_comment) in_comment = header_in_comment(comment, first, delimiter, width);
    }
  }
  table.has_header = in_comment || first_is_names;
  const Record header = in_comment.value_or(first);
  std::vector<std::string> names(width);
  for (size_t column = 0; table.has_header && column < std::min(width, header.extent()); ++column)
    names[column] = header.fields[column].unescaped();
  table.starts_with_index = table.has_header && names[0].empty();
  table.set_columns(names, options);
  if (in_comment || !first_is_names) return {first.offset, first.line};
  return {first.offset + first.bytes, first.line + first.lines};
}

}  // namespace gvi::detail
