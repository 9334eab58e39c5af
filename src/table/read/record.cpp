#include "table/read/record.hpp"

#include <algorithm>

#include "table/cell/text.hpp"
#include "table/read/limits.hpp"

namespace gvi::detail {
namespace {

constexpr bool is_line_end(char c) { return c == '\n' || c == '\r'; }

class RecordSplitter {
 public:
  RecordSplitter(std::string_view text, char delimiter, Record& record)
      : text_(text), delimiter_(delimiter), record_(record) {}

  bool split(bool is_last, bool find_comments) {
    if (find_comments && text_.starts_with("# ")) {
      record_.is_comment = true;
      record_.fields.push_back({.text = trim(text_.substr(1, line_length(text_) - 1))});
    } else {
      while (take_field()) {
      }
    }
    record_.bytes = at_ + line_length(text_.substr(at_));
    return is_last || (record_.bytes < text_.size() && !quote_ran_out_);
  }

 private:
  /// Returns whether another field follows.
  bool take_field() {
    at_ = after_padding(at_);
    if (delimiter_ == any_spaces && ends_record(at_)) return false;
    if (record_.fields.size() > max_columns) {
      record_.fault = Record::Fault::too_many_fields;
      return false;
    }
    if (at_ == text_.size() || text_[at_] != '"' || !take_quoted()) take_bare();
    if (ends_record(at_)) return false;
    if (delimiter_ != any_spaces) ++at_;
    return true;
  }

  void take_bare() {
    const char delimiter = delimiter_;
    const char other_delimiter = delimiter == any_spaces ? '\t' : delimiter;
    size_t end = at_;
    for (; end < text_.size(); ++end) {
      const char c = text_[end];
      if (c == delimiter || (c <= '\r' && (is_line_end(c) || c == other_delimiter))) break;
    }
    std::string_view cell = text_.substr(at_, end - at_);
    if (!cell.empty() && !(is_digit(cell.back()) && cell[0] > ' ' && cell[0] <= '9')) {
      cell = trim(cell);
    }
    record_.fields.emplace_back().text = cell;
    at_ = end;
  }

  bool take_quoted() {
    size_t close = text_.find('"', at_ + 1);
    while (close != std::string_view::npos && text_.substr(close).starts_with("\"\"")) {
      close = text_.find('"', close + 2);
    }
    if (close == std::string_view::npos) {
      quote_ran_out_ = true;
      record_.fault = Record::Fault::unclosed_quote;
      return false;
    }
    const size_t end = after_padding(close + 1);
    const bool spaced = delimiter_ == any_spaces && end > close + 1;
    if (!ends_record(end) && text_[end] != delimiter_ && !spaced) {
      record_.fault = Record::Fault::text_after_quote;
      return false;
    }
    const std::string_view cell = text_.substr(at_ + 1, close - at_ - 1);
    for (size_t i = 0; i < cell.size(); ++i) {
      if (is_line_end(cell[i]) && !cell.substr(i).starts_with("\r\n")) ++record_.lines;
    }
    record_.fields.push_back({.text = trim(cell), .is_quoted = true});
    at_ = end;
    return true;
  }

  [[nodiscard]] size_t after_padding(size_t at) const {
    while (at < text_.size() && (text_[at] == ' ' || (text_[at] == '\t' && delimiter_ != '\t')))
      ++at;
    return at;
  }

  [[nodiscard]] bool ends_record(size_t at) const {
    return at == text_.size() || is_line_end(text_[at]);
  }

  std::string_view text_;
  char delimiter_;
  Record& record_;
  size_t at_ = 0;
  bool quote_ran_out_ = false;
};

}  // namespace

std::string Field::unescaped() const {
  if (text.find_first_of("\"\r") == std::string_view::npos) return std::string(text);
  std::string result;
  for (size_t at = 0; at < text.size(); ++at) {
    if (text.substr(at).starts_with("\r\n")) continue;
    result += text[at] == '\r' ? '\n' : text[at];
    if (is_quoted && text[at] == '"') ++at;
  }
  return result;
}

void Record::check(const std::string& source, int64_t line) const {
  const auto fail = [&](const auto&... what) { refuse_at(at_line(source, line), what...); };
  if (fault == Fault::unclosed_quote) fail("a quote is opened and never closed");
  if (fault == Fault::text_after_quote) {
    fail(
        "text follows a closing quote. A quote inside a quoted cell must be doubled, not written "
        "\\\" (in R, give qmethod = \"double\"), and the --delimiter must come next");
  }
  if (fields.size() > max_columns) fail("has more than the limit of ", max_columns, " columns");
}

size_t Record::extent() const {
  size_t count = fields.size();
  while (count > 0 && fields[count - 1].text.empty()) --count;
  return count;
}

size_t Record::filled() const {
  return fields.size() - std::ranges::count(fields, "", &Field::text);
}

bool Record::is_filler(size_t width) const {
  const size_t used = extent();
  if (is_comment || used == 0) return true;
  if (fields[0].is_quoted || !fields[0].text.starts_with('#')) return false;
  return fields.size() < width || (used == 1 && width > 1);
}

bool split_record(std::string_view text, bool is_last, char delimiter, Record& record,
                  bool find_comments) {
  record.fields.clear();
  record.lines = 1;
  record.is_comment = false;
  record.fault = Record::Fault::none;
  return RecordSplitter(text, delimiter, record).split(is_last, find_comments);
}

size_t line_length(std::string_view text) {
  const auto end = static_cast<size_t>(std::ranges::find_if(text, is_line_end) - text.begin());
  return std::min(text.size(), end + (text.substr(end).starts_with("\r\n") ? 2 : 1));
}

}  // namespace gvi::detail
