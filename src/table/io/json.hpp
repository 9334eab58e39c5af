#pragma once

#include <algorithm>

#include "base/error.hpp"

namespace gvi::detail {

/// The field `key` of a JSON object, which must be a whole number or a list of them. nlohmann_json
/// would cut a fraction short, and a vast one is undefined.
template <class Json>
const Json& whole_field(const Json& object, const char* key) {
  const Json& field = object.at(key);
  // A lone value iterates as a list of one.
  if (!std::all_of(field.begin(), field.end(),
                   [](const Json& v) { return v.is_number_integer(); })) {
    refuse("its \"", key, "\" is not a whole number");
  }
  return field;
}

}  // namespace gvi::detail
