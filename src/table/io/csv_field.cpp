#include "gvi/data/output.hpp"

#include "table/cell/text.hpp"
#include "table/cell/values.hpp"

namespace gvi::detail {
namespace {

bool starts_formula(std::string_view text) {
  if (text.starts_with('\t') || text.starts_with('\r')) return true;
  text = trim(text);
  if (text.starts_with('=') || text.starts_with('@')) return true;
  if (!text.starts_with('+') && !text.starts_with('-')) return false;
  for (const Decimal decimal : {Decimal::point, Decimal::comma}) {
    const auto number = parse_number(text, decimal);
    if (number && (number->unit.empty() || number->unit == "%")) return false;
  }
  return true;
}

}  // namespace
}  // namespace gvi::detail

std::string gvi::csv_field(std::string_view text, bool guard_formulas) {
  const bool needs_quotes = text.find_first_of(",;\t\"\r\n") != std::string_view::npos ||
                            detail::trim(text) != text || text.starts_with('#');
  std::string field;
  if (needs_quotes) field += '"';
  if (guard_formulas && detail::starts_formula(text)) field += '\'';
  for (const char c : text) field.append(c == '"' ? 2 : 1, c);
  if (needs_quotes) field += '"';
  return field;
}
