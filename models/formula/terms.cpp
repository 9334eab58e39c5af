#include "formula/terms.hpp"

#include <algorithm>
#include <map>
#include <set>

namespace gvi::detail {
namespace {

constexpr std::size_t most_group_terms = 20;

using TermList = std::vector<Term>;

bool is_bar(const Expression& e) { return e.is_call("|") || e.is_call("||"); }

void add_columns(const Expression& e, bool is_wanted, std::set<std::string>& names) {
  if (is_wanted && e.kind == Expression::Kind::column) names.insert(e.name);
  for (const Expression& each : e.arguments)
    add_columns(each, is_wanted || (is_bar(e) && &each == &e.arguments[1]), names);
}

/// Expands one side of the ~ or of a bar.
class Expander {
 public:
  /// Only the fixed terms may hold offsets, smooths and group terms.
  Expander(ExpandedFormula& whole, const std::vector<std::string>& dot, bool is_fixed)
      : whole_(whole), dot_(dot), is_fixed_(is_fixed) {}

  TermSet expand(const Expression& side) && {
    result_.terms = terms_of(side, Place::added);
    std::ranges::stable_sort(result_.terms, {}, [](const Term& term) { return term.size(); });
    for (const Term& term : result_.terms) {
      for (const std::size_t number : term) {
        const Expression& variable = result_.variables[number];
        if (!variable.is_call("s")) continue;
        if (term.size() > 1 || !is_fixed_)
          whole_.refuse_at(variable, "a smooth must be a fixed term on its own");
        whole_.smooths.push_back(variable);
      }
    }
    return std::move(result_);
  }

 private:
  enum class Place : std::uint8_t { added, removed, multiplied };

  TermList variable(const Expression& e) {
    const auto [found, is_new] = numbers_.try_emplace(e.written(), result_.variables.size());
    if (is_new) result_.variables.push_back(e);
    return {{found->second}};
  }

  TermList joined(TermList first, const TermList& second, const Expression& at) const {
    std::set<Term> seen(first.begin(), first.end());
    std::ranges::copy_if(second, std::back_inserter(first),
                         [&](const Term& t) { return seen.insert(t).second; });
    if (first.size() > most_formula_terms)
      whole_.refuse_at(at, "it makes over ", most_formula_terms, " terms");
    return first;
  }

  TermList crossed(const TermList& first, const TermList& second, const Expression& at) {
    work_ += first.size() * second.size();
    if (work_ > 100 * most_formula_terms)
      whole_.refuse_at(at, "it makes over ", most_formula_terms, " terms");
    TermList all;
    for (const Term& a : first) {
      for (const Term& b : second)
        std::ranges::set_union(a, b, std::back_inserter(all.emplace_back()));
    }
    return joined({}, all, at);
  }

  static TermList as_one(const TermList& terms) {
    std::set<std::size_t> all;
    for (const Term& term : terms) all.insert(term.begin(), term.end());
    return {Term(all.begin(), all.end())};
  }

  TermList powered(const Expression& e) {
    const Expression& power = e.arguments[1];
    if (power.kind != Expression::Kind::number || power.value < 1 || power.value > 20 ||
        power.value != std::floor(power.value))
      whole_.refuse_at(power,
                       "terms take a whole power from 1 to 20; for arithmetic, write I(x^p)");
    const TermList base = terms_of(e.arguments[0], Place::multiplied);
    if (base.size() == 1 && power.value > 1)
      whole_.refuse_at(e, "a term's power is the term itself; for arithmetic, write I(",
                       e.written(), ")");
    TermList all = base;
    for (int k = 1; k < static_cast<int>(power.value); ++k) all = crossed(base, all, e);
    return all;
  }

  void add_groups(const Expression& bar) {
    const TermSet values = Expander(whole_, dot_, false).expand(bar.arguments[0]);
    const TermSet by = Expander(whole_, dot_, false).expand(bar.arguments[1]);
    if (by.terms.empty())
      whole_.refuse_at(bar.arguments[1], "a column of groups must follow the bar");
    if (values.terms.empty() && !values.has_intercept)
      whole_.refuse_at(bar, "nothing stands before the bar");
    for (const Term& term : by.terms) {
      GroupTerm group{values, {}, bar.name == "|"};
      for (const std::size_t number : term) {
        const Expression* column = &by.variables[number];
        if ((column->is_call("C") || column->is_call("factor")) && column->arguments.size() == 1)
          column = column->arguments.data();
        if (column->kind != Expression::Kind::column)
          whole_.refuse_at(*column, "a column of groups must follow the bar");
        group.grouping.push_back(*column);
      }
      whole_.groups.push_back(std::move(group));
      if (whole_.groups.size() > most_group_terms)
        whole_.refuse_at(bar, "there are over ", most_group_terms, " group terms");
    }
  }

