#include <array>
#include <iomanip>
#include <sstream>

#include "support.hpp"

namespace gvi::data_test {
namespace {

/// Rows of a region and two normal deviates, and then `label` with their sums, rounded afterwards.
std::string with_totals(const std::string& label, double mean, const std::string& sign,
                        unsigned seed) {
  std::mt19937 random(seed);
  std::normal_distribution normal(mean, 1.0);
  std::ostringstream text;
  text << std::fixed << std::setprecision(3) << "region,x,y\n";
  std::array<double, 2> sums{};
  for (int row = 0; row < 80; ++row) {
    const std::array values{normal(random), normal(random)};
    text << (row % 2 == 0 ? "north," : "south,") << values[0] << ',' << sign << values[1] << '\n';
    sums = {sums[0] + values[0], sums[1] + values[1]};
  }
  text << label << ',' << sums[0] << ',' << sign << sums[1] << '\n';
  return text.str();
}

}  // namespace

TEST_CASE("A last row of sums is left out, whatever its label", "[data]") {
  const std::string label = GENERATE("Summe", "合計", "");
  const std::string text = with_totals(label, GENERATE(0, 10), GENERATE("", "$"), GENERATE(1, 2));
  CHECK(Table::from_text(text).rows() == 80);
  const ScratchFile file(text);
  TableReader reader(file.path());
  int64_t rows = 0;
  std::string log;
  while (const auto chunk = reader.next(40)) rows += learned(text).inputs(*chunk, into(log)).rows;
  CHECK(rows == 80);
  CHECK_THAT(log, ContainsSubstring("line 82: left out the row of totals"));
}

TEST_CASE("Totals may have a label among numbers, and means beside them", "[data]") {
  CHECK(Table::from_text("id,x,y\n" + repeated("1,2,30\n2,4,51\n", 10) + "All,3,810\n").rows() ==
        20);
}

TEST_CASE("A last row of data that happens to be a sum stays", "[data]") {
  CHECK(Table::from_text("x,y\n1,2\n2,4\n3,6\n").rows() == 3);
  CHECK(Table::from_text("x,y\n" + repeated("1,-1\n-1,1\n", 50) + "1,-1\n1,-1\n").rows() == 102);
  std::string doubling = "n,y\n";
  for (int k = 0; k < 25; ++k) doubling += std::to_string(1 << k) + ",1\n";
  CHECK(Table::from_text(doubling).rows() == 25);
}

TEST_CASE("Totals above a footer are refused with their line", "[data]") {
  const std::string text = GENERATE(with_totals("Total", 10, "", 1) + "Average,10,10\n",
                                    with_totals("Summe", 10, "", 1) + "Quelle: Amt,,\n");
  CHECK_THAT(refusal([&] { return Table::from_text(text); }),
             ContainsSubstring("line 82") && ContainsSubstring("sums"));
}

}  // namespace gvi::data_test
