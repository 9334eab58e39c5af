#include "fit/mixed.hpp"

#include <regex>

#include "base/messages.hpp"
#include "catalogue/catalogue.hpp"
#include "gvi/blackbox/hmc.hpp"
#include "inference/mixed/problem.hpp"

namespace gvi::detail {
namespace {

/// An effect for each row is just more noise.
void check_groups(const ModelState& state, const Member& member, const Tensor& weights) {
  const Formula& formula = *state.formula;
  if (!member.likelihood->is_gaussian() || state.settings.noise || weights.defined()) return;
  for (std::size_t t = 0; t < formula.layout.groups.size(); ++t) {
    if (formula.layout.groups[t].levels == state.rows)
      formula.terms().refuse_at(
          formula.terms().groups[t].grouping[0],
          "every row has a level of its own, so the effects cannot be told from the noise");
  }
}

/// A sampler's message, with the formula's names in place of its coordinates'.
std::string in_formula_terms(const Message& message, const Formula& formula) {
  if (message.code == "divergent")
    return message.text.substr(0, message.text.find(". ")) +
           ". Compare the draws with the default fit, or use fewer group terms";
  static const std::regex coordinate(
      R"(\b(?:(scale|standard)_(\d+)|values|fixed|log_\w+)(\[\d+\])?)");
  std::smatch found;
  if (!std::regex_search(message.text, found, coordinate)) return message.text;
  const std::vector<GroupTerm>& groups = formula.terms().groups;
  std::string name = found.str().starts_with("log_") ? "the noise" : "a coefficient or an effect";
  if (found[1].matched) {
    const std::size_t t = std::stoul(found[2]);
    name = text(found[1] == "scale" ? "a scale of " : "an effect of ",
                t < groups.size() ? groups[t].name()
                                  : formula.terms().smooths.at(t - groups.size()).written());
  }
  return text(found.prefix(), name, found.suffix());
}

}  // namespace

FitSummary solve_mixed(Member& member, const ModelState& state, const Data& rows,
                       const Dataset& data, const Loss& loss, const RunControl& control) {
  check_groups(state, member, data.weights);
  const Settings& settings = state.settings;
  const MixedLayout& layout = state.formula->layout;
  const std::vector<std::string>& names = state.encoding.input_names();
  const std::int64_t chains = chains_of(settings);
  if (chains > 0) require_values(loss, "a sampler");
  const double weight = positive("settings", "loss-weight", settings.loss_weight) /
                        positive("settings", "divergence-weight", settings.divergence_weight[0]);
  std::vector<std::string> group_names;
  for (const GroupTerm& group : state.formula->terms().groups) group_names.push_back(group.name());
  // Uneven sampling weights are worth fewer rows than they sum to (Kish 1965).
  const bool are_relative = data.weights.defined() && settings.weight_kind == "sampling";
  const Tensor weights =
      are_relative ? data.weights * data.weights.sum() / data.weights.square().sum() : data.weights;
  MixedProblem problem(layout, rows.x, rows.y, weights, loss,
                       {.loss_weight = weight,
                        .weighs_loss = settings.loss != "nll",
                        .epochs = chains > 0 ? 0 : settings.epochs,
                        .seed = settings.seed,
                        .names = {names.begin(), names.begin() + layout.fixed},
                        .group_names = group_names,
                        .jackknife = settings.intervals != "posterior",
                        .trusts_model = settings.intervals == "auto" && !are_relative,
                        .sampling_weights = are_relative,
                        .groups = data.groups});
  FitSummary summary = run(problem, mixed_newton(), chains > 0 ? RunControl() : control);
  if (loss->can_collapse() && problem.losses.is_at_noise_floor())
    throw NumericalError(text("the noise collapsed under ", loss.describe(),
                              ", which fits tied or exact targets and ignores the other rows. Fix "
                              "the noise, or use the log loss"));
  if (chains > 0) {
    // Non-centred effects that the data pin down need short steps, and mix slowly.
    const std::int64_t stride =
        std::clamp<std::int64_t>(20'000 / (rows.x.size(0) + layout.effects()), 1, 4);
    const NutsOptions options{.chains = chains,
                              .warmup = settings.epochs > 0 ? settings.epochs : 1000,
                              .draws = stride * draws_per_chain(settings),
                              .target_acceptance = 0.98,
                              .seed = settings.seed};
    const std::vector<Message> findings = summary.messages;
    summary = run(problem, nuts(options), control);
    if (summary.stop == FitSummary::Stop::callback) return summary;
    summary.plan.batch_size = 0;
    for (Message& message : summary.messages)
      message.text = in_formula_terms(message, *state.formula);
    summary.messages.insert(summary.messages.end(), findings.begin(), findings.end());
    for (const auto& [name, draws] : problem.keep_draws(summary.posterior, stride))
      member.draws.likelihood.emplace_back(name.substr(name.find('.') + 1), draws.contiguous());
  }
  member.mixed = problem.answer;
  member.loss_weight = problem.losses.loss_weight / weight;
  return summary;
}

}  // namespace gvi::detail
