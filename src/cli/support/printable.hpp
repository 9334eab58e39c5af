#pragma once

#include <spdlog/fmt/fmt.h>

#include <string>
#include <string_view>

namespace gvi::cli {

/// `text`, with the control characters that a terminal would act on written as \x1b and the like.
/// Those in `allowed` stay.
inline std::string printable(std::string_view text, std::string_view allowed = "\n\t") {
  std::string shown;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const auto byte = [&](std::size_t at) {
      return at < text.size() ? static_cast<unsigned char>(text[at]) : 0;
    };
    const bool is_c1 = byte(i) == 0xc2 && byte(i + 1) >= 0x80 && byte(i + 1) < 0xa0;
    if (is_c1) ++i;
    if (is_c1 || byte(i) == 0x7f ||
        (byte(i) < 0x20 && allowed.find(text[i]) == std::string_view::npos)) {
      shown += fmt::format("\\x{:02x}", byte(i));
    } else {
      shown += text[i];
    }
  }
  return shown;
}

}  // namespace gvi::cli