  /// What is not a term: the intercept, an offset or a group term.
  void take_special(const Expression& e, Place place) {
    if (e.kind == Expression::Kind::number) {
      if (place == Place::multiplied || (e.value != 0 && e.value != 1))
        whole_.refuse_at(e, "only 0 or 1 may be added as a term; for arithmetic, write I(...)");
      result_.has_intercept = (e.value == 1) == (place == Place::added);
    } else if (!is_fixed_ || place != Place::added) {
      whole_.refuse_at(e, is_bar(e) ? "a group term" : "an offset",
                       " can only be added to the fixed terms");
    } else if (is_bar(e)) {
      add_groups(e);
    } else {
      whole_.offsets.push_back(e);
    }
  }

  TermList terms_of(const Expression& e, Place place) {
    if (e.is_call("(") && is_bar(e.arguments[0])) {
      take_special(e.arguments[0], place);
      return {};
    }
    if (is_bar(e)) whole_.refuse_at(e, "put a group term in brackets, as in (1 | group)");
    if (e.kind == Expression::Kind::number || e.is_call("offset")) {
      take_special(e, place);
      return {};
    }
    if (e.kind == Expression::Kind::column && e.name == ".") {
      TermList all;
      for (const std::string& name : whole_.dot = dot_)
        all.push_back(variable({.kind = e.kind, .name = name, .at = e.at})[0]);
      return joined({}, all, e);
    }
    if (e.is_call("^")) return powered(e);
    if (e.is_call("(") || e.is_call("+") || e.is_call("-")) return summed(e, place);
    if (!e.is_call("*") && !e.is_call(":") && !e.is_call("/") && !e.is_call("%in%"))
      return variable(e);
    const TermList left = terms_of(e.arguments[0], Place::multiplied);
    const TermList right = terms_of(e.arguments[1], Place::multiplied);
    if (e.name == ":") return crossed(left, right, e);
    if (e.name == "%in%") return crossed(left, as_one(right), e);
    if (e.name == "/") return joined(left, crossed(as_one(left), right, e), e);
    return joined(joined(left, right, e), crossed(left, right, e), e);
  }

  TermList summed(const Expression& e, Place place) {
    TermList left = e.arguments.size() == 2 ? terms_of(e.arguments[0], place) : TermList();
    if (e.name != "-") return joined(std::move(left), terms_of(e.arguments.back(), place), e);
    const TermList right =
        terms_of(e.arguments.back(), place == Place::added ? Place::removed : Place::multiplied);
    const std::set<Term> gone(right.begin(), right.end());
    std::erase_if(left, [&](const Term& term) { return gone.contains(term); });
    return left;
  }

  ExpandedFormula& whole_;
  const std::vector<std::string>& dot_;
  bool is_fixed_;
  TermSet result_;
  std::map<std::string, std::size_t> numbers_;
  std::size_t work_ = 0;
};

}  // namespace

bool TermSet::has_margin(std::size_t term, std::size_t variable) const {
  Term rest = terms[term];
  std::erase(rest, variable);
  return rest.empty() ||
         std::any_of(terms.begin(), terms.begin() + static_cast<std::ptrdiff_t>(term),
                     [&](const Term& earlier) { return std::ranges::includes(earlier, rest); });
}

std::string GroupTerm::name() const {
  std::string all;
  for (const Expression& column : grouping) all += (all.empty() ? "" : ":") + column.name;
  return all;
}

ExpandedFormula::ExpandedFormula(std::string given, const std::vector<std::string>& others)
    : formula(std::move(given)) {
  const Expression both = parse_formula(formula);
  response = both.arguments[0];
  if (response.is_call("~")) refuse_at(both, "a formula has only one ~");
  std::set<std::string> taken;
  add_columns(response, true, taken);
  add_columns(both.arguments[1], false, taken);
  std::vector<std::string> left = others;
  std::erase_if(left, [&](const std::string& name) { return taken.contains(name); });
  fixed = Expander(*this, left, true).expand(both.arguments[1]);
  if (fixed.terms.empty() && !fixed.has_intercept && groups.empty())
    refuse_at(both, "it leaves nothing to fit");
}

}  // namespace gvi::detail
