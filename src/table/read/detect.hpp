#pragma once

#include "table/read/record.hpp"
#include "table/read/table_data.hpp"

/// Works out how a file is written from its first rows.
namespace gvi::detail {

/// The start of a file, from which its dialect and layout are detected.
struct Sample {
  std::string source;
  std::string_view text;
  bool is_whole_file = false;
  int64_t first_line = 1;
};

struct SampleRecord : Record {
  size_t offset = 0;  ///< Where it starts in the sample's text.
  int64_t line = 0;
};

/// The first `most` records that are not blank. Comments are among them.
std::vector<SampleRecord> split_sample(const Sample& sample, char delimiter, size_t most);

/// The most common number of fields, comments aside. The larger wins a tie.
size_t usual_field_count(const std::vector<SampleRecord>& records);

/// The delimiter that gives rows of one length whose cells look whole.
char detect_delimiter(const Sample& sample);

/// Sets the decimal mark that most numbers show. If none shows one it is assumed to be a point,
/// except where semicolons or a cell such as 1,234 leave room for doubt.
void detect_decimal(const std::vector<SampleRecord>& records, char delimiter, Conventions& table);

/// Passes over titles, unless `options` say where the table starts, and gives `table` its columns.
/// Returns the offset and the line at which its rows start.
std::pair<size_t, int64_t> detect_layout(const Sample& sample, std::vector<SampleRecord> records,
                                         char delimiter, const ReadOptions& options,
                                         TableData& table);

}  // namespace gvi::detail
