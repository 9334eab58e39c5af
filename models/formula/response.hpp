// The left side of a formula.
#pragma once

#include "formula/variables.hpp"

namespace gvi::detail {

/// The likelihood that suits the response, if `given` is "auto" or means another there.
std::string likelihood_for_response(const Expression& response, const std::string& given);

/// Puts a target's classes in the order that `ordered(y, c(...))` gives.
void order_classes(const ExpandedFormula& formula, ColumnCode& target);

/// The targets as the likelihood takes them: a value, successes and trials, or a time's bounds.
NamedColumns response_columns(const ExpandedFormula& formula, const Variables& variables,
                              const std::string& likelihood);

}  // namespace gvi::detail
