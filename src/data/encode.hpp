#pragma once

#include "data/schema.hpp"
#include "data/table_data.hpp"
#include "gvi/data/encoding.hpp"

namespace gvi::detail {

Matrix encode_inputs(const Schema& schema, const TableData& table, const Notice& notice);
Matrix encode_targets(const Schema& schema, const TableData& table);

}  // namespace gvi::detail
