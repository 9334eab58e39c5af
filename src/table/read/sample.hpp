#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "table/cell/values.hpp"
#include "table/read/record.hpp"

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

struct DecimalEvidence {
  Decimal mark;
  bool is_assumed;
};

/// The decimal mark that most numbers show. If none shows one it is assumed to be a point, except
/// where semicolons or a cell such as 1,234 leave room for doubt.
DecimalEvidence detect_decimal(const std::vector<SampleRecord>& records, char delimiter);

}  // namespace gvi::detail
