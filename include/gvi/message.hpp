#pragma once

#include <cstdint>
#include <functional>
#include <string>

namespace gvi {

/// Something that a user should hear about. docs/messages.md lists the codes.
struct Message {
  enum class Level : std::uint8_t {
    info,
    warning,  ///< Do not trust the result as it stands. The text says what to try.
  };

  std::string code;  ///< Such as "imputed". Codes stay the same across releases; texts may not.
  std::string text;
  Level level = Level::info;
  std::string column = {};  ///< The column of a table that it is about, if any.

  /// The text, after "warning: " if it is one.
  [[nodiscard]] std::string sentence() const {
    return level == Level::warning ? "warning: " + text : text;
  }
};

using OnMessage = std::function<void(const Message&)>;

}  // namespace gvi
