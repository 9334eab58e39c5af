#include "gvi/data/table.hpp"

#include <stdexcept>
#include <utility>

#include "table/read/table_parser.hpp"

namespace gvi {

const detail::TableData& detail::data_of(const Table& table) { return *table.data_; }

Table::Table(detail::TableData data)
    : data_(std::make_shared<const detail::TableData>(std::move(data))) {}

Table Table::from_text(std::string_view text, const ReadOptions& options) {
  detail::TableParser parser(detail::TextSource::from_memory(text, options.encoding), options, {});
  return Table(parser.parse(SIZE_MAX));
}

const std::string& Table::source() const { return data_->source; }
int64_t Table::rows() const { return static_cast<int64_t>(data_->rows()); }
const std::vector<std::string>& Table::names() const { return data_->names; }
bool Table::has_header() const { return data_->has_header; }
int64_t Table::line(int64_t row) const { return data_->lines.at(static_cast<size_t>(row)); }
const std::vector<std::string>& Table::kept_names() const { return data_->kept_names; }

const std::string& Table::kept(int64_t row, int64_t k) const {
  const auto width = static_cast<int64_t>(data_->kept_names.size());
  if (k < 0 || k >= width) throw std::out_of_range(detail::text("no column ", k, " was kept"));
  return data_->kept.at(static_cast<size_t>((row * width) + k));
}

Table read_table(const std::filesystem::path& path, const ReadOptions& options) {
  // NOLINTNEXTLINE(bugprone-unchecked-optional-access): a file with no rows is refused
  return *TableReader(path, options).next(INT64_MAX);
}

TableReader::TableReader(const std::filesystem::path& path, const ReadOptions& options,
                         const std::vector<std::string>& keep)
    : parser_(std::make_unique<detail::TableParser>(
          detail::TextSource::from_file(path, options.encoding), options, keep)) {}

TableReader::TableReader(TableReader&&) noexcept = default;
TableReader& TableReader::operator=(TableReader&&) noexcept = default;
TableReader::~TableReader() = default;

std::optional<Table> TableReader::next(int64_t max_rows) {
  detail::require(max_rows >= 1, "gvi::TableReader", "max_rows", max_rows, "at least 1");
  detail::TableData data = parser_->parse(static_cast<size_t>(max_rows));
  if (data.rows() == 0) return std::nullopt;
  return Table(std::move(data));
}

}  // namespace gvi
