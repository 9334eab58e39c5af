#include "formula/response.hpp"

#include "table/cell/text.hpp"

namespace gvi::detail {
namespace {

bool names_classes(const Expression& e) {
  return e.is_call("ordered") || e.is_call("factor") || e.is_call("C");
}

/// As R's survival package reads them. A status is 1 for an event, or 2 if it is coded 1 and 2.
Tensor time_bounds(const ExpandedFormula& formula, const Variables& variables) {
  const Expression& call = formula.response;
  if (call.argument(2) != nullptr)
    formula.refuse_at(
        *call.argument(2),
        "Surv() takes a time and a status, or two bounds. It cannot take times of entry");
  variables.check_call(call, 1, 2, {"type", "event"});
  const Expression* type = call.argument(2, {"type"});
  const Expression* second = call.argument(1, {"event"});
  const std::string kind = type != nullptr ? type->name : "right";
  if (kind != "right" && kind != "left" && kind != "interval2")
    formula.refuse_at(*type, R"(the type must be "right", "left" or "interval2")");
  const Tensor time = variables.number(*call.argument(0));
  if (second == nullptr) return torch::stack({time, time}, 1);
  const Tensor other = variables.number(*second);
  if (kind == "interval2")
    return torch::stack({time.masked_fill(time.isnan() & ~other.isnan(), 0), other}, 1);
  const Tensor status = other - variables.remembered("Surv", 1, [&] {
    return ((other == 2).any() & ~(other == 0).any()).to(torch::kFloat64);
  })[0];
  const Tensor is_odd = (status != 0) & (status != 1) & ~status.isnan();
  if (is_odd.any().item<bool>())
    formula.refuse_at(
        *second, "it is ", other.index({is_odd})[0].item<double>(),
        " in some rows, but must be 1 for an event and 0 for a censored time, or else 2 and 1. "
        "Compare it with the event's code, as in status == 2");
  const Tensor known = time.masked_fill(status.isnan(), NAN);
  const Tensor is_censored = (status == 0) & ~time.isnan();
  return kind == "left" ? torch::stack({known.masked_fill(is_censored, 0), known}, 1)
                        : torch::stack({known, known.masked_fill(is_censored, NAN)}, 1);
}

}  // namespace

std::string likelihood_for_response(const Expression& response, const std::string& given) {
  if (given == "binomial" && response.kind == Expression::Kind::column) return "bernoulli";
  if (given != "auto") return given;
  if (response.is_call("cbind")) return "binomial";
  if (response.is_call("Surv")) return "log-normal";
  return response.is_call("ordered") ? "ordered" : given;
}

void order_classes(const ExpandedFormula& formula, ColumnCode& target) {
  const Expression* levels =
      names_classes(formula.response) ? formula.response.argument(1, {"levels"}) : nullptr;
  if (levels == nullptr) return;
  if (!levels->is_call("c"))
    formula.refuse_at(*levels, R"(list the classes, as in c("low", "high"))");
  auto next = target.categories.begin();
  for (const Expression& level : levels->arguments) {
    const auto found =
        std::ranges::find(next, target.categories.end(), level.name, &Category::label);
    if (found == target.categories.end())
      formula.refuse_at(level, "no row has this class, or it is listed twice");
    std::iter_swap(next++, found);
  }
  if (next != target.categories.end())
    formula.refuse_at(*levels, "the class ", in_quotes(next->label), " is not listed");
}

NamedColumns response_columns(const ExpandedFormula& formula, const Variables& variables,
                              const std::string& likelihood) {
  const Expression& response = formula.response;
  if (response.is_call("Surv")) {
    if (likelihood != "log-normal" && likelihood != "weibull")
      formula.refuse_at(response, "a censored time needs the log-normal or the weibull likelihood");
    const Tensor bounds = time_bounds(formula, variables);
    return {bounds, {response.argument(0)->written(), "upper bound"}};
  }
  if (response.is_call("cbind")) {
    variables.check_call(response, 2, likelihood == "binomial" ? 2 : most_formula_terms);
    NamedColumns all;
    std::vector<Tensor> parts;
    for (const Expression& each : response.arguments) {
      parts.push_back(variables.number(each));
      all.names.push_back(each.written());
    }
    if (likelihood == "binomial") {
      parts[1] = parts[0] + parts[1];
      parts[0] = parts[0].masked_fill(parts[1].isnan(), NAN);
      all.names[1] = "trials";
    }
    all.values = torch::stack(parts, 1);
    return all;
  }
  if (names_classes(response)) variables.check_call(response, 1, 2, {"levels"});
  const Expression& value = names_classes(response) ? *response.argument(0) : response;
  const Tensor y = variables.number(value).unsqueeze(1);
  const std::string name = value.kind == Expression::Kind::column ? value.name : value.written();
  if (likelihood == "binomial") return {torch::cat({y, 1 + 0 * y}, 1), {name, "trials"}};
  return {y, {name}};
}

}  // namespace gvi::detail
