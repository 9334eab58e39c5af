#include <zlib.h>

#include "support.hpp"
#include "table/read/limits.hpp"

namespace gvi::data_test {

TEST_CASE("A re-saved table reads like its clean twin", "[data]") {
  const std::string text = GENERATE(
      as<std::string>(), "a,b,y\n1.5,-2,3\n1234.5,4,6\n", "a;b;y\r\n1,5;-2;3\r\n1234,5;4;6",
      "a\tb\ty\r1.5\t-2\t3\r1234.5\t4\t6\r", "a|b|y\n1.5|-2|3\n1234.5|4|6\n",
      " 1.5 \t-2   3 \n1234.5\t4 6\n\n", "1,5;-2;3\n1.234,5;4;6\n", "1,5 -2 3\n1234,5 4 6\n",
      "1.5 -2\t3\n1234.5 4\t6\n", "1.5, -2, 3\n1234.5, 4, 6\n",
      "\xef\xbb\xbf\"a\",\"b\",\"y\"\n\"1.5\",\"-2\",\"3\"\n\"1,234.5\", \"4\" ,\"6\"\n",
      "sep=;\na;b;y\n1,5;(2);3\n1\u00a0234,5;4;6\n",
      "Sales report,,\nExported:,2024-01-31\n,,\na,b,y\n1.5,-2,3\n1234.5,4,6\n,,\n",
      "Sales for the year\n\na b y\n1.5 -2 3\n1234.5 4 6\n",
      "Inputs,,Output\na,b,y\n1.5,-2,3\n1234.5,4,6\n",
      "# a \"note\na,b,y\n1.5,-2,3\n\n#another\n1234.5,4,6\n", "a,b,y,\n1.5,-2,3,\n1234.5,4,6,\n",
      "a,b,y\n$1.50,\u22122,3%\n\"$1,234.50\",+4,6%\n", "a,b,y\n1.5 kg,2-,3\n1.2345e3 kg,4,6\n",
      ",a,b,y\n0,1.5,-2,3\n1,1234.5,4,6\n", "a,2019,2020\n1.5,-2,3\n1234.5,4,6\n",
      ",0,1,2\n0,1.5,-2,3\n1,1234.5,4,6\n", "0,1,y\n1.5,-2,3\n1234.5,4,6\n",
      "\"a\" \"b\" \"y\"\n\"1\" 1.5 -2 3\n\"2\" 1234.5 4 6\n",
      "a\tb\ty\n1\t1.5\t-2\t3\n2\t1234.5\t4\t6\n",
      "\"a\",\"b\",\"y\"\n\"Fiat 128\",1.5,-2,3\n\"Volvo\",1234.5,4,6\n",
      "id,a,b,y\n7,1.5,-2,3\n8,1234.5,4,6\nTotal,1236,2,9\n");
  CAPTURE(text);
  CHECK(encoded(text) == Values{1.5, -2, 1234.5, 4, 3, 6});
}

TEST_CASE("Text is UTF-8, unless a byte-order mark or the user names another encoding", "[data]") {
  const std::string latin = "caf\xe9,y\n1,2\n";
  std::string little;
  std::string big;
  for (const char c : latin) {
    little += {c, '\0'};
    big += {'\0', c};
  }
  for (const std::string& bytes :
       {std::string("café,y\n1,2\n"), "\xff\xfe" + little, "\xfe\xff" + big}) {
    CHECK(Table::from_text(bytes).names() == Names{"café", "y"});
  }
  CHECK(Table::from_text(latin, {.encoding = "windows-1251"}).names()[0] == "cafй");
  CHECK(Table::from_text(big, {.encoding = "utf-16be"}).names()[0] == "café");
  std::string late = "a,y\n";  // the first byte that is not ASCII comes after several blocks
  for (int row = 0; row < 200'000; ++row) late += "b,1\n";
  CHECK_THAT(refusal([&] { return Table::from_text(late + "\xe9,2\n"); }),
             ContainsSubstring("line 200002: is not valid UTF-8"));
  for (const std::string& bytes : {latin, little, big, std::string("é,\xe9\n1,2\n")}) {
    CHECK_THAT(refusal([&] { return Table::from_text(bytes); }), ContainsSubstring("--encoding"));
  }
}

TEST_CASE("A gzip file reads like the plain one, unless it is cut short", "[data]") {
  const std::string text = "a,y\n1,2\n3,4\n";
  const ScratchFile file("");
  gzFile packed = gzopen(file.path().c_str(), "wb");
  gzputs(packed, text.c_str());
  gzclose(packed);
  CHECK(learned(text).inputs(read_table(file.path())).values == Values{1, 3});
  std::filesystem::resize_file(file.path(), std::filesystem::file_size(file.path()) - 9);
  CHECK_THAT(refusal([&] { return read_table(file.path()); }), ContainsSubstring("cut short"));
}

TEST_CASE("Columns are named by the header, by a comment or by number", "[data]") {
  CHECK(Table::from_text(" a ,\"b \"\"c\"\"\",,a\n1,2,3,4\n").names() ==
        Names{"a", "b \"c\"", "3", "a (2)"});
  CHECK(Table::from_text(",0,1\n0,5,6\n1,7,8\n").names() == Names{"column 1", "0", "1"});
  CHECK(Table::from_text("# x y\n1 2\n3 4\n").names() == Names{"x", "y"});
  CHECK(Table::from_text("#,x\n1,2\n").names() == Names{"#", "x"});
  CHECK(Table::from_text("city\nNew York\nSan Jose\n").names() == Names{"city"});
  CHECK(Table::from_text("red,1\n").names() == Names{"1", "2"});
  CHECK_FALSE(Table::from_text("red,big\nblue,big\nred,small\n").has_header());
  CHECK(Table::from_text("1,2\n3,4\n", {.header = true}).rows() == 1);
  CHECK(Table::from_text("a,b\nc,d\n", {.header = false}).rows() == 2);
  CHECK(Table::from_text("1,2\nx,y\n3,4\n", {.skip = 1}).names() == Names{"x", "y"});
}

TEST_CASE("Rows of data are not taken for titles, comments or totals", "[data]") {
  CHECK(Table::from_text(",a,b\nr1,red,NA\nr2,red,1\nr3,blue,2\n").rows() == 3);
  CHECK(Table::from_text("red,,\nblue,NA,NA\nred,1,2\nblue,3,4\n").rows() == 4);
  CHECK(Table::from_text("c,y\n#ff0000,1\n#00ff00,2\n").rows() == 2);
  CHECK(Table::from_text("sex,y\nmale,1\nTotal,2\nmale,3\nTotal,4\n").rows() == 4);
}

TEST_CASE("A row knows its line", "[data]") {
  const Table table = Table::from_text("# note\r\na,y\r\n\"two\r\nlines\",1\r\n\r\nb,2\r\n");
  CHECK(table.line(0) == 3);
  CHECK(table.line(1) == 6);
}

TEST_CASE("A bad or ambiguous file is refused with its cause", "[data]") {
  const auto [text, message] = GENERATE(table<std::string, std::string>({
      {"", "has no rows"},
      {"a,y\n", "--no-header"},
      {"a,b,y\n1,2,3\n4,5\n6,7,8\n", "line 3: has 2 cells"},
      {"a,y\n1,5,2,5\n3,5,4,5\n", "line 2: has 4 cells"},
      {"a,b,y\n1,2,3,5\n2,3,4,5\n", "has 4 cells"},
      {"a,y\n1,2\n\"3,4\n5,6\n", "line 3: a quote is opened"},
      {"a,y\n1,2\n\"3\"x,4\n5,6\n", "line 3: text follows a closing quote"},
      {"a;y\n1.234;2\n5;3\n", "--decimal"},
      {"a\ty\n1,234\t2\n5\t3\n", "--decimal"},
      {"a;y\n1,5;2,5\n2.5;3,5\n", "--decimal"},
      {"a,y\n01/02/2024,1\n03/04/2024,2\n", "--dates"},
      {"a,y\n13/02/2024,1\n03/14/2024,2\n", "line 3"},
      {"1,oops,3\n4,5,6\n", "--header"},
      {"0,1,2\n0.5,1.5,2.5\n", "--header"},
      {"price\n1,5\n2,5\n", "--delimiter"},
      {"PK\x03\x04", "save the sheet as CSV"},
      {"é,y\n\xe9,1\n", "--encoding"},
      {std::string("a,y\n1,\0\n", 8), "zero bytes"},
  }));
  const std::string& bytes = text;
  CHECK_THAT(refusal([&] { return encoded(bytes); }), ContainsSubstring(message));
}

TEST_CASE("Options settle what is ambiguous, and are checked", "[data]") {
  const std::string text = "a;y\n1.234;2\n5;3\n";
  CHECK(encoded(text, {.decimal = ","})[0] == 1234);
  CHECK(encoded(text, {.decimal = "point"})[0] == 1.234);
  CHECK(encoded("a,y\n02/01/1970,1\n03/04/2024,2\n", {.dates = "dmy"})[0] == 86400);
  CHECK(encoded("a:y\n1:2\n3:4\n", {.delimiter = ":"}) == Values{1, 3, 2, 4});
  for (const ReadOptions& options : {ReadOptions{.delimiter = "ab"}, ReadOptions{.decimal = "x"},
                                     ReadOptions{.encoding = "nonesuch"},
                                     ReadOptions{.dates = "ydm"}, ReadOptions{.skip = -1}}) {
    CHECK_THAT(refusal([&] { return Table::from_text(text, options); }),
               ContainsSubstring("but must be"));
  }
  CHECK_THAT(refusal([] { return read_table("no/such.csv"); }),
             ContainsSubstring("no/such.csv: cannot be opened"));
}

TEST_CASE("Too many columns and too long a line are refused", "[data]") {
  const std::string wide = std::string(detail::max_columns, ',') + "1\n";
  CHECK_THAT(refusal([&] { return Table::from_text(wide, {.delimiter = ","}); }),
             ContainsSubstring("limit of 100000 columns"));
  const std::string endless(detail::max_line_bytes + (size_t{1} << 20U), 'x');
  CHECK_THAT(refusal([&] { return Table::from_text(endless); }),
             ContainsSubstring("limit of 16 MiB"));
}

TEST_CASE("A reader streams a file of many blocks, and keeps cells as written", "[data]") {
  constexpr int64_t rows = 30'000;
  std::string text = "Code,note,x,y\r\n";
  for (int64_t row = 0; row < rows; ++row) {
    text += "007.50,\"é\"\"\r\n€\"," + std::to_string(row) + ",1\r\n";
  }
  const ScratchFile file(text);
  const Encoding encoding = learned("x,y\n1,2\n3,4\n");
  TableReader reader(file.path(), {}, {"code", "2"});
  int64_t seen = 0;
  int64_t right = 0;
  while (const auto piece = reader.next(7001)) {
    CHECK(piece->kept_names() == Names{"Code", "note"});
    int64_t row = 0;
    for (const double x : encoding.inputs(*piece).values) {
      right += x == static_cast<double>(seen) && piece->line(row) == 2 + (2 * seen) &&
               piece->kept(row, 0) == "007.50" && piece->kept(row, 1) == "é\"\n€";
      ++row;
      ++seen;
    }
  }
  CHECK(seen == rows);
  CHECK(right == rows);
  CHECK_THAT(refusal([&] { return TableReader(file.path(), {}, {"z"}); }),
             ContainsSubstring("--keep names \"z\""));
}

TEST_CASE("Passing over what looks like a row gets a notice", "[data]") {
  const auto log_of = [](const std::string& middle, const std::string& end = "") {
    std::string log;
    const Table table = Table::from_text("a,b,c\n1,2,3\n" + middle + "\n4,6,5\n" + end);
    CHECK(Encoding::learn(table, {}).inputs(table, into(log)).rows == 2);
    return log;
  };
  for (const char* row : {",,", "# 7,8,9"})
    CHECK_THAT(log_of(row), ContainsSubstring("line 3: passed over"));
  CHECK(log_of("").empty());
  CHECK(log_of("# a remark", ",,\n").empty());
}

}  // namespace gvi::data_test
