#include <map>

#include "table/read/detect.hpp"

namespace gvi::detail {
namespace {

constexpr size_t records_per_trial = 200;

/// Whether a cell looks like several that the right delimiter would have parted.
bool looks_unsplit(const Field& field) {
  std::string_view text = field.text;
  if (field.is_quoted || parse_plain_number(text, Decimal::point)) return false;
  if (text.find_first_of(",;\t| ") == std::string_view::npos) return false;
  if (looks_like_value(text)) return false;
  if (text.find_first_of(",;\t|") != std::string_view::npos) return true;
  return looks_like_value(text.substr(0, text.find(' '))) &&
         looks_like_value(text.substr(text.rfind(' ') + 1));
}

/// Whether one name stands above numbers that all have the same unit, as "10 kg" has.
bool is_one_measure(const Head& head, const std::vector<HeadRecord>& records) {
  std::string_view unit;
  for (const HeadRecord& record : records) {
    if (record.fields.size() != 2) continue;
    const std::string_view line = trim(head.text.substr(record.offset, record.bytes));
    auto number = parse_number(line, Decimal::point);
    if (!number) number = parse_number(line, Decimal::comma);
    if (!number || number->unit.empty() || (!unit.empty() && number->unit != unit)) return false;
    unit = number->unit;
  }
  return records.front().fields.size() == 1;
}

/// Zero if the delimiter does not split the head. Otherwise up to 1 for rows of equal length,
/// and up to a half for cells that look whole.
double delimiter_score(const Head& head, char delimiter) {
  auto records = split_head(head, delimiter, records_per_trial);
  const size_t width = usual_field_count(records);
  if (width < 2) return 0;
  std::erase_if(records, [&](const Record& record) { return record.is_filler(width); });
  if (delimiter == any_spaces && width == 2 && is_one_measure(head, records)) return 0;
  double regular = 0;
  double whole = 0;
  double with_values = 0;
  for (const HeadRecord& record : records) {
    if (record.fields.size() != width || record.fault == Record::Fault::text_after_quote) continue;
    regular += 1;
    whole += 1 - (static_cast<double>(std::ranges::count_if(record.fields, looks_unsplit)) /
                  static_cast<double>(width));
    const auto is_value = [](const Field& field) {
      return field.is_quoted || looks_like_value(field.text);
    };
    if (delimiter == any_spaces && std::ranges::any_of(record.fields, is_value) &&
        !is_date(trim(head.text.substr(record.offset, record.bytes)))) {
      with_values += 1;
    }
  }
  const bool is_prose = delimiter == any_spaces && 2 * with_values < regular;
  if (regular == 0 || is_prose) return 0;
  return (regular / static_cast<double>(records.size())) + (0.5 * whole / regular);
}

}  // namespace

std::vector<HeadRecord> split_head(const Head& head, char delimiter, size_t most) {
  std::vector<HeadRecord> records;
  HeadRecord record;
  record.line = head.first_line;
  while (records.size() < most && record.offset < head.text.size()) {
    const bool is_complete =
        split_record(head.text.substr(record.offset), head.is_whole_file, delimiter, record);
    if (!is_complete && !records.empty()) break;
    if (record.extent() > 0 || record.fault != Record::Fault::none) records.push_back(record);
    record.offset += record.bytes;
    record.line += record.lines;
  }
  return records;
}

size_t usual_field_count(const std::vector<HeadRecord>& records) {
  std::map<size_t, size_t> frequency;
  for (const HeadRecord& record : records) {
    if (!record.is_comment) ++frequency[record.fields.size()];
  }
  std::pair<size_t, size_t> usual;  // how often, and how many
  for (const auto& [count, times] : frequency) usual = std::max(usual, std::pair(times, count));
  return usual.second;
}

char detect_delimiter(const Head& head) {
  char best = ',';
  double best_score = 0;
  for (const char delimiter : {'\t', ';', '|', ',', any_spaces}) {
    // Spaces occur inside cells too, so they have to do clearly better.
    const double handicap = delimiter == any_spaces ? 0.001 : 0;
    const double score = delimiter_score(head, delimiter) - handicap;
    if (score <= best_score) continue;
    best = delimiter;
    best_score = score;
  }
  return best;
}

void detect_decimal(const std::vector<HeadRecord>& records, char delimiter, Conventions& table) {
  size_t points = 0;
  size_t commas = 0;
  bool in_doubt = delimiter == ';';
  for (const HeadRecord& record : records) {
    for (const Field& field : record.fields) {
      const Decimal shown = decimal_shown_by(field.text);
      if (shown == Decimal::point) ++points;
      if (shown == Decimal::comma) ++commas;
      if (delimiter != ',' && field.text.find(',') != std::string_view::npos) {
        in_doubt = in_doubt || depends_on_decimal(field.text);
      }
    }
  }
  if (commas + points > 0 || !in_doubt) table.assume_decimal(points, commas);
}

}  // namespace gvi::detail
