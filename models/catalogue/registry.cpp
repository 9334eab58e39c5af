#include "catalogue/registry.hpp"
#include "base/parse.hpp"

#include <algorithm>

namespace gvi::detail {
namespace {

template <class Range, class Word = std::identity>
std::string not_one_of(std::string_view what, const std::string& given, const Range& known,
                       Word word = {}) {
  std::string list;
  for (const auto& item : known) list += (list.empty() ? "" : ", ") + std::invoke(word, item);
  return text(what, " is \"", given, "\", but must be one of ", list);
}

}  // namespace

UnknownName::UnknownName(std::string_view kind, const std::string& name,
                         const std::vector<Choice>& known)
    : std::invalid_argument(not_one_of(kind, name, known, &Choice::usage)),
      piece(text(kind, " \"", name, '"')) {}

double parameter_in(std::string_view kind, const std::string& text, const Choice& choice) {
  const std::string name = name_in(text);
  const bool takes_one = choice.usage != name;
  if (text == name) {
    if (takes_one && !choice.default_parameter)
      refuse(kind, " \"", text, "\" needs a parameter, as in ", choice.usage);
    return choice.default_parameter.value_or(0);
  }
  if (!takes_one) refuse(kind, " \"", text, "\": ", name, " takes no parameter");
  const auto value = parse_double(std::string_view(text).substr(name.size() + 1));
  if (!value) refuse(kind, " \"", text, "\": the part after the colon is not a number");
  return *value;
}

void check_usage(std::string_view kind, const std::string& usage) {
  const std::string name = name_in(usage);
  const auto allowed = [](unsigned char c) { return std::isalnum(c) != 0 || c == '-' || c == '_'; };
  if (name.empty() || name == "auto" || !std::ranges::all_of(name, allowed)) {
    refuse(kind, " \"", usage, R"(": a name is letters, digits, - and _, and is not "auto")");
  }
}

std::size_t one_of(std::string_view what, const std::string& text,
                   const std::vector<std::string>& words) {
  const auto found = std::ranges::find(words, text);
  if (found == words.end()) refuse(not_one_of(what, text, words));
  return found - words.begin();
}

}  // namespace gvi::detail
