// The text of a formula, as a tree. It has R's grammar, and is only ever read: nothing in it runs.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/error.hpp"

namespace gvi::detail {

constexpr std::size_t most_formula_bytes = 10'000;
constexpr int most_formula_depth = 32;            // of brackets
constexpr std::size_t most_formula_terms = 1000;  // and as many signs, and columns of the design

/// A sign or a pair of brackets is a call too, named as it is written.
struct Expression {
  enum class Kind : std::uint8_t { number, column, text, call };

  bool is_call(std::string_view function) const { return kind == Kind::call && name == function; }
  /// As R prints it, which is how it names coefficients.
  std::string written() const;
  /// The argument that has this label, or else the unlabelled one in this place, or null.
  const Expression* argument(std::size_t place,
                             std::initializer_list<std::string_view> labels = {}) const;

  Kind kind = Kind::number;
  std::string name = {};
  double value = 0;
  std::size_t at = 0;  // the byte of the text at which it stands
  std::vector<Expression> arguments = {};
  std::string label = {};  // as in `ref = "a"`
};

/// Throws std::invalid_argument, and points at byte `at`.
[[noreturn]] void refuse_formula(const std::string& formula, std::size_t at,
                                 const std::string& fault);

/// The call of `~`, with its two sides.
Expression parse_formula(const std::string& formula);

}  // namespace gvi::detail
