// Any bytes must either be refused as bad input, or give an encoding that survives JSON and
// produces finite inputs. The first byte chooses the options.

#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <optional>
#include <ranges>
#include <stdexcept>
#include <string_view>

#include "formula/terms.hpp"
#include "gvi/data/encoding.hpp"

namespace {

void require(bool holds) {
  if (!holds) std::abort();
}

/// Each line is a column in memory, whose cells are parted by semicolons, the name first.
gvi::Table as_columns(std::string_view text, const gvi::ReadOptions& options) {
  std::vector<gvi::Column> columns;
  for (const auto line : std::views::split(text, '\n')) {
    std::vector<std::string> cells;
    for (const auto cell : std::views::split(line, ';'))
      cells.emplace_back(cell.begin(), cell.end());
    if (!cells.empty()) columns.push_back({cells[0], std::vector(cells.begin() + 1, cells.end())});
  }
  return gvi::Table::from_columns(columns, options);
}

void read_and_encode(std::string_view text, uint8_t choices) {
  const auto chosen = [&](unsigned bit) { return ((choices >> bit) & 1U) != 0; };
  gvi::ReadOptions read;
  gvi::EncodingOptions options;
  if (chosen(0)) read.delimiter = "space";
  if (chosen(1)) read.header = chosen(2);
  if (chosen(3)) read.skip = 1;
  if (chosen(4)) read.dates = "mdy";
  if (chosen(5)) options.target = {"1"};
  if (chosen(6)) options.categorical = {"2"};
  if (chosen(7)) options.task = gvi::EncodingOptions::Task::classification;

  const gvi::OnMessage notice = [](const gvi::Message& message) { require(!message.text.empty()); };
  options.mark_missing = text.size() % 2 == 1;
  const auto table =
      text.starts_with(';') ? as_columns(text.substr(1), read) : gvi::Table::from_text(text, read);
  const auto encoding = gvi::Encoding::learn(table, options, notice);
  std::optional<gvi::Encoding> loaded;
  try {
    loaded = gvi::Encoding::from_json(encoding.to_json());
  } catch (const std::invalid_argument&) {
    std::abort();
  }

  const gvi::Matrix inputs = encoding.inputs(table, notice);
  require(inputs.rows == table.rows() && inputs.columns == std::ssize(encoding.input_names()));
  for (const double value : inputs.values) require(std::isfinite(value));
  require(loaded->inputs(table).values == inputs.values);
  require(loaded->targets(table).rows == table.rows());

  const auto other = gvi::Table::from_text(text.substr(text.size() / 2));
  require(loaded->inputs(other, notice).rows == other.rows());
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  if (size == 0) return 0;
  const std::string_view text(reinterpret_cast<const char*>(data) + 1, size - 1);
  try {
    if (text.starts_with("y ~")) {
      require(
          !gvi::detail::ExpandedFormula(std::string(text), {"a", "b"}).response.written().empty());
    } else {
      read_and_encode(text, data[0]);
    }
  } catch (const std::invalid_argument&) {
    return 0;
  }
  return 0;
}
