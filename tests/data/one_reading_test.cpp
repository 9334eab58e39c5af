// A file that is read in chunks has the one reading that it has as a whole.

#include <algorithm>

#include "support.hpp"
#include "table/read/limits.hpp"

namespace gvi::data_test {
namespace {

Values in_chunks(const Encoding& encoding, const std::string& text, int64_t rows) {
  const ScratchFile file(text);
  TableReader reader(file.path());
  Values values;
  while (const auto chunk = reader.next(rows)) {
    for (const double value : encoding.inputs(*chunk).values) values.push_back(value);
  }
  return values;
}

}  // namespace

TEST_CASE("A late cell settles the order of the dates before it", "[data]") {
  const Encoding day_first = learned("d,y\n31/01/1970,1\n01/02/1970,2\n");
  for (const char mark : {'/', '.'}) {
    std::string text = "d\n" + repeated("01/02/1970\n", 30'000) + "01/13/1970\n";
    std::ranges::replace(text, '/', mark);
    Values expected(30'000, 86400);
    expected.push_back(12 * 86400);
    CHECK(in_chunks(day_first, text, 4096) == expected);
  }
}

TEST_CASE("A column's own late date outweighs another column's order", "[data]") {
  const Encoding encoding = learned("a,b,y\n1970-01-01,1970-01-01,1\n1971-01-01,1971-01-01,2\n");
  const std::string text =
      "a,b\n" + repeated("13/01/1970,01/02/1970\n", 2000) + "13/01/1970,01/13/1970\n";
  CHECK(in_chunks(encoding, text, 100)[1] == 86400);
}

TEST_CASE("A late cell settles the decimal mark of the numbers before it", "[data]") {
  const std::string text = "a;b\n" + repeated("1.234;x\n", 2000) + "0,5;x\n";
  const Values values = in_chunks(learned("a,y\n1,1\n2,2\n"), text, 100);
  CHECK(values.front() == 1234);
  CHECK(values.back() == 0.5);
}

TEST_CASE("Dates that stay open for too long are refused in the first chunk", "[data]") {
  const Encoding day_first = learned("d,y\n31/01/1970,1\n01/02/1970,2\n");
  const std::string row = "01/02/1970," + std::string(1U << 16U, 'x') + '\n';
  const ScratchFile file("d,note\n" + repeated(row, 9 + detail::max_look_ahead_bytes / row.size()));
  TableReader reader(file.path(), {.delimiter = ","});
  CHECK_THAT(refusal([&] { return day_first.inputs(reader.next(2).value()); }),
             ContainsSubstring("line 2") && ContainsSubstring("--dates"));
}

TEST_CASE("A first row that could be names or data is asked about", "[data]") {
  const std::string text = GENERATE("0,1,2,3\n" + repeated("7,8,9,5\n4,6,2,8\n", 9),
                                    "ann,,Leeds\n" + repeated("bo,31,York\ncy,42,Hull\n", 9),
                                    "NA,ann\n" + repeated("31,bo\n42,cy\n", 9));
  CHECK_THAT(refusal([&] { return Table::from_text(text); }), ContainsSubstring("--no-header"));
  CHECK(Table::from_text(text, {.header = false}).rows() == 19);
}

TEST_CASE("Dates that could start with a short year are asked about", "[data]") {
  const std::string text = "d,y\n24-01-01,1\n24-01-31,2\n";
  CHECK_THAT(refusal([&] { return encoded(text); }), ContainsSubstring("--dates ymd"));
  const Encoding encoding = Encoding::learn(Table::from_text(text, {.dates = "ymd"}), {});
  CHECK(encoding.inputs(Table::from_text("d\n24-01-02\n")).values == Values{19724 * 86400.0});
  CHECK(encoded("d,y\n01-01-24,1\n31-01-24,2\n")[1] == 19753 * 86400.0);
}

}  // namespace gvi::data_test
