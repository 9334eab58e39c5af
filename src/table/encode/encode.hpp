#pragma once

#include "gvi/data/encoding.hpp"
#include "table/encode/schema.hpp"
#include "table/read/table_data.hpp"

namespace gvi::detail {

Matrix encode_inputs(const Schema& schema, const TableData& table, const OnMessage& tell);
Matrix encode_targets(const Schema& schema, const TableData& table);

}  // namespace gvi::detail
