// Which cells are one category.

#include <cmath>

#include "support.hpp"

namespace gvi::data_test {
namespace {

/// A column in which each of `cells` stands three times.
std::string table_of(const Names& cells) {
  std::string rows;
  for (const std::string& cell : cells) rows += '"' + cell + "\",1\n";
  return "v,y\n" + repeated(rows, 3);
}

Values inputs_for(const Encoding& encoding, const std::string& cell) {
  return encoding.inputs(Table::from_text("v,z\n" + cell + ",0\n")).values;
}

}  // namespace

TEST_CASE("Spellings of one value are one category", "[data]") {
  Names cells =
      GENERATE(Names{"Red", "red ", "RED", "ｒｅｄ"}, Names{"New  York", "NEW YORK", "New york"},
               Names{"Rio de Janeiro", "RIO DE JANEIRO"}, Names{"No", "no"}, Names{"7", "7.0"},
               Names{"A  b", "A b"});
  CAPTURE(cells);
  cells.insert(cells.end(), {"other", "third", "fourth"});
  CHECK(learned(table_of(cells)).input_names().size() == 4);
}

TEST_CASE("Values that differ only in case or padding stay distinct", "[data]") {
  Names cells = GENERATE(Names{"AA", "Aa", "aa"}, Names{"mW", "MW"}, Names{"AABB", "aabb"},
                         Names{"MWh", "mWh"}, Names{"AAA", "Aaa"}, Names{"A", "a"},
                         Names{"gene AA", "gene Aa", "gene aa"}, Names{"1.1", "1.10"},
                         Names{"1", "01"}, Names{"20", "2E1"});
  CAPTURE(cells);
  cells.insert(cells.end(), {"other", "third", "fourth"});
  const Encoding encoding = Encoding::from_json(learned(table_of(cells)).to_json());
  REQUIRE(encoding.input_names().size() == cells.size());
  for (const std::string& cell : cells) {
    const Values inputs = inputs_for(encoding, cell);
    CHECK(encoding.input_names().at(std::ranges::find(inputs, 1.0) - inputs.begin()) ==
          "v=" + cell);
  }
}

TEST_CASE("A new spelling of a code is unseen where case tells values apart", "[data]") {
  CHECK(inputs_for(learned(table_of({"AA", "Aa"})), "aa") == Values{0.5, 0.5});
  CHECK(inputs_for(learned(table_of({"CA", "NY"})), "ny") == Values{0, 1});
}

TEST_CASE("A column in --categorical keeps its values exactly", "[data]") {
  const auto names = [](const Names& cells) {
    return learned(table_of(cells), {.categorical = {"v"}}).input_names();
  };
  CHECK(names({"red", "Red", "NA", ""}) == Names{"v=NA", "v=Red", "v=red"});
  CHECK(names({"1.10", "1.1", "01", "1", "NA"}) == Names{"v=01", "v=1", "v=1.1", "v=1.10"});
  const Encoding codes = learned(table_of({"1", "2.5"}), {.categorical = {"v"}});
  CHECK(inputs_for(codes, "1.0") == Values{1, 0});
  CHECK(inputs_for(codes, "2.50") == Values{0.5, 0.5});
}

TEST_CASE("Labels in memory are exact, and only a null is missing", "[data]") {
  Column::Labels labels;
  for (int i = 0; i < 3; ++i) labels.insert(labels.end(), {"a", "a ", "", "NA", std::nullopt});
  const Table table = Table::from_columns({{"x", labels}, {"y", labels}});
  const Encoding encoding = Encoding::learn(table, {});
  CHECK(encoding.classes() == Names{"", "a", "a ", "NA"});
  const Values targets = encoding.targets(table).values;
  CHECK(Values(targets.begin(), targets.begin() + 4) == Values{1, 2, 0, 3});
  CHECK(std::isnan(targets[4]));
}

TEST_CASE("Letters are booleans only as one pair", "[data]") {
  CHECK(learned(table_of({"T", "F", "N"})).input_names() == Names{"v=F", "v=N", "v=T"});
  CHECK(learned(table_of({"F", "N"})).input_names() == Names{"v=F", "v=N"});
  CHECK(inputs_for(learned(table_of({"Y", "n", "yes"})), "N") == Values{0});
  const Encoding flags = Encoding::from_json(learned(table_of({"T", "F"})).to_json());
  CHECK(inputs_for(flags, "yes") == Values{1});
  CHECK_THAT(refusal([&] { return inputs_for(flags, "N"); }),
             ContainsSubstring("neither true nor false"));
}

TEST_CASE("Categories of one or two rows are pooled, and their text is not kept", "[data]") {
  const std::string common = table_of({"red", "blue"});
  const std::string text = common + "secret1,1\nsecret1,1\nsecret2,1\n";
  const Encoding pooled = Encoding::from_json(learned(text).to_json());
  CHECK(pooled.input_names() == Names{"v=blue", "v=red", "v=(rare)"});
  CHECK(inputs_for(pooled, "secret2") == Values{0, 0, 1});
  CHECK(inputs_for(pooled, "new") == Values{0, 0, 1});
  CHECK(inputs_for(pooled, "NA") == Values(3, 1.0 / 3));
  CHECK_THAT(pooled.to_json(), !ContainsSubstring("secret"));
  CHECK(inputs_for(learned(common + "secret,1\n"), "secret") == Values{0.5, 0.5});
  CHECK(learned(text, {.categorical = {"v"}}).input_names().size() == 4);
}

}  // namespace gvi::data_test
