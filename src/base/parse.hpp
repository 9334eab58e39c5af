#pragma once

#include <charconv>
#include <cmath>
#include <optional>
#include <sstream>
#include <string_view>

namespace gvi::detail {

/// The finite number that is the whole of `text`, whatever the locale.
inline std::optional<double> parse_double(std::string_view text) {
  double value = 0;
#ifdef __cpp_lib_to_chars
  const char* begin = text.data();
  const char* end = begin + text.size();
  const auto [stop, error] = std::from_chars(begin, end, value);
  if (error != std::errc() || stop != end) return std::nullopt;
#else  // libc++ reads a double this way only from macOS 26
  std::istringstream in{std::string(text)};
  in.imbue(std::locale::classic());
  if (!(in >> std::noskipws >> value) || !in.eof()) return std::nullopt;
#endif
  return std::isfinite(value) ? std::optional(value) : std::nullopt;
}

}  // namespace gvi::detail
