#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace gvi {

class Table;

namespace detail {
struct TableData;
class TableParser;
const TableData& data_of(const Table& table);
}  // namespace detail

/// How a file is written. Whatever is left empty is detected.
struct ReadOptions {
  std::string delimiter = {};        ///< One character, or comma, semicolon, tab, space or pipe.
  std::string decimal = {};          ///< "." or ",", also spelled point and comma.
  std::string encoding = {};         ///< Any name that iconv knows. UTF-8 if empty.
  std::string dates = {};            ///< "dmy", "mdy" or "ymd": how to read 01/02/03.
  std::optional<bool> header = {};   ///< Whether the first row holds the column names.
  std::optional<int64_t> skip = {};  ///< The number of lines above the table.
  /// First cells that make a row data, though it looks like a comment or a row of totals.
  std::vector<std::string> labels = {};
  /// Cells that are missing besides the usual ones, such as "-999". An encoding that is learned
  /// from the table keeps them, and applies them to later tables.
  std::vector<std::string> na = {};
};

/// One column of a table that is already in memory.
struct Column {
  /// Categories that are taken exactly as they are, with nothing where one is missing.
  using Labels = std::vector<std::optional<std::string>>;
  enum class Type : uint8_t { text, integer, real, boolean };

  std::string name;  ///< If every name is empty, the table has no header.
  /// Numbers, with NaN where missing; text, which is read as a file's cells are; or labels.
  std::variant<std::vector<double>, std::vector<std::string>, Labels> cells;
  Type type = Type::text;  ///< What its labels stand for. A model keeps this with its classes.
  /// Its labels in their own order, if they have one. A formula measures from the first.
  std::vector<std::string> order = {};
  bool is_ranked = false;  ///< Whether that order runs from least to most, as a rating's does.
};

/// The cells of a delimited text file, at eight bytes a number. An `Encoding` gives them meaning.
///
/// A table is immutable, and copies share their cells.
class Table {
 public:
  /// Reads the bytes of a file from memory. Throws `std::invalid_argument` on bad input.
  static Table from_text(std::string_view text, const ReadOptions& options = {});

  /// Every row is data: none is taken for a title, a comment or totals. Of the options, only
  /// `decimal`, `dates` and `na` apply. Text must be UTF-8. Messages count its rows from 0, and
  /// line() from 1.
  static Table from_columns(const std::vector<Column>& columns, const ReadOptions& options = {});

  /// The name of the file, as messages give it.
  [[nodiscard]] const std::string& source() const;
  [[nodiscard]] int64_t rows() const;
  /// The column names, all different. Without a header they are "1", "2", ...
  [[nodiscard]] const std::vector<std::string>& names() const;
  [[nodiscard]] bool has_header() const;
  /// The line of the file on which a row starts, counted from 1.
  [[nodiscard]] int64_t line(int64_t row) const;

  /// The names of the columns that a `TableReader` was asked to keep.
  [[nodiscard]] const std::vector<std::string>& kept_names() const;
  /// A cell of the `k`-th kept column as it was written, less its quotes and outer spaces.
  [[nodiscard]] const std::string& kept(int64_t row, int64_t k) const;

 private:
  friend class TableReader;
  friend const detail::TableData& detail::data_of(const Table& table);
  explicit Table(detail::TableData data);

  std::shared_ptr<const detail::TableData> data_;
};

/// Reads a whole file, which may be compressed with gzip; "-" is standard input. Throws
/// `std::invalid_argument` on bad input, which includes a file with no rows.
Table read_table(const std::filesystem::path& path, const ReadOptions& options = {});

/// Reads a file a chunk at a time, in memory that does not grow with the file. Where a date or a
/// number has two readings it looks ahead, so every chunk reads as it would in the whole table.
///
///     gvi::TableReader reader("sales.csv");
///     while (const auto chunk = reader.next(10'000)) use(encoding.inputs(*chunk));
class TableReader {
 public:
  /// `keep` lists the columns, by name or 1-based number, whose text `Table::kept` gives.
  explicit TableReader(const std::filesystem::path& path, const ReadOptions& options = {},
                       const std::vector<std::string>& keep = {});
  TableReader(TableReader&&) noexcept;
  TableReader& operator=(TableReader&&) noexcept;
  ~TableReader();

  /// The next rows, at least one and at most `max_rows`, or nothing at the end of the file.
  std::optional<Table> next(int64_t max_rows);

 private:
  std::unique_ptr<detail::TableParser> parser_;
};

}  // namespace gvi
