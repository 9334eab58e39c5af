#pragma once

#include <spdlog/fmt/fmt.h>

#include <stdexcept>
#include <utility>

namespace gvi::cli {

/// Ends a program for bad usage or input.
template <class... Values>
[[noreturn]] void refuse(fmt::format_string<Values...> format, Values&&... values) {
  throw std::invalid_argument(fmt::format(format, std::forward<Values>(values)...));
}

}  // namespace gvi::cli
