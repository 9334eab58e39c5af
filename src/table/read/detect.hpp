#pragma once

#include "table/read/record.hpp"
#include "table/read/table_data.hpp"

/// Works out how a file is written from its first rows.
namespace gvi::detail {

/// The start of a file, from which its dialect and layout are detected.
struct Head {
  std::string source;
  std::string_view text;
  bool is_whole_file = false;
  int64_t first_line = 1;
};

struct HeadRecord : Record {
  size_t offset = 0;  ///< Where it starts in the head's text.
  int64_t line = 0;
};

/// The first `most` records that are not blank. Comments are among them.
std::vector<HeadRecord> split_head(const Head& head, char delimiter, size_t most);

/// The most common number of fields, comments aside. The larger wins a tie.
size_t usual_field_count(const std::vector<HeadRecord>& records);

/// The delimiter that gives rows of one length whose cells look whole.
char detect_delimiter(const Head& head);

/// Sets the decimal mark that most numbers show. If none shows one it is assumed to be a point,
/// except where semicolons or a cell such as 1,234 leave room for doubt.
void detect_decimal(const std::vector<HeadRecord>& records, char delimiter, Conventions& table);

/// Passes over titles, unless `options` say where the table starts, and gives `table` its columns.
/// Returns the offset and the line at which its rows start.
std::pair<size_t, int64_t> detect_layout(const Head& head, std::vector<HeadRecord> records,
                                         char delimiter, const ReadOptions& options,
                                         TableData& table);

}  // namespace gvi::detail
