#pragma once

#include "gvi/data/encoding.hpp"
#include "table/data/schema.hpp"
#include "table/data/table_data.hpp"

namespace gvi::detail {

Matrix encode_inputs(const Schema& schema, const TableData& table, const OnMessage& tell);
Matrix encode_targets(const Schema& schema, const TableData& table);

}  // namespace gvi::detail
