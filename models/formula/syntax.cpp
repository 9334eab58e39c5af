#include "formula/syntax.hpp"

#include <algorithm>
#include <array>

#include "base/parse.hpp"
#include "table/cell/text.hpp"
#include "table/cell/values.hpp"

namespace gvi::detail {
namespace {

using Syntax = Expression::Kind;

struct Sign {
  std::string_view text;
  int binding;  // a higher one binds tighter
};

/// A sign comes before any that it begins with.
constexpr std::array<Sign, 18> signs{{{"~", 1},
                                      {"||", 2},
                                      {"|", 2},
                                      {"&", 3},
                                      {"==", 4},
                                      {"!=", 4},
                                      {"<=", 4},
                                      {">=", 4},
                                      {"<", 4},
                                      {">", 4},
                                      {"+", 5},
                                      {"-", 5},
                                      {"**", 10},
                                      {"*", 6},
                                      {"/", 6},
                                      {"%in%", 7},
                                      {":", 8},
                                      {"^", 10}}};
constexpr int negation = 9;

bool is_in_name(char c) {
  return is_letter(c) || is_digit(c) || c == '.' || c == '_' || static_cast<unsigned char>(c) > 127;
}

class FormulaParser {
 public:
  explicit FormulaParser(const std::string& formula) : formula_(formula) {}

  Expression whole() {
    if (formula_.size() > most_formula_bytes)
      refuse("the formula has ", formula_.size(), " bytes, but the limit is ", most_formula_bytes);
    if (next_is("~")) fail("a target must stand before the ~");
    Expression all = expression(0, 0);
    if (!rest().empty())
      fail(next_is(")")
               ? "this bracket was never opened"
               : "a sign such as + is missing here; put a name that has spaces in backquotes");
    if (!all.is_call("~")) fail("a formula needs a ~ between the target and the terms");
    return all;
  }

 private:
  [[noreturn]] void fail(const std::string& fault) const { refuse_formula(formula_, at_, fault); }

  std::string_view rest() {
    at_ = std::min(formula_.find_first_not_of(" \t\r\n", at_), formula_.size());
    return std::string_view(formula_).substr(at_);
  }
  bool next_is(std::string_view word) { return rest().starts_with(word); }
  bool take(std::string_view word) {
    const bool is_there = next_is(word);
    if (is_there) at_ += word.size();
    return is_there;
  }

  Expression call(std::string_view name) {
    if (++calls_ > most_formula_terms)
      fail(text("there are over ", most_formula_terms, " signs and brackets"));
    return {.kind = Syntax::call, .name = std::string(name), .at = at_};
  }

  /// Takes the signs that bind tighter than `outer`.
  Expression expression(int outer, int depth) {
    if (depth > most_formula_depth) fail(text("it is nested over ", most_formula_depth, " deep"));
    Expression left = operand(depth);
    for (;;) {
      const auto sign = std::ranges::find_if(signs, [&](const Sign& s) { return next_is(s.text); });
      if (sign == signs.end() || sign->binding <= outer) return left;
      Expression both = call(sign->text == "**" ? "^" : sign->text);
      take(sign->text);
      both.arguments.push_back(std::move(left));
      both.arguments.push_back(both.name == "^" ? expression(negation, depth + 1)
                                                : expression(sign->binding, depth));
      left = std::move(both);
    }
  }

  Expression operand(int depth) {
    if (next_is("-") || next_is("+") || next_is("(")) {
      Expression outer = call(rest().substr(0, 1));
      ++at_;
      outer.arguments.push_back(expression(outer.name == "(" ? 1 : negation, depth + 1));
      if (outer.name == "(") close(outer);
      return outer;
    }
    Expression word = this->word();
    if (word.kind != Syntax::column || formula_[word.at] == '`' || !take("(")) return word;
    Expression function = call(word.name);
    function.at = word.at;
    for (bool more = !next_is(")"); more; more = take(",")) {
      Expression value = expression(1, depth + 1);
      if (value.kind == Syntax::column && take("=")) {
        const std::string label = value.name;
        value = expression(1, depth + 1);
        value.label = label;
      }
      function.arguments.push_back(std::move(value));
    }
    close(function);
    return function;
  }

