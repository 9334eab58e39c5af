#include "gvi/blackbox/named.hpp"

#include <algorithm>

#include "inference/blackbox/evaluation.hpp"

namespace gvi {
namespace {

/// Values, and the log of the Jacobian's determinant as terms `[draws, any]`, or undefined.
using Mapped = std::pair<Tensor, Tensor>;

Mapped to_simplex(const Tensor& u) {
  const Tensor logs = torch::constant_pad_nd(u, {0, 1}).log_softmax(1);
  return {logs.exp(), logs};
}

Mapped to_ordered(const Tensor& u, const Tensor& lower) {
  if (lower.defined()) return {lower + u.exp().cumsum(1), u};
  return {torch::cat({u.slice(1, 0, 1), u.slice(1, 1).exp()}, 1).cumsum(1), u.slice(1, 1)};
}

Mapped to_range(const Tensor& u, const Tensor& lower, const Tensor& upper) {
  if (!upper.defined()) return lower.defined() ? Mapped{lower + u.exp(), u} : Mapped{u, {}};
  if (!lower.defined()) return {upper - u.exp(), u};
  const Tensor width = upper - lower;
  return {lower + width * u.sigmoid(), width.log() + 2 * torch::log_sigmoid(u) - u};
}

}  // namespace

Tensor Parameters::add(const std::string& name, const Distribution& prior, std::int64_t count) {
  const auto check = [&](bool holds, const char* rule) {
    if (!holds) detail::refuse("gvi::Parameters: \"", name, "\" ", rule);
  };
  check(count >= (prior.is_simplex_ ? 2 : 1), "needs a count of 1 or more, and of 2 for a simplex");
  check(!prior.is_simplex_ ||
            !(prior.is_ordered_ || prior.lower_.defined() || prior.upper_.defined()),
        "is a simplex, so it can have no bounds and no order");
  const std::int64_t size = count - (prior.is_simplex_ ? 1 : 0);
  Tensor values = add(name, size, [&](const Tensor& free) -> Mapped {
    // Under an upper bound, the coordinates are ordered first, and then brought within range.
    const bool orders_first = prior.is_ordered_ && prior.upper_.defined();
    auto [u, ordering] = orders_first ? to_ordered(free, {}) : Mapped{free, {}};
    if (orders_first && !prior.lower_.defined()) u = -u;
    auto [value, jacobian] = prior.is_simplex_ ? to_simplex(u)
                             : prior.is_ordered_ && !orders_first
                                 ? to_ordered(u, prior.lower_)
                                 : to_range(u, prior.lower_, prior.upper_);
    if (orders_first) jacobian = torch::cat({jacobian, ordering}, 1);
    if (!log_density_.defined()) return {value, {}};
    const Tensor terms = prior.of_share_
                             ? prior.of_share_(torch::log_sigmoid(u), torch::log_sigmoid(-u))
                             : prior.log_density_(value);
    check(value.size(1) == count && terms.dim() == 2 && terms.size(1) <= count,
          "has a prior or a bound with more values than its count");
    return {value, jacobian.defined() ? terms.sum(1, true) + jacobian.sum(1, true) : terms};
  });
  for (std::int64_t k = 1; k <= size && !theta_.defined(); ++k)
    coordinates_[used_ - k].is_log = prior.lower_.defined() != prior.upper_.defined();
  return values;
}

Tensor Parameters::add(const std::string& name, std::int64_t size,
                       const std::function<Mapped(const Tensor&)>& map) {
  const std::int64_t first =
      std::exchange(used_, used_ + detail::positive("gvi::Parameters", "size", size));
  if (theta_.defined() && used_ > theta_.size(1))
    detail::refuse("gvi::Parameters: \"", name, "\" was not declared at the first call");
  for (std::int64_t k = 1; k <= size && !theta_.defined(); ++k)
    coordinates_.push_back({size == 1 ? name : detail::text(name, "[", k, "]")});
  const auto [value, terms] = map(theta_.defined() ? theta_.narrow(1, first, size)
                                                   : torch::zeros({draws_, size}, torch::kFloat64));
  if (log_density_.defined()) log_density_ = log_density_ + terms.sum(1);
  return derive(name, value);
}

Tensor Parameters::derive(const std::string& name, const Tensor& value) {
  if (!theta_.defined()) {
    const auto is_plain = [](unsigned char c) {
      return std::isalnum(c) != 0 || c == '_' || c == '.';
    };
    if (name.empty() || name[0] == '.' || name == "chain" || name == "draw" ||
        !std::ranges::all_of(name, is_plain) ||
        std::ranges::count(values_, name, &NamedTensors::value_type::first) > 0)
      detail::refuse("gvi::Parameters: the name \"", name,
                     "\" must be new, of letters, digits, _ and inner dots, and not chain or draw");
    if (value.dim() != 2 || value.size(0) != draws_)
      detail::refuse("gvi::Parameters: \"", name, "\" is ", value.sizes(), " for ", draws_,
                     " draws, but must be [draws, count]");
  }
  values_.emplace_back(name, value);
  return value;
}

Tensor Parameters::operator[](const std::string& name) const {
  const auto found = std::ranges::find(values_, name, &NamedTensors::value_type::first);
  if (found == values_.end()) detail::refuse("gvi::Parameters: nothing is named \"", name, '"');
  return found->second;
}

namespace detail {

struct Definition {
  /// With `theta` undefined, it only counts the coordinates. A model of one draw fills in `terms`.
  Parameters at(const Tensor& theta, bool with_density, RowTerms* terms = nullptr) const {
    Parameters p;
    p.theta_ = theta;
    p.draws_ = define ? 1 : 2;
    if (with_density) p.log_density_ = torch::zeros({}, torch::kFloat64);
    RowTerms given;
    define ? void(given = define(p)) : declare(p);
    if (terms != nullptr) *terms = given;
    if (theta.defined() && p.used_ != theta.size(1))
      refuse("gvi::named_model: it declares ", p.used_, " coordinates, and was given ",
             theta.size(1));
    return p;
  }

