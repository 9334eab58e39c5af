#pragma once

#include <cstddef>

namespace gvi::detail {

/// Columns in a file, and inputs after one-hot encoding.
inline constexpr size_t max_columns = 100'000;
/// One row of a file, counting the line breaks inside its quotes.
inline constexpr size_t max_line_bytes = size_t{16} << 20U;
/// How far ahead a reader of chunks looks for a cell that settles how to read earlier ones.
inline constexpr size_t max_look_ahead_bytes = size_t{32} << 20U;
/// Classes and one-hot categories in one column, and then numbered categories.
inline constexpr size_t max_categories = 10'000;
inline constexpr size_t max_numbered = 1'000'000;
/// Numbers in one encoded matrix, which is 16 GiB.
inline constexpr size_t max_matrix_values = size_t{1} << 31U;

}  // namespace gvi::detail
