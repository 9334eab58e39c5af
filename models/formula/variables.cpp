#include "formula/variables.hpp"

#include <bit>
#include <set>
#include <span>

#include "base/seed.hpp"
#include "table/cell/text.hpp"

namespace gvi::detail {
namespace {

using Use = NamedColumn::Use;

bool makes_factor(const Expression& e) {
  return e.is_call("C") || e.is_call("factor") || e.is_call("as.factor") || e.is_call("relevel");
}

bool is_logical(const Expression& e) {
  static const std::set<std::string> names{"==", "!=", "<", "<=", ">", ">=", "&", "|"};
  if ((e.is_call("I") || e.is_call("(")) && e.arguments.size() == 1)
    return is_logical(e.arguments[0]);
  return e.kind == Expression::Kind::call && names.contains(e.name);
}

bool is_truth(const Expression& e) {
  return e.kind == Expression::Kind::column && (e.name == "TRUE" || e.name == "FALSE");
}

bool compares_text(const Expression& e) {
  return (e.is_call("==") || e.is_call("!=")) && e.arguments[1].kind == Expression::Kind::text;
}

std::string label_of(const ColumnCode* code, double value) {
  if (code == nullptr || code->categories.empty()) return shortest_text(value);
  if (!(value >= 0 && value < static_cast<double>(code->categories.size())))
    refuse("a level in its formula is impossible");
  return code->categories[static_cast<std::size_t>(value)].label;
}

Tensor distinct_values(const Tensor& values) {
  return std::get<0>(at::_unique(values, /*sorted=*/true));
}

}  // namespace

void note_columns(const Expression& e, Use use, std::vector<NamedColumn>& all) {
  if (e.kind == Expression::Kind::column && !is_truth(e)) {
    const auto found = std::ranges::find(all, e.name, &NamedColumn::name);
    if (found == all.end()) return all.push_back({e.name, use});
    found->use = std::max(found->use, use);
  }
  const bool takes_levels = makes_factor(e) || e.is_call("ordered") || compares_text(e);
  for (const Expression& each : e.arguments) {
    note_columns(each, takes_levels ? Use::levels : Use::numbers, all);
    if (takes_levels || e.is_call("poly") || e.is_call("s")) break;  // the rest are options
  }
}

Variables::Variables(const ExpandedFormula& formula, const Encoding& encoding, Tensor x, Tensor y,
                     const Learned& learned, Learned* learning)
    : formula_(formula),
      schema_(schema_of(encoding)),
      x_(std::move(x)),
      y_(std::move(y)),
      learned_(learned),
      learning_(learning) {}

Tensor Variables::remembered(const std::string& key, std::int64_t width,
                             const std::function<Tensor()>& learn) const {
  if (learning_ != nullptr && !learned_.contains(key)) {
    const Tensor values = learn().contiguous();
    (*learning_)[key].assign(values.data_ptr<double>(), values.data_ptr<double>() + values.numel());
  }
  const auto found = learned_.find(key);
  if (found == learned_.end() || found->second.empty() || std::ssize(found->second) % width != 0)
    refuse("what its formula learned of ", key, " is missing or impossible");
  return torch::from_blob(const_cast<double*>(found->second.data()),
                          {std::ssize(found->second) / width, width}, torch::kFloat64);
}

void Variables::check_call(const Expression& call, std::size_t least, std::size_t most,
                           std::initializer_list<std::string_view> labels) const {
  for (const Expression& each : call.arguments) {
    if (!each.label.empty() && std::ranges::count(labels, each.label) == 0)
      formula_.refuse_at(each, call.name, "() has no argument ", in_quotes(each.label));
  }
  if (call.argument(least - 1) == nullptr || call.argument(most) != nullptr)
    formula_.refuse_at(call, call.name, "() takes ", least < most ? text(least, " to ") : "",
                       counted(most, "argument"));
}

std::int64_t Variables::whole_argument(const Expression* given, std::int64_t usual,
                                       std::int64_t least, std::int64_t most) const {
  if (given == nullptr) return usual;
  if (given->kind != Expression::Kind::number || given->value != std::floor(given->value) ||
      given->value < static_cast<double>(least) || given->value > static_cast<double>(most))
    formula_.refuse_at(*given, "this must be a whole number from ", least, " to ", most);
  return static_cast<std::int64_t>(given->value);
}

std::pair<const ColumnCode*, Tensor> Variables::column(const Expression& e) const {
  for (const auto& [codes, cells] : {std::pair(&schema_.inputs, x_), {&schema_.targets, y_}}) {
    const auto found = std::ranges::find(*codes, e.name, &ColumnCode::name);
    if (e.kind == Expression::Kind::column && found != codes->end() && cells.defined())
      return {&*found, cells.select(1, found - codes->begin())};
  }
  formula_.refuse_at(e, "this must be a column");
}

Tensor Variables::compared(const Expression& e) const {
  const auto [code, cells] = column(e.arguments[0]);
  const auto found = std::ranges::find(code->categories, e.arguments[1].name, &Category::label);
  if (found == code->categories.end())
    formula_.refuse_at(e.arguments[1], "this is not a category of ", in_quotes(code->name));
  return ((cells == found - code->categories.begin()) ^ (e.name == "!=")).to(torch::kFloat64);
}

Tensor Variables::number(const Expression& e) const {
  using One = Tensor (*)(const Tensor&);
  using Two = Tensor (*)(const Tensor&, const Tensor&);
  static const std::map<std::string, One> functions{
      {"I", at::alias},     {"(", at::alias}, {"+", at::alias},   {"offset", at::alias},
      {"-", at::neg},       {"log", at::log}, {"log2", at::log2}, {"log10", at::log10},
      {"log1p", at::log1p}, {"exp", at::exp}, {"sqrt", at::sqrt}, {"abs", at::abs},
      {"sin", at::sin},     {"cos", at::cos}};
  static const std::map<std::string, Two> operations{
      {"+", [](const Tensor& a, const Tensor& b) { return a + b; }},
      {"-", [](const Tensor& a, const Tensor& b) { return a - b; }},
      {"*", at::mul},
      {"/", at::div},
      {"^", at::pow},
      {"==", at::eq},
      {"!=", at::ne},
      {"<", at::lt},
      {"<=", at::le},
      {">", at::gt},
      {">=", at::ge},
      {"&", at::logical_and},
      {"|", at::logical_or},
      {"pmin", at::minimum},
      {"pmax", at::maximum}};
  if (e.kind == Expression::Kind::number || is_truth(e))
    return torch::full({rows()}, e.name == "TRUE" ? 1 : e.value, torch::kFloat64);
  if (e.kind == Expression::Kind::text)
    formula_.refuse_at(e, "text is not a number; put a column's name in backquotes");
  if (e.kind == Expression::Kind::column) return column(e).second;
  if (compares_text(e)) return compared(e);
  if (const auto found = operations.find(e.name);
      found != operations.end() && (e.arguments.size() == 2 || !functions.contains(e.name))) {
    check_call(e, 2, 2);
    const Tensor a = number(e.arguments[0]);
    const Tensor b = number(e.arguments[1]);
    return found->second(a, b).to(torch::kFloat64).masked_fill(a.isnan() | b.isnan(), NAN);
  }
  if (e.name != "scale" && !functions.contains(e.name))
    formula_.refuse_at(e, in_quotes(e.name),
                       " is not a function that can stand here; docs/formulas.md lists them");
  check_call(e, 1, 1);
  const Tensor inner = number(e.arguments[0]);
  if (e.name != "scale") return functions.at(e.name)(inner);
  const Tensor moments = remembered(e.written(), 2, [&] {
    const Tensor known = inner.index({inner.isfinite()});
    return torch::stack({known.mean(), known.std()});
  });
  return (inner - moments[0][0]) / moments[0][1];
}

// A level that was not seen is an average of those that were.
NamedColumns Variables::factor(const Expression& variable) const {
  const Expression* inner = &variable;
  const Expression* reference = nullptr;
  for (; makes_factor(*inner); inner = inner->argument(0)) {
    check_call(*inner, 1, 2, {"ref", "reference"});
    if (reference == nullptr) reference = inner->argument(1, {"ref", "reference"});
  }
  const auto [code, cells] = inner->kind == Expression::Kind::column
                                 ? column(*inner)
                                 : std::pair<const ColumnCode*, Tensor>(nullptr, number(*inner));
  const auto name_of = [&, code = code](double value) -> std::string {
    return is_logical(*inner) ? value == 0 ? "FALSE" : "TRUE" : label_of(code, value);
  };
  const Tensor levels = remembered(variable.written(), 2, [&, cells = cells] {
    const auto [values, unused, counts] = at::_unique2(
        cells.index({cells.isfinite()}), /*sorted=*/true, false, /*return_counts=*/true);
    if (values.numel() < 2 || values.numel() > static_cast<std::int64_t>(most_formula_terms))
      formula_.refuse_at(variable, "it has ", counted(values.numel(), "level"),
                         ", but a fixed term needs from 2 to ", most_formula_terms,
                         values.numel() > 1 ? "; make it a group term, as in (1 | group)" : "");
    std::vector<Tensor> all =
        torch::stack({values, counts.to(values.dtype()) / rows()}, 1).unbind();
    if (reference == nullptr) return torch::stack(all);
    const std::string wanted =
        reference->kind == Expression::Kind::number ? reference->written() : reference->name;
    const auto first = std::ranges::find(
        all, wanted, [&](const Tensor& level) { return name_of(level[0].item<double>()); });
    if (first == all.end()) formula_.refuse_at(*reference, "this is not one of the levels");
    std::rotate(all.begin(), first, first + 1);
    return torch::stack(all);
  });
  const Tensor matches = cells.unsqueeze(1) == levels.select(1, 0);
  NamedColumns all{
      torch::where(matches.any(1, true), matches.to(torch::kFloat64), levels.select(1, 1)),
      {},
      true};
  if (code == nullptr) all.values.masked_fill_(~cells.isfinite().unsqueeze(1), NAN);
  for (const Tensor& level : levels.unbind()) all.names.push_back(name_of(level[0].item<double>()));
  return all;
}

// Orthonormal on the training rows, by the three-term recurrence (Forsythe 1957), as in R.
NamedColumns Variables::polynomial(const Expression& call) const {
  check_call(call, 1, 2, {"degree", "raw"});
  const std::int64_t degree = whole_argument(call.argument(1, {"degree"}), 1, 1, 20);
  const Tensor x = number(*call.argument(0));
  NamedColumns all{x.unsqueeze(1).pow(torch::arange(1, degree + 1)), {}};
  for (std::int64_t k = 1; k <= degree; ++k) all.names.push_back(degree > 1 ? text(k) : "");
  if (const Expression* raw = call.argument(2, {"raw"});
      raw != nullptr && raw->name.starts_with('T'))
    return all;
  // Each row of `steps` holds a polynomial's centre, and its square norm.
  const auto climb = [&](const Tensor& steps, bool learns) {
    Tensor before = torch::zeros_like(x);
    Tensor now = torch::ones_like(x);
    for (std::int64_t k = 0; k <= degree; ++k) {
      if (learns) steps[k].copy_(torch::stack({x.dot(now.square()) / now.dot(now), now.dot(now)}));
      if (k > 0) all.values.select(1, k - 1).copy_(now / steps[k][1].sqrt());
      before =
          std::exchange(now, (x - steps[k][0]) * now -
                                 steps[k][1] / steps[std::max<std::int64_t>(k - 1, 0)][1] * before);
    }
    return steps;
  };
  if (learning_ != nullptr && !x.isfinite().all().item<bool>())
    return all;  // which is refused by its line
  const Tensor steps = remembered(call.written(), 2 * (degree + 1), [&] {
    if (distinct_values(x).numel() <= degree)
      formula_.refuse_at(call, "its degree must be under its number of distinct values");
    return climb(x.new_empty({degree + 1, 2}), true);
  });
  climb(steps[0].view({-1, 2}), false);
  return all;
}

NamedColumns Variables::columns(const Expression& variable) const {
  const bool has_levels =
      variable.kind == Expression::Kind::column && !column(variable).first->categories.empty();
  if (variable.is_call("s")) check_call(variable, 1, 2, {"k"});
  NamedColumns all =
      has_levels || makes_factor(variable) || is_logical(variable) ? factor(variable)
      : variable.is_call("poly")
          ? polynomial(variable)
          : NamedColumns{
                number(variable.is_call("s") ? *variable.argument(0) : variable).unsqueeze(1),
                {""}};
  for (std::string& name : all.names) name.insert(0, variable.written());
  return all;
}

// A natural cubic spline, which is straight beyond its knots, in the form of Wood (2017, 5.8). Each
// row that is remembered is a knot's place, and then its cubic's part in each column.
Tensor Variables::wiggles(const Expression& smooth) const {
  const Tensor x = number(*smooth.argument(0));
  const Tensor size = remembered(smooth.written() + " size", 3, [&] {
    const Tensor values = distinct_values(x);
    if (values.numel() < 4)
      formula_.refuse_at(smooth, "a smooth needs four distinct values or more");
    const std::int64_t knots =
        std::min(whole_argument(smooth.argument(1, {"k"}), 20, 4, 100), values.numel());
    return torch::stack({x.mean(), x.std(), x.new_full({}, static_cast<double>(knots))});
  })[0];
  const auto count = static_cast<std::int64_t>(std::clamp(size[2].item<double>(), 4.0, 100.0));
  const Tensor z = (x - size[0]) / size[1];
  const auto straight = [](const Tensor& at) {
    return torch::stack({torch::ones_like(at), at}, 1);
  };
  const auto cubics = [](const Tensor& at, const Tensor& knots) {
    return (at.unsqueeze(1) - knots).abs().pow(3);
  };
  const Tensor map =
      remembered(smooth.written(), (count + 2) * (count - 1),
                 [&] {
                   const Tensor knots =
                       distinct_values(z).quantile(torch::linspace(0, 1, count, z.options()));
                   const Tensor natural =
                       std::get<0>(torch::linalg_qr(straight(knots), "complete")).slice(1, 2);
                   const auto [values, vectors] =
                       torch::linalg_eigh(natural.t().mm(cubics(knots, knots)).mm(natural));
                   const Tensor curved =
                       natural.mm(vectors * values.clamp_min(1e-12 * values[-1]).rsqrt());
                   const Tensor basis = cubics(z, knots).mm(curved);
                   const Tensor trend = straight(z).pinverse().mm(basis);
                   const Tensor norm =
                       (basis - straight(z).mm(trend)).square().sum(1).mean().sqrt();
                   return torch::cat({torch::constant_pad_nd(knots, {0, 2}).unsqueeze(1),
                                      torch::cat({curved, -trend}) / norm},
                                     1);
                 })[0]
          .view({count + 2, count - 1});
  return torch::cat({cubics(z, map.select(1, 0).slice(0, 0, count)), straight(z)}, 1)
      .mm(map.slice(1, 1));
}

std::pair<Tensor, std::int64_t> Variables::levels(const GroupTerm& group) const {
  std::vector<Tensor> parts;
  parts.reserve(group.grouping.size());
  for (const Expression& each : group.grouping) parts.push_back(column(each).second);
  const Tensor cells = torch::stack(parts, 1).detach();
  const std::int64_t width = cells.size(1);
  // The levels are sorted, so a row's is found by bisection.
  const auto row_of = [&](const Tensor& all, std::int64_t row) {
    return std::span(all.const_data_ptr<double>() + row * width, width);
  };
  const Tensor known = remembered("| " + group.name(), width, [&] {
    std::set<std::vector<double>> all;
    for (std::int64_t row = 0; row < rows(); ++row)
      all.emplace(row_of(cells, row).begin(), row_of(cells, row).end());
    if (all.size() < 2) formula_.refuse_at(group.grouping[0], "it has only one level");
    std::vector<double> flat;
    for (const auto& level : all) flat.insert(flat.end(), level.begin(), level.end());
    return torch::tensor(flat, torch::kFloat64);
  });
  std::vector<double> found(rows());
  for (std::int64_t row = 0; row < rows(); ++row) {
    const auto own = row_of(cells, row);
    std::int64_t level = 0;
    for (auto stride = static_cast<std::int64_t>(std::bit_floor<std::uint64_t>(known.size(0)));
         stride > 0; stride /= 2) {
      if (level + stride < known.size(0) &&
          !std::ranges::lexicographical_compare(own, row_of(known, level + stride)))
        level += stride;
    }
    std::uint64_t hash = 0;
    for (const double cell : own) hash = mix(hash, std::bit_cast<std::uint64_t>(cell));
    found[row] = std::ranges::equal(own, row_of(known, level))
                     ? static_cast<double>(level)
                     : -1.0 - static_cast<double>(hash >> 24U);
  }
  return {torch::tensor(found, torch::kFloat64), known.size(0)};
}

std::vector<std::string> Variables::level_names(const GroupTerm& group) const {
  const Tensor known = remembered("| " + group.name(), std::ssize(group.grouping), {});
  const auto cells = known.accessor<double, 2>();
  std::vector<std::string> names(known.size(0));
  for (std::int64_t j = 0; j < known.size(1); ++j) {
    const ColumnCode* code = column(group.grouping[j]).first;
    for (std::int64_t k = 0; k < known.size(0); ++k)
      names[k] += (j > 0 ? ":" : "") + label_of(code, cells[k][j]);
  }
  return names;
}

}  // namespace gvi::detail
