#include <rapidcheck.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <sstream>

#include "gvi/data/output.hpp"
#include "property.hpp"
#include "support.hpp"
#include "table/cell/text.hpp"
#include "table/cell/values.hpp"

namespace gvi::data_test {
namespace {

int drawn_between(int least, int most) {
  return *rc::gen::resize(100, rc::gen::inRange(least, most + 1));
}

std::string drawn_from(const Names& choices) { return *rc::gen::elementOf(choices); }

std::string drawn_text(const Names& pieces) {
  std::string text;
  for (int count = drawn_between(0, 40); count > 0; --count) text += drawn_from(pieces);
  return text;
}

std::vector<Names> drawn_rows() {
  std::vector<Names> rows{{"amount", "city", "day", "y"}};
  for (int row = drawn_between(3, 7); row > 0; --row) {
    rows.push_back({row > 3 && drawn_between(0, 3) == 0
                        ? ""
                        : std::to_string(drawn_between(-9999, 9999)) + ".2" + std::to_string(row),
                    drawn_from({"Paris", "New York", "a,b", "c;d", "5\" nail", "Zürich"}),
                    "2024-03-" + std::to_string(drawn_between(10, 31)),
                    std::to_string(drawn_between(0, 500))});
  }
  return rows;
}

struct Dialect {
  std::string delimiter = ",";
  std::string line_end = "\n";
  std::string preamble = {};
  bool decimal_comma = false;
  bool quote_all = false;
};

std::string saved(const std::vector<Names>& rows, const Dialect& dialect) {
  std::string text = dialect.preamble;
  for (const Names& row : rows) {
    for (size_t column = 0; column < row.size(); ++column) {
      std::string cell = row[column];
      if (dialect.decimal_comma) std::ranges::replace(cell, '.', ',');
      const bool quoted = dialect.quote_all || (cell.empty() && dialect.delimiter == " ") ||
                          cell.find_first_of(dialect.delimiter + '"') != std::string::npos;
      if (column > 0) text += dialect.delimiter;
      if (quoted) text += '"';
      for (const char c : cell) text.append(c == '"' ? 2 : 1, c);
      if (quoted) text += '"';
    }
    text += dialect.line_end;
  }
  return text;
}

}  // namespace

TEST_CASE("Any dialect gives the same numbers", "[data][property]") {
  check_seeded([] {
    const auto rows = drawn_rows();
    const std::string text = saved(
        rows, {.delimiter = drawn_from({",", ";", "\t", "|", " ", ", "}),
               .line_end = drawn_from({"\n", "\r\n", "\r", "\n\n"}),
               .preamble = drawn_from({"", "\xef\xbb\xbf", "# made today\n", "Annual report\n\n"}),
               .decimal_comma = drawn_between(0, 1) == 1,
               .quote_all = drawn_between(0, 1) == 1});
    RC_LOG() << text;
    RC_ASSERT(encoded(text) == encoded(saved(rows, {})));
  });
}

TEST_CASE("The size of the pieces does not change the inputs", "[data][property]") {
  check_seeded([] {
    const ScratchFile file(saved(drawn_rows(), {.delimiter = ";", .decimal_comma = true}));
    const Table whole = read_table(file.path());
    const Encoding encoding = Encoding::learn(whole, {});
    Values joined;
    TableReader reader(file.path());
    while (const auto piece = reader.next(drawn_between(1, 4))) {
      for (const double value : encoding.inputs(*piece).values) joined.push_back(value);
    }
    RC_ASSERT(joined == encoding.inputs(whole).values);
  });
}

TEST_CASE("Numbers are rounded as the standard library rounds them", "[data][property]") {
  check_seeded([](double value) {
    std::array<char, 64> digits{};
    char* end = std::to_chars(digits.data(), digits.data() + digits.size(), value * 1e-14,
                              std::chars_format::general, drawn_between(1, 17))
                    .ptr;
    const std::string text(digits.data(), end);
    double expected = 0;
    std::from_chars(digits.data(), end, expected);
    if (text.find('.') != std::string::npos)
      RC_ASSERT(detail::parse_plain_number(text, detail::Decimal::point).value() == expected);
    RC_ASSERT(detail::parse_number(text, detail::Decimal::point).value().value == expected);
  });
}

TEST_CASE("Text written as CSV reads back", "[data][property]") {
  check_seeded([] {
    const std::string text = drawn_text({"a", "é", ",", "\"", "\n", " ", "#", ";", "1"});
    const ScratchFile file("t,y\n" + csv_field(text) + ",1\n");
    const auto table = TableReader(file.path(), {.delimiter = ",", .header = true}, {"t"}).next(9);
    RC_ASSERT(table.value().kept(0, 0) == detail::trim(text));
  });
}

TEST_CASE("Any text is read or refused as bad input", "[data][property]") {
  check_seeded([] {
    const std::string text = drawn_text({"1", "2.5", "a", ",", ",", ";", "\n", "\n", "\r", "\"",
                                         " ", "#", "\xe9", "%", "NA", "1/2/2024"});
    refusal([&] { return encoded(text); });
  });
}

}  // namespace gvi::data_test
