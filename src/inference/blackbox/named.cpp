#include "gvi/blackbox/named.hpp"

#include <algorithm>

#include "inference/blackbox/problem.hpp"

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
  check(!prior.is_ordered_ || !prior.upper_.defined(), "is ordered, so it can have no upper bound");
  check(!prior.is_simplex_ ||
            !(prior.is_ordered_ || prior.lower_.defined() || prior.upper_.defined()),
        "is a simplex, so it can have no bounds and no order");
  const std::int64_t size = count - (prior.is_simplex_ ? 1 : 0);
  const std::int64_t first = std::exchange(used_, used_ + size);
  check(!theta_.defined() || used_ <= theta_.size(1), "was not declared at the first call");
  const Tensor u =
      theta_.defined() ? theta_.narrow(1, first, size) : torch::zeros({2, size}, torch::kFloat64);
  const auto [value, jacobian] = prior.is_simplex_   ? to_simplex(u)
                                 : prior.is_ordered_ ? to_ordered(u, prior.lower_)
                                                     : to_range(u, prior.lower_, prior.upper_);
  if (log_density_.defined()) {
    const Tensor terms = prior.log_density_(value);
    check(value.size(1) == count && terms.dim() == 2 && terms.size(1) <= count,
          "has a prior or a bound with more values than its count");
    log_density_ =
        log_density_ + (jacobian.defined() ? terms.sum(1) + jacobian.sum(1) : terms.sum(1));
  }
  return derive(name, value);
}

Tensor Parameters::derive(const std::string& name, const Tensor& value) {
  if (!theta_.defined()) {
    const auto is_plain = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; };
    if (name.empty() || name == "chain" || name == "draw" || !std::ranges::all_of(name, is_plain) ||
        std::ranges::count(values_, name, &NamedTensors::value_type::first) > 0)
      detail::refuse("gvi::Parameters: the name \"", name,
                     "\" must be new, of letters, digits and _, and not chain or draw");
    if (value.dim() != 2 || value.size(0) != 2)
      detail::refuse("gvi::Parameters: \"", name, "\" is ", value.sizes(),
                     " for 2 draws, but must be [draws, count]");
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
  /// With `theta` undefined, it only counts the coordinates.
  Parameters at(const Tensor& theta, bool with_density) const {
    Parameters p;
    p.theta_ = theta;
    if (with_density) p.log_density_ = torch::zeros({}, torch::kFloat64);
    declare(p);
    if (theta.defined() && p.used_ != theta.size(1))
      refuse("gvi::named_model: it declares ", p.used_, " coordinates, and was given ",
             theta.size(1));
    return p;
  }
  std::int64_t size() const { return at({}, true).used_; }
  static Tensor log_density(const Parameters& p) { return p.log_density_; }
  static NamedTensors values(const Parameters& p) { return p.values_; }

  std::function<void(Parameters&)> declare;
  std::function<Tensor(const Parameters&, const Data&)> loss;
};

namespace {

struct NamedPrior final : PriorModule<NamedPrior> {
  explicit NamedPrior(std::shared_ptr<const Definition> definition)
      : definition(std::move(definition)) {}
  void pretty_print(std::ostream& out) const override { out << "named parameters' prior"; }

  Tensor log_density(const Tensor& x) const override {
    return Definition::log_density(definition->at(x.squeeze(1), true)).view({-1, 1, 1});
  }
  Tensor sample(std::int64_t /*count*/, const Tensor& /*like*/) const override {
    refuse("it needs draws from the prior, and that of named parameters has only a density");
  }

  std::shared_ptr<const Definition> definition;
};

struct NamedLoss {
  Tensor operator()(const Tensor& theta, const Data& batch) const {
    return definition->loss(definition->at(theta, false), batch);
  }

  std::shared_ptr<const Definition> definition;
};

}  // namespace

Tensor energy_of(const BlackBoxModel& model, const Tensor& theta, const Data& data,
                 double prior_weight) {
  const auto* prior = model.prior.as<NamedPrior>();
  const auto* loss = model.loss.target<NamedLoss>();
  if (prior == nullptr || loss == nullptr || prior->definition != loss->definition)
    return losses_of(model, theta, data)
        .sum(1)
        .sub(model.prior->log_density(theta.unsqueeze(1)).sum({1, 2}), prior_weight);
  const Parameters p = loss->definition->at(theta, true);  // once, for both
  return checked_losses(model, loss->definition->loss(p, data), theta, data)
      .sum(1)
      .sub(Definition::log_density(p), prior_weight);
}

}  // namespace detail

BlackBoxModel named_model(std::function<void(Parameters&)> declare,
                          std::function<Tensor(const Parameters&, const Data&)> loss) {
  using detail::Definition;
  if (!declare || !loss) detail::refuse("gvi::named_model: a function is empty");
  const auto definition =
      std::make_shared<const Definition>(Definition{std::move(declare), std::move(loss)});
  return {.start = torch::zeros({detail::positive("gvi::named_model", "the number of parameters",
                                                  definition->size())},
                                torch::kFloat64),
          .loss = detail::NamedLoss{definition},
          .prior = std::make_shared<detail::NamedPrior>(definition),
          .named_values = [definition](const Tensor& theta) {
            return Definition::values(definition->at(theta, false));
          }};
}

}  // namespace gvi
