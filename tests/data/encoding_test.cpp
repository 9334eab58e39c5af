#include <cmath>

#include "support.hpp"

namespace gvi::data_test {
namespace {

using Task = EncodingOptions::Task;

constexpr const char* shop =
    "user_id,colour,member,day,plant,price,sales\n"
    "1,red,yes,1970-01-02,A,1,10\n"
    "2,blue,no,1970-01-03,A,,20\n"
    "3,Red,yes,1970-01-04,A,3,30\n"
    "4,green,no,1970-01-05,A,100,\n"
    "5,red,no,1970-01-06,A,8,50\n"
    "6,blue,no,1970-01-07,A,2,60\n"
    "7,blue,no,1970-01-08,A,4,70\n"
    "8,red,no,1970-01-09,A,2,80\n"
    "9,red,no,1970-01-10,A,5,90\n";

Values shop_inputs(const std::string& text, const OnMessage& on_message = {}) {
  return learned(shop).inputs(Table::from_text(text), on_message).values;
}

}  // namespace

TEST_CASE("Real columns are encoded, and what is left out is reported", "[data]") {
  std::string log;
  const Table table = Table::from_text(shop);
  const Encoding encoding = Encoding::learn(table, {}, into(log));
  CHECK(encoding.input_names() == Names{"colour=blue", "colour=red", "member", "day", "price"});
  CHECK(encoding.target_names() == Names{"sales"});
  CHECK(encoding.classes().empty());

  const Matrix inputs = encoding.inputs(table, into(log));
  REQUIRE(inputs.rows == 9);
  CHECK(Values(&inputs.values[5], &inputs.values[10]) == Values{1, 0, 0, 2 * 86400, 3});
  CHECK(std::isnan(encoding.targets(table).values[3]));
  for (const char* notice : {"\"user_id\": left out", "\"plant\": left out", "skipped 1 row",
                             "\"price\": imputed 1 missing cell", "count as one category"}) {
    CHECK_THAT(log, ContainsSubstring(notice));
  }
}

TEST_CASE("Prediction matches columns by name, or by position without a header", "[data]") {
  const Values expected{0, 1, 1, 86400, 2.5};
  CHECK(shop_inputs(" PRICE ,extra,Day,member,colour\n2.5,x,2 Jan 1970,1,RED\n") == expected);
  CHECK(shop_inputs("9,red,true,1970-01-02,A,2.5,0\n") == expected);
  CHECK(shop_inputs("9,red,true,1970-01-02,A,2.5\n") == expected);
  CHECK_THAT(refusal([] { return shop_inputs("colour,member,day\nred,no,1970-01-02\n"); }),
             ContainsSubstring("has no column \"price\""));
  CHECK_THAT(refusal([] { return shop_inputs("1,2\n"); }), ContainsSubstring("needs 7, or 6"));

  const Encoding middle = learned("1,2,3\n4,5,6\n", {.target = {"2"}});
  CHECK(middle.inputs(Table::from_text("7,9\n")).values == Values{7, 9});
  const Encoding words = learned("Città_Größe,y\n1,2\n3,4\n");
  CHECK(words.inputs(Table::from_text("CITTA\u0300 gro\u0308ße\n5\n")).values == Values{5});
}

TEST_CASE("An unseen category is the average of the known ones, with a notice", "[data]") {
  std::string log;
  CHECK(shop_inputs("colour,member,day,price\npink,no,1970-01-01,1\n", into(log)) ==
        Values{0.375, 0.625, 0, 0, 1});
  CHECK_THAT(log, ContainsSubstring("line 2, column \"colour\": \"pink\" was not seen"));
}

TEST_CASE("A stray word is an error, never a zero or a category", "[data]") {
  CHECK(refusal([] { return learned("price,y\n1,2\n12.5x,3\n4,5\n"); }) ==
        "text, line 3, column \"price\": \"12.5x\" is not a number");
  for (const char* text :
       {"a,y\n1,2\n3,oops\n4,5\n", "a,y\n1,2\ninf,3\n", "a,y\n1 kg,2\n3 lb,3\n2.5 kg,4\n",
        "a,y\n5%,2\n0.1,3\n6%,4\n", "a,y\n$5,2\n€6,3\n$7,4\n", "a,y\n2024-01-01,2\nsoon,3\n"}) {
    CHECK_THAT(refusal([&] { return learned(text); }), ContainsSubstring("line 3"));
  }
  CHECK(learned("a,y\n1,2\n2,3\n4+,5\n", {.categorical = {"a"}}).input_names() ==
        Names{"a=1", "a=2", "a=4+"});
}

TEST_CASE("Missing cells can be refused", "[data]") {
  const EncodingOptions strict{.missing = "error"};
  CHECK_THAT(refusal([&] { return encoded("a,y\n1,2\nNA,3\n4,5\n", {}, strict); }),
             ContainsSubstring("line 3, column \"a\": is missing"));
  CHECK_THAT(refusal([&] { return encoded("a,y\n1,2\n2,\n4,5\n", {}, strict); }),
             ContainsSubstring("line 3, column \"y\": is missing"));
  CHECK(learned("a,y\n" + repeated("None,1\nsome,2\nall,3\n", 3)).input_names() ==
        Names{"a=all", "a=None", "a=some"});
}

TEST_CASE("Declared missing values are kept, and applied to later tables", "[data]") {
  const Table table = Table::from_text("a,y\n1,2\n-999,3\nunknown,4\n5,-999.0\n3,1\n2,1\n",
                                       {.na = {"-999", "unknown"}});
  const Encoding encoding = Encoding::from_json(Encoding::learn(table, {}).to_json());
  CHECK(encoding.inputs(table).values == Values{1, 2, 2, 5, 3, 2});
  CHECK(std::isnan(encoding.targets(table).values[3]));
  for (const ReadOptions& options : {ReadOptions{}, encoding.read_options()})
    CHECK(encoding.inputs(Table::from_text("a\n-999.00\nunknown\n999\n", options)).values ==
          Values{2, 2, 999});
}

TEST_CASE("Large values keep their precision", "[data]") {
  CHECK(encoded("t,y\n1700000000001,1\n1700000000002,2\n") ==
        Values{1700000000001, 1700000000002, 1, 2});
  CHECK(
      learned("c,y\n" + repeated("90071992547409930,1\n90071992547409931,2\n", 3)).input_names() ==
      Names{"c=90071992547409930", "c=90071992547409931"});
}

TEST_CASE("Dates that show no order are read as in training", "[data]") {
  std::string log;
  const Encoding encoding = learned("d,y\n01/31/1970,1\n02/01/1970,2\n");
  CHECK(encoding.inputs(Table::from_text("d\n01/02/1970\n"), into(log)).values == Values{86400});
  CHECK_THAT(log, ContainsSubstring("month first"));
}

TEST_CASE("Times with and without zones are never mixed", "[data]") {
  const std::string zoned = "t,y\n1970-01-01T09:00+09:00,1\n1970-01-01 01:00Z,2\n";
  const std::string naive = "t,y\n1970-01-01T09:00,1\n1970-01-02,2\n";
  CHECK(encoded(zoned) == Values{0, 3600, 1, 2});
  const auto applied = [](const std::string& first, const std::string& later) {
    return refusal([&] {
      return Encoding::from_json(learned(first).to_json()).inputs(Table::from_text(later));
    });
  };
  CHECK_THAT(applied(zoned, naive),
             ContainsSubstring("line 2") && ContainsSubstring("has no time zone"));
  CHECK_THAT(applied(naive, zoned), ContainsSubstring("has a time zone"));
  CHECK_THAT(applied(zoned + "1970-01-01 3:00 PM,3\n", zoned), ContainsSubstring("line 4"));
}

TEST_CASE("Targets become classes or numbers", "[data]") {
  const Encoding text = learned("x,y\n1,dog\n2,cat\n3,dog\n");
  CHECK(text.classes() == Names{"cat", "dog"});
  CHECK(text.targets(Table::from_text("x,y\n1,Dog\n2,cat\n")).values == Values{1, 0});
  CHECK_THAT(refusal([&] { return text.targets(Table::from_text("x,y\n1,eel\n")); }),
             ContainsSubstring("\"eel\" is not one of the classes"));
  CHECK(learned("x,y\n1,10\n2,9\n3,9.0\n", {.task = Task::classification}).classes() ==
        Names{"9", "10"});
  CHECK(learned("x,y\n1,yes\n2,no\n").classes() == Names{"no", "yes"});
  CHECK(encoded("x,y\n1,yes\n2,no\n", {}, {.task = Task::regression}) == Values{1, 2, 1, 0});
  CHECK(learned("a,b,c\n1,2,\n3,,4\n", {.target = {"C", "2"}}).target_names() == Names{"c", "b"});
}

TEST_CASE("Choices that cannot work are refused", "[data]") {
  const auto [options, message] = GENERATE(table<EncodingOptions, std::string>({
      {{.target = {"profit"}}, "--target names \"profit\""},
      {{.ignore = {"8"}}, "--ignore names \"8\""},
      {{.target = {"sales", "7"}}, "twice"},
      {{.target = {"colour", "sales"}}, "the only --target"},
      {{.target = {"plant"}}, "1 distinct value"},
      {{.target = {"colour"}, .task = Task::regression}, "\"red\" is not a number"},
      {{.ignore = {"2", "3", "4", "6"}}, "has no inputs"},
      {{.missing = "drop"}, "--missing"},
  }));
  const EncodingOptions& chosen = options;
  CHECK_THAT(refusal([&] { return learned(shop, chosen); }), ContainsSubstring(message));
}

TEST_CASE("A numeric encoding serves models fitted on tensors", "[data]") {
  const Encoding encoding = Encoding::from_json(Encoding::numeric(2, 1, 3).to_json());
  CHECK(encoding.input_names() == Names{"1", "2"});
  CHECK(encoding.classes() == Names{"0", "1", "2"});
  CHECK(encoding.inputs(Table::from_text("a,b\n0.5,7\n")).values == Values{0.5, 7});
  CHECK(encoding.targets(Table::from_text("0.5,7,2.0\n")).values == Values{2});
  CHECK_THAT(refusal([] { return Encoding::numeric(-1, 1); }), ContainsSubstring("inputs is -1"));
}

TEST_CASE("An encoding survives JSON, and altered JSON is refused", "[data]") {
  const std::string json = learned(shop).to_json();
  CHECK(Encoding::from_json(json).to_json() == json);
  CHECK(Encoding::from_json(json).inputs(Table::from_text(shop)).values == shop_inputs(shop));

  const auto [from, to] = GENERATE(table<std::string, std::string>({
      {"\"version\":2", "\"version\":3"},
      {"\"columns\":7", "\"columns\":-7"},
      {"\"position\":6", "\"position\":7"},
      {"\"position\":6", "\"position\":1"},
      {"\"boolean\"", "\"complex\""},
      {"\"label\":\"red\"", "\"label\":\"blue\""},
      {"\"share\":0.375", "\"share\":25"},
      {"\"fill\":3.0", "\"fill\":null"},
      {"\"targets\"", "\"other\""},
      {"{", "["},
  }));
  std::string altered = json;
  altered.replace(altered.find(from), from.size(), to);
  CHECK_THAT(refusal([&] { return Encoding::from_json(altered); }),
             ContainsSubstring("column encoding"));
}

}  // namespace gvi::data_test
