#pragma once

#include <string>
#include <string_view>

#include "table/encode/schema.hpp"

namespace gvi::detail {

std::string schema_to_json(const Schema& schema);

/// Throws `std::invalid_argument` unless the text is a schema that is safe to encode with.
Schema schema_from_json(std::string_view text);

}  // namespace gvi::detail
