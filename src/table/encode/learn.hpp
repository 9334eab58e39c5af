#pragma once

#include "gvi/data/encoding.hpp"
#include "table/encode/schema.hpp"
#include "table/read/table_data.hpp"

namespace gvi::detail {

/// Decides which columns are inputs and targets, and how each becomes numbers.
///
/// A checkpoint of format 1 or 2 holds no encoding, and goes on only from the inputs that it began
/// with. `as_format_2` gives those: every spelling is merged, and nothing is pooled or rounded.
Schema learn_schema(const TableData& table, const EncodingOptions& options, const OnMessage& tell,
                    bool as_format_2 = false);

}  // namespace gvi::detail
