#pragma once

#include <string>
#include <string_view>

namespace gvi::detail {

/// Text as one CSV field. It is quoted where needed, and gets a leading apostrophe where a
/// spreadsheet would run it as a formula. Plain numbers such as -3.5 are left alone.
std::string csv_text(std::string_view text);

}  // namespace gvi::detail
