#pragma once

#include <utility>

#include "base/error.hpp"
#include "gvi/message.hpp"

// Makes the messages that reach a caller's OnMessage, from parts as text() takes them.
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

/// A caller's callback, or one that does nothing if that is empty.
inline OnMessage listener(const OnMessage& on_message) {
  return on_message ? on_message : [](const Message& /*message*/) {};
}

}  // namespace gvi::detail
