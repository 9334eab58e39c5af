// A formula's terms, by the algebra of Wilkinson and Rogers (1973) as R and lme4 have it.
#pragma once

#include "formula/syntax.hpp"

namespace gvi::detail {

/// The numbers of the variables that it multiplies, in order.
using Term = std::vector<std::size_t>;

struct TermSet {
  /// Whether this factor's first level is left out of term number `term`, because the terms before
  /// it, or the intercept, already stand for that.
  bool has_margin(std::size_t term, std::size_t variable) const;

  std::vector<Expression> variables = {};  // as they first appear
  std::vector<Term> terms = {};            // by their number of variables
  bool has_intercept = true;
};

/// `(values | grouping)`.
struct GroupTerm {
  std::string name() const;

  TermSet values;
  std::vector<Expression> grouping;  // columns, whose combinations are the levels
  bool is_correlated;
};

struct ExpandedFormula {
  /// A dot stands for those of the `others` that are not in the target or a grouping.
  ExpandedFormula(std::string given, const std::vector<std::string>& others);

  [[noreturn]] void refuse_at(const Expression& place, const auto&... fault) const {
    refuse_formula(formula, place.at, text(fault...));
  }

  std::string formula;
  Expression response;
  TermSet fixed;
  std::vector<Expression> offsets;
  std::vector<Expression> smooths;  // each is also among the fixed terms, for its straight part
  std::vector<GroupTerm> groups;
  std::vector<std::string> dot;  // what a dot stood for
};

}  // namespace gvi::detail
