#include <limits>

#include "support.hpp"

namespace gvi::data_test {

TEST_CASE("Columns in memory are read as a file of them is", "[table]") {
  const double nan = std::numeric_limits<double>::quiet_NaN();
  const Table table =
      Table::from_columns({{"size", Values{1.5, nan, 3, 4}},
                           {"colour", Names{"Red", " red ", "NA", "blue"}},
                           {"day", Names{"01/02/2024", "13/02/2024", "", "01/03/2024"}},
                           {"price", Names{"$1,200", "$15", "7", "$0.5"}},
                           {"size", Values{1, 2, 3, 4}}});
  const Table file = Table::from_text(
      "size,colour,day,price,size\n1.5,Red,01/02/2024,\"$1,200\",1\n, red ,13/02/2024,$15,2\n"
      "3,NA,,7,3\n4,blue,01/03/2024,$0.5,4\n");
  const Encoding encoding = Encoding::learn(table, {});
  CHECK(encoding.to_json() == Encoding::learn(file, {}).to_json());
  CHECK(encoding.inputs(table).values == encoding.inputs(file).values);
}

TEST_CASE("Every row of columns in memory is data", "[table]") {
  const Table table =
      Table::from_columns({{"", Names{"# a", "", "Total"}}, {"", Names{"1,5", "", "2"}}});
  CHECK(!table.has_header());
  const Values targets = Encoding::learn(table, {.categorical = {"1"}}).targets(table).values;
  REQUIRE(targets.size() == 3);
  CHECK(targets[0] == 1.5);
  CHECK(targets[2] == 2);
}

TEST_CASE("Bad columns in memory are refused by row", "[table]") {
  const auto refused = [](const Column& second) {
    return refusal(
        [&] { return Encoding::learn(Table::from_columns({{"x", Values{1, 2, 3}}, second}), {}); });
  };
  CHECK(refused({"y", Values{1, 2, std::numeric_limits<double>::infinity()}}) ==
        "row 2 (from 0), column \"y\": is infinite");
  CHECK(refused({"y", Names{"1", "2x", "3"}}) ==
        "row 1 (from 0), column \"y\": \"2x\" is not a number");
  for (const std::string& bad : {std::string("caf\xe9"), std::string("1\0", 2)}) {
    CHECK(refused({"y", Names{"caf\xc3\xa9", bad, "a"}}) ==
          "row 1 (from 0), column \"y\": is not UTF-8 text, or holds a zero byte");
    CHECK(refused({bad, Values{1, 2, 3}}) ==
          "the name of column 2: is not UTF-8 text, or holds a zero byte");
  }
  CHECK_THAT(refused({"y", Values{1, 2}}), ContainsSubstring("has 2 rows, but the first has 3"));
  CHECK_THAT(refusal([] { return Table::from_columns({}); }), ContainsSubstring("has 0 columns"));
}

}  // namespace gvi::data_test
