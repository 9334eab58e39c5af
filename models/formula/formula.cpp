#include "formula/formula.hpp"

#include <nlohmann/json.hpp>
#include <set>

#include "base/memory.hpp"
#include "base/messages.hpp"
#include "catalogue/catalogue.hpp"
#include "formula/matrix.hpp"
#include "formula/response.hpp"
#include "gvi/models/setting_list.hpp"
#include "table/read/table_data.hpp"

namespace gvi::detail {
namespace {

constexpr std::size_t most_row_effects = 40;

/// The columns that a dot may stand for.
std::vector<std::string> unclaimed_columns(const Table& table, const EncodingOptions& columns) {
  if (!columns.target.empty()) refuse("the formula names the target, so --target cannot");
  const NameIndex index(table.source(), table.names());
  std::vector<std::size_t> claimed = index.choose(columns.ignore, "--ignore");
  if (!columns.weight.empty()) claimed.push_back(index.choose(columns.weight, "--weight"));
  if (!columns.group.empty()) claimed.push_back(index.choose(columns.group, "--group"));
  if (data_of(table).starts_with_index) claimed.push_back(0);
  std::vector<std::string> names;
  for (std::size_t k = 0; k < table.names().size(); ++k) {
    if (std::ranges::count(claimed, k) == 0) names.push_back(table.names()[k]);
  }
  return names;
}

std::vector<NamedColumn> input_columns(const ExpandedFormula& formula) {
  std::vector<NamedColumn> all;
  const auto add = [&](const TermSet& terms) {
    for (const Term& term : terms.terms) {
      for (const std::size_t variable : term)
        note_columns(terms.variables[variable], NamedColumn::Use::as_it_is, all);
    }
  };
  add(formula.fixed);
  for (const Expression& offset : formula.offsets)
    note_columns(offset, NamedColumn::Use::numbers, all);
  for (const GroupTerm& group : formula.groups) {
    add(group.values);
    for (const Expression& column : group.grouping)
      note_columns(column, NamedColumn::Use::levels, all);
  }
  return all;
}

/// Points at the first mention of a column that the table lacks.
void check_names(const ExpandedFormula& formula, const Expression& e,
                 const std::vector<NamedColumn>& used, const Table& table, const NameIndex& index) {
  if (e.kind == Expression::Kind::column &&
      std::ranges::count(used, e.name, &NamedColumn::name) > 0 && !index.find(e.name))
    formula.refuse_at(e, table.source(), " has no column ", in_quotes(e.name), "; its columns are ",
                      listed(table.names()));
  for (const Expression& each : e.arguments) check_names(formula, each, used, table, index);
}

/// R's model matrix under treatment contrasts. With no intercept, the first factor keeps every
/// level.
NamedColumns model_matrix(const ExpandedFormula& formula, const TermSet& terms,
                          const Variables& variables, bool with_intercept) {
  const Tensor ones = torch::ones({variables.rows(), 1}, torch::kFloat64);
  std::vector<Tensor> parts{ones.slice(1, 0, with_intercept ? 1 : 0)};
  NamedColumns all{{}, std::vector<std::string>(with_intercept ? 1 : 0, "(Intercept)")};
  bool has_constant = terms.has_intercept;
  for (std::size_t t = 0; t < terms.terms.size(); ++t) {
    NamedColumns product{ones, {""}};
    for (const std::size_t number : terms.terms[t]) {
      const NamedColumns own = variables.columns(terms.variables[number]);
      const std::size_t first =
          own.is_factor && std::exchange(has_constant, true) && terms.has_margin(t, number) ? 1 : 0;
      const std::size_t width =
          all.names.size() + (product.names.size() * (own.names.size() - first));
      if (width > most_formula_terms)
        formula.refuse_at(terms.variables[number], "it takes the design past ", most_formula_terms,
                          " columns");
      require_memory(24 * static_cast<double>(width) * static_cast<double>(variables.rows()),
                     "the formula's design",
                     "use fewer terms, or make a factor of many levels a group term");
      std::vector<std::string> names;
      for (const std::string& name : std::span(own.names).subspan(first)) {
        for (const std::string& before : product.names)
          names.push_back(text(before, before.empty() ? "" : ":", name));
      }
      product = {(own.values.slice(1, first).unsqueeze(2) * product.values.unsqueeze(1)).flatten(1),
                 names};
    }
    parts.push_back(product.values);
    all.names.insert(all.names.end(), product.names.begin(), product.names.end());
  }
  all.values = torch::cat(parts, 1);
  return all;
}

void check_defined(const Tensor& is_sound, const std::vector<std::string>& names) {
  if (is_sound.all().item<bool>()) return;
  const Tensor bad = (~is_sound).nonzero()[0];
  throw UndefinedTerm(bad[0].item<std::int64_t>(), names[bad[1].item<std::int64_t>()]);
}

/// Whether the settings ask for draws that the mixed model's sampler can make.
bool suits_nuts(const Settings& settings, std::int64_t classes, std::int64_t targets) {
  if (settings.model != "linear" || chains_of(settings) == 0 ||
      (settings.prior != "auto" && settings.prior != "weak") ||
      (settings.algorithm != "auto" && settings.algorithm != "nuts"))
    return false;
  std::string name = settings.likelihood;
  if (name == "auto") name = classes > 2 ? "categorical" : classes > 0 ? "bernoulli" : "gaussian";
  const Likelihood likelihood = make_likelihood(name, {.targets = targets, .classes = classes});
  return likelihood->outputs() == 1 && make_loss(settings.loss, likelihood)->likelihood();
}

}  // namespace

UndefinedTerm::UndefinedTerm(std::int64_t at, const std::string& name)
    : std::invalid_argument(text("row ", at, " (from 0): ", name, " is not a finite number")),
      row(at),
      term(name) {}

void UndefinedTerm::refuse_in(const Table& table) const {
  refuse(at_line(table.source(), table.line(row)), ": ", term, " is not a finite number");
}

Formula::Formula(const Table& table, const EncodingOptions& columns, const Settings& settings,
                 const OnMessage& tell)
    : terms_(settings.formula, unclaimed_columns(table, columns)),
      likelihood_(settings.likelihood) {
  using Task = EncodingOptions::Task;
  using Use = NamedColumn::Use;
  const std::vector<NamedColumn> inputs = input_columns(terms_);
  std::vector<NamedColumn> targets;
  note_columns(terms_.response,
               columns.task == Task::classification ? Use::levels
               : columns.task == Task::regression   ? Use::numbers
                                                    : Use::as_it_is,
               targets);
  std::vector<NamedColumn> used = inputs;
  used.insert(used.end(), targets.begin(), targets.end());
  check_names(terms_, parse_formula(terms_.formula), used, table,
              NameIndex(table.source(), table.names()));
  // A column on both sides, such as a number of trials, is an input.
  std::erase_if(targets, [&](const NamedColumn& c) {
    return std::ranges::count(inputs, c.name, &NamedColumn::name) > 0;
  });
  if (targets.empty())
    terms_.refuse_at(terms_.response, "the target needs a column that is not among the terms");
  Schema schema = learn_named_schema(table, inputs, targets, columns, tell);
  const bool has_classes = std::ranges::any_of(schema.targets, &ColumnCode::is_one_hot);
  const bool is_lone = terms_.response.kind == Expression::Kind::column ||
                       terms_.response.is_call("ordered") || terms_.response.is_call("factor") ||
                       terms_.response.is_call("C");
  if (has_classes ? !is_lone || columns.task == Task::regression
                  : columns.task == Task::classification)
    terms_.refuse_at(
        terms_.response,
        has_classes ? "this model needs a target of numbers. For classes, name their column alone, "
                      "and in Python use a Classifier"
                    : "a target of classes must be one column. For a comparison, give the binomial "
                      "likelihood");
  if (has_classes) order_classes(terms_, schema.targets[0]);
  encoding = encoding_of(std::move(schema));
  is_sampled_ = !is_mixed() && suits_nuts(settings, std::ssize(encoding.classes()),
                                          terms_.response.is_call("cbind") ? 2 : 1);
}

Formula::Formula(const nlohmann::ordered_json& json, Encoding columns, const Settings& settings)
    : encoding(std::move(columns)),
      terms_(settings.formula, json.at("dot").get<std::vector<std::string>>()),
      likelihood_(settings.likelihood),
      learned_(json.at("learned").get<Learned>()),
      is_sampled_(json.value("is_sampled", false)) {
  const Schema& schema = schema_of(encoding);
  if (schema.width() != schema.inputs.size()) refuse("its formula's columns are impossible");
  describe_design(
      build(torch::zeros({1, std::ssize(schema.inputs)}, torch::kFloat64), nullptr, false));
  for (std::size_t t = 0; t < terms_.groups.size(); ++t) level_names(t);
}

nlohmann::ordered_json Formula::to_json() const {
  return {{"dot", terms_.dot}, {"learned", learned_}, {"is_sampled", is_sampled_}};
}

void Formula::learn(const Tensor& x) { describe_design(build(x, &learned_)); }

bool Formula::is_mixed() const {
  return !terms_.groups.empty() || !terms_.smooths.empty() || !terms_.offsets.empty() ||
         !terms_.fixed.has_intercept || terms_.fixed.terms.empty() || is_sampled_;
}

Formula::Design Formula::build(const Tensor& x, Learned* learning, bool checks) const {
  const auto width = std::ssize(encoding.input_names());
  require(x.dim() == 2 && x.size(1) == width, "gvi::Model", "x's shape", x.sizes(),
          text("[rows, ", width, "]"));
  const Variables variables(terms_, encoding, x.cpu().to(torch::kFloat64), {}, learned_, learning);
  Design design;
  std::vector<Tensor> parts;
  const auto add = [&](const Tensor& values, const std::vector<std::string>& names) {
    if (checks) check_defined(values.isfinite(), names);
    parts.push_back(values);
    design.names.insert(design.names.end(), names.begin(), names.end());
    return values.size(1);
  };
  const NamedColumns fixed =
      model_matrix(terms_, terms_.fixed, variables, is_mixed() && terms_.fixed.has_intercept);
  design.layout.fixed = add(fixed.values, fixed.names);
  for (const Expression& smooth : terms_.smooths) {
    const Tensor basis = variables.wiggles(smooth);
    design.layout.smooths.push_back(add(basis, std::vector(basis.size(1), smooth.written())));
    if (design.names.size() > most_formula_terms)
      terms_.refuse_at(smooth, "it takes the design past ", most_formula_terms, " columns");
  }
  Tensor offset = torch::zeros({x.size(0)}, torch::kFloat64);
  for (const Expression& each : terms_.offsets) {
    offset = offset + variables.number(each);
    if (checks) check_defined(offset.isfinite().unsqueeze(1), {each.written()});
  }
  if (is_mixed()) add(offset.unsqueeze(1), {"the offset"});
  std::size_t effects = 0;
  std::set<std::pair<std::string, std::string>> seen;
  for (const GroupTerm& group : terms_.groups) {
    const auto [levels, count] = variables.levels(group);
    const NamedColumns values =
        model_matrix(terms_, group.values, variables, group.values.has_intercept);
    effects += values.names.size();
    if (effects > most_row_effects)
      terms_.refuse_at(group.grouping[0], "it gives each row over ", most_row_effects,
                       " group effects");
    for (const std::string& name : values.names) {
      if (!seen.emplace(group.name(), name).second)
        terms_.refuse_at(group.grouping[0], "these groups already have the effect ", name,
                         "; write 0 + to leave an intercept out");
    }
    add(levels.unsqueeze(1), {group.name()});
    design.layout.groups.push_back({count, add(values.values, values.names), group.is_correlated});
    design.effect_names.push_back(values.names);
  }
  design.values = torch::cat(parts, 1);
  return design;
}

void Formula::describe_design(const Design& design) {
  layout = design.layout;
  effect_names = design.effect_names;
  const Schema& given = schema_of(encoding);
  Schema schema;
  for (const std::string& name : design.names)
    schema.inputs.push_back({.name = name, .position = schema.columns++});
  const auto blank = [](const auto& codes) {
    return torch::full({1, std::ssize(codes)}, NAN, torch::kFloat64);
  };
  const Variables variables(terms_, encoding, blank(given.inputs), blank(given.targets), learned_);
  for (const std::string& name : response_columns(terms_, variables, likelihood_).names)
    schema.targets.push_back({.name = name,
                              .position = schema.columns++,
                              .categories = given.targets[0].categories,
                              .is_ranked = given.targets[0].is_ranked});
  if (!encoding.classes().empty() && schema.targets.size() > 1)
    refuse("a target with classes must be the only one");
  design_encoding = encoding_of(std::move(schema));
}

Tensor Formula::inputs(const Table& table, const OnMessage& tell) const {
  const auto is_group = [&](const std::string& column) {
    return std::ranges::any_of(terms_.groups, [&](const GroupTerm& group) {
      return std::ranges::count(group.grouping, column, &Expression::name) > 0;
    });
  };
  Tensor x = to_tensor(encoding.inputs(table, [&](const Message& message) {
    if (tell && !((message.code == "unseen-category" || message.code == "imputed") &&
                  is_group(message.column)))
      tell(message);
  }));
  const Variables variables(terms_, encoding, x, {}, learned_);
  for (const GroupTerm& group : terms_.groups) {
    if (!tell) break;
    if (const auto count = (variables.levels(group).first < 0).sum().item<std::int64_t>())
      tell(about(group.name(),
                 info("new-group", table.source(), ": in ", counted(count, "row"), ", ",
                      in_quotes(group.name()),
                      " is a new group, so its effects have the spread of all the groups")));
  }
  return x;
}

Tensor Formula::targets(const Table& table, Learned* learning) const {
  std::vector<NamedColumn> read;
  note_columns(terms_.response, NamedColumn::Use::numbers, read);
  const Tensor given = to_tensor(encoding.targets(table));
  const Tensor x = std::ssize(read) > given.size(1) ? to_tensor(encoding.inputs(table)) : Tensor();
  const NamedColumns y = response_columns(
      terms_, Variables(terms_, encoding, x, given, learned_, learning), likelihood_);
  const bool may_lack = terms_.response.is_call("Surv");
  check_defined(y.values.isfinite() | (y.values.isnan() & (given.isnan().any(1, true) | may_lack)),
                y.names);
  return y.values;
}

std::vector<std::string> Formula::level_names(std::size_t group) const {
  const Tensor none = torch::empty({0, std::ssize(encoding.input_names())}, torch::kFloat64);
  return Variables(terms_, encoding, none, {}, learned_).level_names(terms_.groups[group]);
}

Settings with_formula_defaults(Settings settings) {
  if (settings.formula.empty()) return settings;
  settings.model = model_for(settings);
  settings.likelihood =
      likelihood_for_response(parse_formula(settings.formula).arguments[0], settings.likelihood);
  return settings;
}

}  // namespace gvi::detail