  void count() { coordinates = at({}, true).coordinates_; }

  /// A model that is written for a batch of draws leaves its losses out if there is no `data`.
  Evaluation evaluate(const Tensor& theta, const Data* data, bool with_density) const {
    if (!define) {
      const Parameters p = at(theta, with_density);
      return {.losses = data != nullptr ? loss(p, *data) : Tensor(),
              .log_prior = p.log_density_,
              .values = p.values_};
    }
    std::vector<Evaluation> each;
    for (const Tensor& one : theta.split(1)) {
      RowTerms terms;
      const Parameters p = at(one, with_density, &terms);
      if (!terms.losses.defined()) terms.losses = 0 * one.narrow(1, 0, 1);
      each.push_back(
          {terms.losses.reshape({1, -1}), p.log_density_, p.values_,
           terms.log_densities.defined() ? terms.log_densities.reshape({1, -1}) : Tensor()});
    }
    const auto joined = [&](const auto& part) -> Tensor {
      std::vector<Tensor> parts(each.size());
      std::ranges::transform(each, parts.begin(), part);
      return parts.size() > 1 && parts[0].defined() ? torch::cat(parts) : parts[0];
    };
    Evaluation all{joined(&Evaluation::losses), joined(&Evaluation::log_prior), each[0].values,
                   joined(&Evaluation::log_densities)};
    for (std::size_t k = 0; k < all.values.size(); ++k)
      all.values[k].second = joined([&](const Evaluation& e) { return e.values[k].second; });
    return all;
  }

  std::function<void(Parameters&)> declare = {};
  std::function<Tensor(const Parameters&, const Data&)> loss = {};
  std::function<RowTerms(Parameters&)> define = {};  // in place of both
  std::vector<FreeCoordinate> coordinates = {};
};

namespace {

struct NamedPrior final : PriorModule<NamedPrior> {
  explicit NamedPrior(std::shared_ptr<const Definition> definition)
      : definition(std::move(definition)) {}
  void pretty_print(std::ostream& out) const override { out << "named parameters' prior"; }

  Tensor log_density(const Tensor& x) const override {
    return definition->evaluate(x.squeeze(1), nullptr, true).log_prior.view({-1, 1, 1});
  }
  Tensor sample(std::int64_t /*count*/, const Tensor& /*like*/) const override {
    refuse("it needs draws from the prior, and that of named parameters has only a density");
  }

  std::shared_ptr<const Definition> definition;
};

struct NamedLoss {
  Tensor operator()(const Tensor& theta, const Data& batch) const {
    const Tensor losses = definition->evaluate(theta, &batch, false).losses;
    return definition->define ? losses.sum(1, true) : losses;
  }

  std::shared_ptr<const Definition> definition;
};

/// The model's definition, unless it has none or a part of it was replaced.
const Definition* definition_of(const BlackBoxModel& model) {
  const auto* prior = model.prior.as<NamedPrior>();
  const auto* loss = model.loss.target<NamedLoss>();
  return prior != nullptr && loss != nullptr && prior->definition == loss->definition
             ? prior->definition.get()
             : nullptr;
}

BlackBoxModel model_of(Definition given) {
  given.count();
  const auto definition = std::make_shared<const Definition>(std::move(given));
  return {.start = torch::zeros({positive("gvi::named_model", "the number of parameters",
                                          std::ssize(definition->coordinates))},
                                torch::kFloat64),
          .loss = NamedLoss{definition},
          .prior = std::make_shared<NamedPrior>(definition),
          .named_values = [definition](const Tensor& theta) {
            return definition->evaluate(theta, nullptr, false).values;
          }};
}

}  // namespace

Evaluation evaluate(const BlackBoxModel& model, const Tensor& theta, const Data& data) {
  const Definition* definition = definition_of(model);
  Evaluation found = definition != nullptr
                         ? definition->evaluate(theta, &data, true)  // once, for both
                         : Evaluation{model.loss(theta, data),
                                      model.prior->log_density(theta.unsqueeze(1)).sum({1, 2})};
  if (!is_of_one_draw(model)) found.values.clear();
  check_losses(is_of_one_draw(model) ? found.losses.sum(1, true) : found.losses, theta, data);
  return found;
}

bool is_of_one_draw(const BlackBoxModel& model) {
  const Definition* definition = definition_of(model);
  return definition != nullptr && definition->define;
}

bool has_named_prior(const BlackBoxModel& model) { return model.prior.as<NamedPrior>() != nullptr; }

std::vector<FreeCoordinate> coordinates_of(const BlackBoxModel& model) {
  if (const auto* prior = model.prior.as<NamedPrior>()) return prior->definition->coordinates;
  std::vector<FreeCoordinate> plain;
  for (std::int64_t j = 1; j <= model.start.size(0); ++j)
    plain.push_back({model.start.size(0) == 1 ? "theta" : text("theta[", j, "]")});
  return plain;
}

}  // namespace detail

BlackBoxModel named_model(std::function<void(Parameters&)> declare,
                          std::function<Tensor(const Parameters&, const Data&)> loss) {
  if (!declare || !loss) detail::refuse("gvi::named_model: a function is empty");
  return detail::model_of({.declare = std::move(declare), .loss = std::move(loss)});
}

BlackBoxModel one_draw_model(std::function<RowTerms(Parameters&)> define) {
  if (!define) detail::refuse("gvi::one_draw_model: the function is empty");
  return detail::model_of({.define = std::move(define)});
}

}  // namespace gvi
