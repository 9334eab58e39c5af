#pragma once

#include <utility>

#include "base/error.hpp"
#include "gvi/message.hpp"

namespace gvi::detail {

template <class... Parts>
Message info(const char* code, const Parts&... parts) {
  return {.code = code, .text = text(parts...)};
}

template <class... Parts>
Message warning(const char* code, const Parts&... parts) {
  return {.code = code, .text = text(parts...), .level = Message::Level::warning};
}

inline Message about(std::string column, Message message) {
  message.column = std::move(column);
  return message;
}

/// One callback that serves both of a caller's, either of which may be empty.
inline OnMessage listener(Notice notice, OnMessage on_message) {
  return [notice = std::move(notice), on_message = std::move(on_message)](const Message& message) {
    if (notice) notice(message.sentence());
    if (on_message) on_message(message);
  };
}

}  // namespace gvi::detail
