#include "table/cell/values.hpp"

#include "gvi/data/output.hpp"
#include "support.hpp"
#include "table/cell/dates.hpp"

namespace gvi::data_test {

TEST_CASE("Numbers are read as people write them", "[data]") {
  const auto [text, value] = GENERATE(table<std::string, double>({
      {"+.5", 0.5},
      {"5.", 5},
      {"007", 7},
      {"1,234,567.5", 1234567.5},
      {"12,34,567", 1234567},
      {"1'234.5", 1234.5},
      {"-$12", -12},
      {"$-12", -12},
      {"($12)", -12},
      {"$(12)", -12},
      {"12 €", 12},
      {"$56.5M", 56.5e6},
      {"-£2.5 bn", -2.5e9},
      {"450k €", 450e3},
      {"CHF 1'200", 1200},
      {"HK$3", 3},
      {"$ -", 0},
      {"– €", 0},
      {"12.5%", 12.5},
      {"1E-3", 0.001},
      {"1700000000123456", 1700000000123456},
  }));
  CAPTURE(text);
  CHECK(detail::parse_number(text, detail::Decimal::point).value_or(detail::Number{}).value ==
        value);
}

TEST_CASE("What is not quite a number is not one", "[data]") {
  const std::string text =
      GENERATE("", "-", "inf", "1e999", "0x10", "1,23", "0,123", "1,2345", "1 234,567", "1.2.3",
               "--1", "(-1)", "1-2", "<5", "$1%", "$5x", "$", "$1e308M", "EUR1");
  CAPTURE(text);
  CHECK_FALSE(detail::parse_number(text, detail::Decimal::point).has_value());
  CHECK_FALSE(detail::parse_plain_number(text, detail::Decimal::point).has_value());
}

TEST_CASE("Dates are seconds since 1970", "[data]") {
  constexpr double day = 1706659200;  // date -u -d 2024-01-31 +%s
  const auto [text, seconds] = GENERATE(table<std::string, double>({
      {"2024-01-31", 0},
      {"2024/1/31", 0},
      {"31/01/2024", 0},
      {"31.01.24", 0},
      {"31-Jan-24", 0},
      {"January 31, 2024", 0},
      {"2024-02", 86400},
      {"2024-01-31T01:00:00.25Z", 3600.25},
      {"2024-01-31 05:30+05:30", 0},
      {"31/1/2024 12:30 AM", 1800},
      {"2024-01-30T19:00-0500", 0},
  }));
  CAPTURE(text);
  CHECK(detail::parse_date(text, detail::DateOrder::dmy) == day + seconds);
  for (const char* other : {"2023-02-29", "2024-13-01", "1.2.10", "2024-01-31 25:00", "May"}) {
    CHECK_FALSE(detail::is_date(other));
  }
}

TEST_CASE("Text written to CSV stays text in a spreadsheet", "[data]") {
  const auto [text, field] = GENERATE(table<std::string, std::string>({
      {"red", "red"},
      {"", ""},
      {"-3.5", "-3.5"},
      {"+1e-3", "+1e-3"},
      {"a,b", "\"a,b\""},
      {"5\" nail", "\"5\"\" nail\""},
      {"a\nb", "\"a\nb\""},
      {"=1+1", "'=1+1"},
      {"-1+1", "'-1+1"},
      {"@SUM(A1)", "'@SUM(A1)"},
      {" =A1", "\"' =A1\""},
      {"a;=A1", "\"a;=A1\""},
  }));
  CHECK(csv_field(text) == field);
}

}  // namespace gvi::data_test
