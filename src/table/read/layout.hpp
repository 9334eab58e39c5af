#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "table/read/sample.hpp"

namespace gvi::detail {

/// Where a table starts in its file, and what its columns are called.
struct Layout {
  std::vector<std::string> names;
  bool starts_with_index = false;  ///< The header's first cell is empty.
  bool has_header = false;
  size_t title_rows = 0;  ///< Rows above the table that are neither blank nor comments.
  size_t offset = 0;      ///< Where the first row of data starts in the sample's text.
  int64_t line = 1;       ///< And on which line.
};

/// Passes over titles, unless `find_titles` is false, and decides whether there is a header.
Layout detect_layout(const Sample& sample, std::vector<SampleRecord> records, char delimiter,
                     std::optional<bool> header, bool find_titles);

/// Throws if the record, which starts on `line`, could not be split properly.
void check_record(const Record& record, const std::string& source, int64_t line);

}  // namespace gvi::detail
