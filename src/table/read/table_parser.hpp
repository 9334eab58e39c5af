#pragma once

#include <unordered_set>

#include "table/read/detect.hpp"
#include "table/read/text_source.hpp"
#include "table/read/totals.hpp"

namespace gvi::detail {

/// Detects a table's layout from the start of its text, and then parses its rows on demand.
class TableParser {
 public:
  TableParser(TextSource source, const ReadOptions& options, const std::vector<std::string>& keep);

  /// Up to `max_rows` rows; none at the end of the text. Throws if the text has no rows at all.
  TableData parse(size_t max_rows);

 private:
  [[nodiscard]] std::string_view unread() const { return std::string_view(text_).substr(at_); }
  void read_more();
  void skip_line();
  Head take_head();
  void detect(const ReadOptions& options);

  void find_recurring_labels(const Head& head, const std::vector<HeadRecord>& records,
                             size_t offset);
  /// The first cell of a line that starts with "#", if the line has the table's cells; else empty.
  [[nodiscard]] std::string hash_label(std::string_view text) const;

  bool peek_row();
  void advance() {
    at_ += record_.bytes;
    line_ += record_.lines;
  }
  [[nodiscard]] bool is_shaped_like_row() const;
  void append_row(TableData& table);
  void look_ahead(Conventions& conventions);
  bool is_first_total();
  void refuse_inner_totals(const TableData& table) const;

  TextSource source_;
  std::string text_;
  size_t at_ = 0;
  int64_t line_ = 1;
  struct {
    size_t at = 0;
    int64_t line = 1;
  } mark_;  // the text from here on is kept
  bool has_more_text_ = true;

  char delimiter_ = ',';
  TableData blank_;  // a table of no rows, with what is known of the file so far
  std::vector<size_t> kept_columns_;
  std::unordered_set<std::string> labels_;  // folded first cells that make a row data
  std::vector<std::pair<int64_t, std::string>> left_out_;
  Record record_;
  ColumnSums sums_;
  size_t rows_read_ = 0;
  int64_t line_passed_over_ = 0;
  bool has_noted_passing_ = false;
  bool has_seen_note_ = false;  // a row with only its first cell
  int64_t total_line_ = INT64_MAX;
  bool has_looked_far_ = false;  // to the end of the text, or as far as is allowed
};

}  // namespace gvi::detail
