// Files that could be misread in silence.

#include "gvi/data/output.hpp"
#include "support.hpp"

namespace gvi::data_test {

TEST_CASE("A converter's last character is flushed, and utf8 is UTF-8", "[data]") {
  const Table table = Table::from_text("x,y\n1,cao\n2,thap\n3,cao", {.encoding = "windows-1258"});
  CHECK(Encoding::learn(table, {}).classes() == Names{"cao", "thap"});
  for (const char* name : {"utf8", "UTF_8"}) {
    CHECK(Table::from_text("é,y\n1,2\n", {.encoding = name}).names()[0] == "é");
  }
}

TEST_CASE("After decimal commas, a number that shows no mark is not guessed", "[data]") {
  const Encoding commas = Encoding::from_json(learned("a;y\n0,5;1\n2,25;2\n").to_json());
  for (const std::string cell : {"\"10,500\"", "10.500"}) {
    CHECK_THAT(refusal([&] { return commas.inputs(Table::from_text("a,note\n" + cell + ",x\n")); }),
               ContainsSubstring("--decimal"));
  }
  CHECK(commas.inputs(Table::from_text("a,note\n\"10,500\",x\n", {.decimal = ","})).values ==
        Values{10.5});
  CHECK(commas.inputs(Table::from_text("a,note\n10.500,x\n0.5,x\n")).values == Values{10.5, 0.5});
  CHECK(encoded("a,y\n10.500,1\n\"1,234\",2\n") == Values{10.5, 1234, 1, 2});
}

TEST_CASE("A known category is data, even if it looks like a comment or a total", "[data]") {
  const Encoding encoding = learned("a,y\n" + repeated("Total,1\n# 1 brand,2\n#2,3\nplain,4\n", 3));
  CHECK(encoding.input_names().size() == 4);
  const std::string text = "a,y\nplain,0\n# 1 brand,0\n# a note, really\nplain,0\nTotal,0\n";
  CHECK(Table::from_text(text, encoding.read_options()).rows() == 4);
  CHECK(Table::from_text("a\nplain\n#2\nTotal\n", encoding.read_options({.header = true})).rows() ==
        3);
  std::string log;
  CHECK(encoding.inputs(Table::from_text(text), into(log)).rows == 2);
  CHECK_THAT(log,
             ContainsSubstring("warning: text, line 3") && ContainsSubstring("line 6: \"Total\""));
  CHECK(Table::from_text("a,y\n" + repeated("pear,1\n# pear,2\nfig,3\n", 3)).rows() == 6);
}

TEST_CASE("A column past the limit on categories is not taken for an identifier", "[data]") {
  std::string text = "k,y\n";
  for (int row = 0; row < 30'003; ++row) text += "k" + std::to_string(row % 10'001) + ",1\n";
  CHECK_THAT(refusal([&] { return learned(text); }), ContainsSubstring("limit of 10000"));
}

TEST_CASE("Words that recur among numbered classes are classes", "[data]") {
  const EncodingOptions classes{.task = EncodingOptions::Task::classification};
  CHECK(learned("x,y\n" + repeated("1,1\n2,2\n3,3+\n4,None\n", 3), classes).classes().size() == 4);
  CHECK(learned("x,y\n" + repeated("1,1\n2,2\n4,None\n", 3), classes).classes().size() == 3);
  CHECK(learned("x,y\n" + repeated("1,1\n2,2\n4,-\n", 3), classes).classes().size() == 2);
  CHECK_THAT(
      refusal([&] { return learned("x,y\n" + repeated("1,1\n2,2\n", 3) + "3,oops\n", classes); }),
      ContainsSubstring("line 8"));
}

TEST_CASE("A unit after a space is not another column", "[data]") {
  const Encoding kilos = learned("weight,y\n1.5 kg,1\n2.5 kg,2\n");
  CHECK(kilos.inputs(Table::from_text("weight\n10 kg\n")).values == Values{10});
  for (const char* text : {"weight\n10 lb\n", "10 lb\n", "10 kg\n3 lb\n"}) {
    CHECK_THAT(refusal([&] { return kilos.inputs(Table::from_text(text)); }),
               ContainsSubstring("lb") || ContainsSubstring("--delimiter"));
  }
}

TEST_CASE("A name with a comma is one column, and any other comma parts two", "[data]") {
  const std::string text = "\"price, usd\",price,a,b\n1,2,3,4\n2,1,5,7\n";
  CHECK(learned(text, {.target = {"price, usd"}}).target_names() == Names{"price, usd"});
  CHECK(learned(text, {.target = {"price,a"}}).target_names() == Names{"price", "a"});
  CHECK(learned(text, {.target = {"a,price, usd"}}).target_names() == Names{"a", "price, usd"});
}

TEST_CASE("A path to an open descriptor is appended to, never replaced", "[data]") {
  const ScratchFile file("earlier\n");
  std::FILE* log = std::fopen(file.path().c_str(), "a");
  OutputFile("/dev/fd/" + std::to_string(fileno(log))).write("later\n").commit();
  std::fclose(log);
  CHECK(std::filesystem::file_size(file.path()) == 14);
}

TEST_CASE("Letter case and composed accents fold in every alphabet", "[data]") {
  const std::string rows = "ŁÓDŹ,1\nłódź,2\nŁo\u0301dz\u0301,3\nԵրևան,4\nԵՐԵՒԱՆ,5\nերևան,6\n";
  CHECK(learned("town,y\n" + rows).input_names() == Names{"town=ŁÓDŹ", "town=Երևան"});
}

TEST_CASE("Amounts are numbers, and never many categories", "[data]") {
  CHECK(encoded("a,y\n950,$1.5M\n1.5K, $ -   \n2M,$450K\n") ==
        Values{950, 1500, 2e6, 1.5e6, 0, 450e3});
  const auto table_of = [](const std::string& before, const std::string& after) {
    std::string text = "x,pay\n";
    for (int row = 0; row < 600; ++row)
      text += std::to_string(row)
                  .append(",")
                  .append(before)
                  .append(std::to_string(row % 100))
                  .append(after) +
              '\n';
    return text;
  };
  for (const EncodingOptions& options : {EncodingOptions{}, EncodingOptions{.target = {"x"}}}) {
    CHECK_THAT(refusal([&] { return learned(table_of("$", "/hr"), options); }),
               ContainsSubstring("line 2") && ContainsSubstring("\"$0/hr\" is an amount"));
  }
  CHECK_THAT(refusal([&] { return learned(table_of("Rs. ", "")); }),
             ContainsSubstring("--categorical"));
  CHECK(learned(table_of("Rs. ", ""), {.categorical = {"pay"}}).classes().size() == 100);
}

}  // namespace gvi::data_test
