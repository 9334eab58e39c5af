#pragma once

#include "gvi/data/encoding.hpp"
#include "table/encode/schema.hpp"
#include "table/read/table_data.hpp"

namespace gvi::detail {

/// Decides which columns are inputs and targets, and how each becomes numbers.
Schema learn_schema(const TableData& table, const EncodingOptions& options, const OnMessage& tell);

}  // namespace gvi::detail