  void close(const Expression& opened) {
    if (take(")")) return;
    if (rest().empty()) refuse_formula(formula_, opened.at, "this bracket is never closed");
    fail("a sign or a closing bracket is missing here");
  }

  Expression word() {
    const std::string_view ahead = rest();
    Expression found{.kind = Syntax::column, .at = at_};
    if (next_is("`") || next_is("\"") || next_is("'")) {
      const std::size_t end = ahead.find(ahead[0], 1);
      if (end == std::string_view::npos) fail("this quote is never closed");
      if (ahead[0] != '`') found.kind = Syntax::text;
      found.name = ahead.substr(1, end - 1);
      at_ += end + 1;
      return found;
    }
    const auto end_from = [&](std::size_t first) -> std::size_t {
      return std::find_if_not(ahead.begin() + first, ahead.end(), is_in_name) - ahead.begin();
    };
    std::size_t end = end_from(0);
    if (end == 0) fail("a column, a number or a bracket is missing here");
    if (is_digit(ahead[0]) || (end > 1 && ahead[0] == '.' && is_digit(ahead[1]))) {
      if (ahead[end - 1] == 'e' && end < ahead.size() && (ahead[end] == '-' || ahead[end] == '+'))
        end = end_from(end + 1);
      const auto number = parse_double(ahead.substr(0, end));
      if (!number || !std::isfinite(*number))
        fail("this is not a number; put a name that starts with a digit in backquotes");
      found.kind = Syntax::number;
      found.value = *number;
    }
    found.name = ahead.substr(0, end);
    at_ += end;
    return found;
  }

  const std::string& formula_;
  std::size_t at_ = 0;
  std::size_t calls_ = 0;
};

}  // namespace

std::string Expression::written() const {
  if (kind == Kind::number) return shortest_text(value);
  if (kind == Kind::text) return '"' + name + '"';
  const bool is_plain = !name.empty() && std::ranges::all_of(name, is_in_name);
  if (kind == Kind::column)
    return is_plain && !is_digit(name[0]) && name[0] != '_' ? name : '`' + name + '`';
  if (!is_plain && name != "(") {
    if (arguments.size() == 1) return name + arguments[0].written();
    const char* gap = name == "/" || name == "^" || name == ":" ? "" : " ";
    return arguments[0].written() + gap + name + gap + arguments[1].written();
  }
  std::string all = is_plain ? name + "(" : name;
  for (const Expression& each : arguments)
    all += text(&each == arguments.data() ? "" : ", ", each.label, each.label.empty() ? "" : " = ",
                each.written());
  return all + ")";
}

const Expression* Expression::argument(std::size_t place,
                                       std::initializer_list<std::string_view> labels) const {
  for (const Expression& each : arguments) {
    if (std::ranges::count(labels, each.label) > 0) return &each;
  }
  for (const Expression& each : arguments) {
    if (each.label.empty() && place-- == 0) return &each;
  }
  return nullptr;
}

void refuse_formula(const std::string& formula, std::size_t at, const std::string& fault) {
  constexpr std::size_t reach = 36;
  const auto starts_character = [](char c) {
    return (static_cast<unsigned char>(c) & 0xc0U) != 0x80;
  };
  const auto boundary = [&](std::size_t byte) {
    while (byte < formula.size() && !starts_character(formula[byte])) ++byte;
    return byte;
  };
  const std::size_t first = boundary(at > reach ? at - reach : 0);
  std::string shown = formula.substr(first, boundary(at + reach) - first);
  std::ranges::replace_if(shown, [](char c) { return static_cast<unsigned char>(c) < ' '; }, ' ');
  const auto characters = [&](std::size_t from) {
    return std::ranges::count_if(std::string_view(formula).substr(from, at - from),
                                 starts_character);
  };
  refuse("formula, character ", characters(0) + 1, ": ", fault, "\n  ", shown, "\n  ",
         std::string(characters(first), ' '), "^");
}

Expression parse_formula(const std::string& formula) { return FormulaParser(formula).whole(); }

}  // namespace gvi::detail
