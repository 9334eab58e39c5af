#include "table/read/read_options.hpp"

#include <stdexcept>

#include "table/cell/text.hpp"
#include "table/read/record.hpp"

namespace gvi::detail {
namespace {

[[noreturn]] void refuse_option(const std::string& option, const std::string& value,
                                const std::string& requirement) {
  throw std::invalid_argument(option + " is " + in_quotes(value) + ", but must be " + requirement);
}

}  // namespace

std::optional<char> delimiter_option(const std::string& text) {
  if (text.empty()) return std::nullopt;
  if (text == "comma") return ',';
  if (text == "semicolon") return ';';
  if (text == "pipe") return '|';
  if (text == "tab" || text == "\\t") return '\t';
  if (text == "space" || text == "whitespace") return any_spaces;
  const char c = text[0];
  const bool is_reserved = c == '"' || c == '\n' || c == '\r' || is_digit(c) || is_letter(c);
  if (text.size() == 1 && !is_reserved && static_cast<unsigned char>(c) < 0x80) return c;
  refuse_option("--delimiter", text, "comma, semicolon, tab, space, pipe or one punctuation mark");
}

Decimal decimal_option(const std::string& text) {
  if (text.empty()) return Decimal::unknown;
  if (text == "." || text == "point") return Decimal::point;
  if (text == "," || text == "comma") return Decimal::comma;
  refuse_option("--decimal", text, "point or comma");
}

DateOrder dates_option(const std::string& text) {
  if (text.empty()) return DateOrder::unknown;
  if (text == "dmy") return DateOrder::dmy;
  if (text == "mdy") return DateOrder::mdy;
  refuse_option("--dates", text, "dmy or mdy");
}

}  // namespace gvi::detail
