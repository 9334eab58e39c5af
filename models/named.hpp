#pragma once

#include <functional>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>

#include "base/error.hpp"

namespace gvi::detail {

/// NAME or NAME:PARAMETER.
struct Spec {
  Spec(std::string_view what, const std::string& text);

  std::string name;
  std::optional<double> parameter;
};

/// One entry of a list of choices. `usage` is "kl", or "renyi:A" if it takes a parameter.
template <class Value>
struct Choice {
  std::string_view usage;
  std::function<Value(double)> make;
  std::optional<double> fallback = {};
};

template <class Value>
Value choose(std::string_view what, const std::string& text,
             std::initializer_list<Choice<Value>> choices) {
  const Spec spec(what, text);
  std::string known;
  for (const auto& [usage, make, fallback] : choices) {
    known += detail::text(known.empty() ? "" : ", ", usage);
    const std::size_t colon = usage.find(':');
    if (usage.substr(0, colon) != spec.name) continue;
    if (colon == std::string_view::npos) {
      if (spec.parameter) refuse(what, " \"", text, "\": ", spec.name, " takes no parameter");
      return make(0);
    }
    if (spec.parameter) return make(*spec.parameter);
    if (fallback) return make(*fallback);
    refuse(what, " \"", text, "\" needs a parameter, as in ", usage);
  }
  refuse(what, " is \"", text, "\", but must be one of ", known);
}

/// Throws unless `text` is one of `choices`. Returns its position.
std::size_t one_of(std::string_view what, const std::string& text,
                   std::initializer_list<std::string_view> choices);

}  // namespace gvi::detail
