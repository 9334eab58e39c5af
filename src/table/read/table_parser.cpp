#include "table/read/table_parser.hpp"

#include <map>

#include "base/messages.hpp"
#include "table/read/limits.hpp"

namespace gvi::detail {
namespace {

constexpr size_t head_bytes = size_t{1} << 18U;
constexpr size_t head_lines = 10;
constexpr size_t head_records = 1000;

std::optional<char> chosen_delimiter(const std::string& name) {
  static const std::map<std::string, char> named{
      {"comma", ','},        {"semicolon", ';'},        {"pipe", '|'}, {"tab", '\t'}, {"\\t", '\t'},
      {"space", any_spaces}, {"whitespace", any_spaces}};
  if (name.empty()) return std::nullopt;
  if (named.contains(name)) return named.at(name);
  const char c = name[0];
  const bool is_reserved = c == '"' || c == '\n' || c == '\r' || is_digit(c) || is_letter(c);
  if (name.size() == 1 && !is_reserved && is_ascii(name)) return c;
  refuse("--delimiter is ", in_quotes(name),
         ", but must be comma, semicolon, tab, space, pipe or one punctuation mark");
}

/// The delimiter that Excel's hint, a first line such as "sep=;", names.
std::optional<char> hinted_delimiter(std::string_view line) {
  take_prefix(line, "\"");
  if (!take_prefix(line, "sep=") || line.empty()) return std::nullopt;
  if (std::string_view(",;\t|").find(line[0]) == std::string_view::npos) return std::nullopt;
  return line[0];
}

std::string delimiter_name(char delimiter) {
  if (delimiter == any_spaces) return "spaces";
  return delimiter == '\t' ? "tabs" : in_quotes({&delimiter, 1});
}

}  // namespace

TableParser::TableParser(TextSource source, const ReadOptions& options,
                         const std::vector<std::string>& keep)
    : source_(std::move(source)) {
  blank_.source = source_.name();
  for (const std::string& label : options.labels) labels_.insert(fold(label));
  detect(options);
  const NameIndex index(blank_.source, blank_.names);
  kept_columns_ = index.choose(keep, "--keep");
  for (const size_t column : kept_columns_) blank_.kept_names.push_back(blank_.names[column]);
}

/// For when the unread text holds no whole record. Doubling it keeps a long line's cost linear.
void TableParser::read_more() {
  text_.erase(0, mark_.at);
  at_ -= std::exchange(mark_.at, 0);
  if (unread().size() > max_line_bytes) {
    refuse_at(at_line(blank_.source, line_), "is longer than the limit of ", max_line_bytes >> 20U,
              " MiB, or opens a quote that is never closed");
  }
  const size_t wanted = std::min(2 * unread().size(), max_line_bytes);
  while (has_more_text_ && unread().size() <= wanted && source_.fault().empty())
    has_more_text_ = source_.append_to(text_);
  if (source_.fault().empty()) return;
  for (text_ += '?'; line_length(unread()) < unread().size(); ++line_) at_ += line_length(unread());
  refuse_at(at_line(blank_.source, line_), source_.fault());
}

void TableParser::skip_line() {
  while (has_more_text_ && line_length(unread()) == unread().size()) read_more();
  at_ += line_length(unread());
  mark_ = {at_, ++line_};
}

Head TableParser::take_head() {
  const auto is_enough = [&] {
    std::string_view rest = unread();
    for (size_t line = 0; line < head_lines; ++line) rest.remove_prefix(line_length(rest));
    return unread().size() >= head_bytes && !rest.empty();
  };
  while (has_more_text_ && !is_enough()) {
    if (unread().size() > max_line_bytes && line_length(unread()) <= max_line_bytes) break;
    read_more();
  }
  return {.source = blank_.source,
          .text = unread(),
          .is_whole_file = !has_more_text_,
          .first_line = line_};
}

void TableParser::detect(const ReadOptions& options) {
  std::optional<char> delimiter = chosen_delimiter(options.delimiter);
  const int64_t skip = options.skip.value_or(0);
  if (skip < 0) refuse("--skip is ", skip, ", but must be at least 0");
  while (line_ <= skip && (has_more_text_ || !unread().empty())) skip_line();
  if (const auto hint = hinted_delimiter(take_head().text)) {
    delimiter = delimiter.value_or(*hint);
    skip_line();
  }

  const Head head = take_head();
  delimiter_ = delimiter ? *delimiter : detect_delimiter(head);
  const auto records = split_head(head, delimiter_, head_records);
  const auto [offset, line] = detect_layout(head, records, delimiter_, options, blank_);
  if (options.decimal.empty()) detect_decimal(records, delimiter_, blank_);
  blank_.split_at_spaces = delimiter_ == any_spaces;
  find_recurring_labels(head, records, offset);
  at_ += offset;
  line_ = line;
}

std::string TableParser::hash_label(std::string_view text) const {
  if (!text.starts_with('#')) return "";
  Record row;
  split_record(text.substr(0, line_length(text)), true, delimiter_, row, /*find_comments=*/false);
  const size_t width = blank_.names.size();
  return row.fields.size() >= width && row.extent() <= width ? row.fields[0].unescaped() : "";
}

/// In a first column of text, a label that starts with "#" and recurs is a category, unless it is
/// another row's label, commented out.
void TableParser::find_recurring_labels(const Head& head, const std::vector<HeadRecord>& records,
                                        size_t offset) {
  if (blank_.names.size() < 2) return;
  std::map<std::string, int> hashed;
  std::unordered_set<std::string> plain;
  for (const HeadRecord& record : records) {
    if (record.offset < offset) continue;
    if (record.is_filler(blank_.names.size())) {
      ++hashed[fold(hash_label(head.text.substr(record.offset)))];
    } else if (looks_like_value(record.fields[0].text)) {
      return;
    } else {
      plain.insert(fold(record.fields[0].text));
    }
  }
  for (const auto& [label, count] : hashed) {
    if (count > 1 && label.size() > 1 && !plain.contains(fold(label.substr(1))))
      labels_.insert(label);
  }
}

TableData TableParser::parse(size_t max_rows) {
  TableData table = blank_;
  blank_.remarks.clear();
  // One row too many is read, since a row is known to be the file's totals only once it is last.
  bool is_named_total = false;
  while (table.rows() <= max_rows && peek_row()) {
    if (line_passed_over_ > 0 && !std::exchange(has_noted_passing_, true)) {
      table.remarks.push_back(
          info("row-passed-over", at_line(table.source, line_passed_over_),
               ": passed over a row that is empty or commented out, and any later ones"));
    }
    if (table.rows() > 0 &&
        (is_named_total || (record_.extent() == 1 && !std::exchange(has_seen_note_, true))))
      refuse_inner_totals(table);
    mark_ = {at_, line_};
    append_row(table);
    is_named_total = is_first_total() && rows_read_ + table.rows() > 2;
    advance();
  }
  if (table.rows() == 0 && rows_read_ == 0)
    refuse_at(table.source,
              "has column names but no rows; if its one row is data, give --no-header");
  if (table.rows() == 0) return table;
  const bool is_last = !peek_row();
  table.clear_missing();
  sums_.add(table, table.rows() - 1);
  if (is_last && !labels_.contains(fold(table.written(table.rows() - 1, 0))) &&
      (is_named_total || sums_.match_last_row(table))) {
    table.remarks.push_back(info("totals-row", at_line(table.source, table.lines.back()),
                                 ": left out the row of totals"));
    left_out_.emplace_back(table.lines.back(), table.written(table.rows() - 1, 0));
    table.drop_last_row();
  } else if (table.rows() > max_rows) {
    table.drop_last_row();
    look_ahead(table);
  }
  rows_read_ += table.rows();
  table.left_out = std::exchange(left_out_, {});
  static_cast<Conventions&>(blank_) = table;
  return table;
}

/// Rows below the totals could be notes, averages or more data.
void TableParser::refuse_inner_totals(const TableData& table) const {
  ColumnSums sums = sums_;
  sums.add(table, table.rows() - 1);
  if (sums.match_last_row(table) && !labels_.contains(fold(table.written(table.rows() - 1, 0))))
    refuse_at(at_line(table.source, table.lines.back()),
              "holds the sums of the rows above, but is not last; remove it, and any notes below");
}

/// Reads on until the cells so far have one reading, and then goes back to the mark.
void TableParser::look_ahead(Conventions& conventions) {
  while (conventions.is_open() && !has_looked_far_) {
    has_looked_far_ = !peek_row();
    if (has_looked_far_) break;
    for (size_t column = 0; column < std::min(record_.extent(), blank_.names.size()); ++column)
      conventions.note(record_.fields[column].text, column);
    advance();
    has_looked_far_ = conventions.may_settle_later = at_ - mark_.at > max_look_ahead_bytes;
  }
  at_ = mark_.at;
  line_ = mark_.line;
}

/// Moves to the next row of data and splits it into `record_`. False at the end of the text.
bool TableParser::peek_row() {
  while (has_more_text_ || !unread().empty()) {
    if (!split_record(unread(), !has_more_text_, delimiter_, record_)) {
      if (record_.fields.size() > max_columns) return true;
      read_more();
    } else if (record_.is_filler(blank_.names.size())) {
      if (record_.fault != Record::Fault::none && record_.extent() == 0) return true;
      const std::string label = hash_label(unread());
      if (!label.empty() && labels_.contains(fold(label))) {
        split_record(unread().substr(0, line_length(unread())), true, delimiter_, record_,
                     /*find_comments=*/false);
        return true;
      }
      if (!label.empty() && left_out_.size() < 100) left_out_.emplace_back(line_, label);
      if (line_passed_over_ == 0 && is_shaped_like_row()) line_passed_over_ = line_;
      advance();
    } else {
      return true;
    }
  }
  return false;
}

/// Whether a blank or comment record has the table's cells, so that someone may count it as a row.
bool TableParser::is_shaped_like_row() const {
  const size_t width = blank_.names.size();
  if (!record_.is_comment)
    return record_.fields.size() == width && (width > 1 || record_.fields[0].is_quoted);
  return width > 1 &&
         std::cmp_equal(std::ranges::count(record_.fields[0].text, delimiter_) + 1, width);
}

void TableParser::append_row(TableData& table) {
  const size_t width = table.names.size();
  record_.check(table.source, line_);
  if (record_.fields.size() < width || record_.extent() > width) {
    const size_t count = record_.fields.size() < width ? record_.fields.size() : record_.extent();
    refuse_at(at_line(table.source, line_), "has ", counted(count, "cell"), " when split at ",
              delimiter_name(delimiter_), ", but the table has ", counted(width, "column"),
              ". If the table was misjudged, give its --delimiter, or --skip the lines above it");
  }
  table.lines.push_back(line_);
  for (size_t column = 0; column < width; ++column) {
    const Field& field = record_.fields[column];
    if (table.append_number(field.text, column)) continue;
    table.append_text(field.is_quoted ? field.unescaped() : field.text, column);
  }
  for (const size_t column : kept_columns_)
    table.kept.push_back(record_.fields[column].unescaped());
}

/// Whether this is the first row labelled "Total". In a table with several, it is a category.
bool TableParser::is_first_total() {
  const std::string_view first = record_.fields[0].text;
  if (total_line_ < line_ || first.empty() || !is_letter(first[0])) return false;
  std::string label = fold(first);
  if (label.ends_with(':')) label.pop_back();
  if (label == "total" || label == "totals" || label == "grand total") total_line_ = line_;
  return total_line_ == line_;
}

}  // namespace gvi::detail
