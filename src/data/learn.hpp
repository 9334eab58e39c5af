#pragma once

#include "data/schema.hpp"
#include "data/table_data.hpp"
#include "gvi/data/encoding.hpp"

namespace gvi::detail {

/// Decides which columns are inputs and targets, and how each becomes numbers.
Schema learn_schema(const TableData& table, const EncodingOptions& options, const Notice& notice);

}  // namespace gvi::detail
