#include "inference/mixed/intervals.hpp"

#include "inference/linear/findings.hpp"
#include "inference/problem/locate.hpp"

namespace gvi::detail {
namespace {

/// If the model is right, a coefficient's ratio of variances is about a chi-square over its degrees
/// of freedom, which count the rows that have a say in it.
bool is_wider_than_chance(const MixedProblem& problem, const LinearOptimum& optimum,
                          const Tensor& jackknifed) {
  const Tensor map = problem.to_dense.slice(0, 0, problem.layout.fixed);
  const Tensor own = map.mm(optimum.factor);
  const Tensor say = problem.losses.slopes(optimum.at).curvature.squeeze(2).abs() *
                     problem.rows.x.mm(optimum.factor.mm(own.t())).square();
  const Tensor freedom =
      problem.weights.matmul(say).square() / problem.weights.matmul(say.square());
  const Tensor ratio = map.mm(jackknifed).square().sum(1) / own.square().sum(1);
  return (ratio > 1 + 3 * (2 / freedom).sqrt()).any().item<bool>();
}

}  // namespace

std::optional<Message> find_separating(const MixedProblem& problem) {
  if (!problem.losses.can_separate()) return std::nullopt;
  const std::vector<std::string>& names = problem.options.names;
  const std::int64_t first = names.size() > 1 && names[0] == "(Intercept)" ? 1 : 0;
  const std::int64_t fixed = problem.layout.fixed;
  const Tensor pull =
      problem.prior_precision * (problem.coefficients - problem.prior_mean).slice(0, 0, fixed);
  return find_separating(problem.to_dense.slice(0, first, fixed), problem.dense_factor,
                         torch::constant_pad_nd(pull, {0, problem.layout.dense() - fixed}),
                         {names.begin() + first, names.end()});
}

void use_jackknife(const MixedProblem& problem, const LinearOptimum& optimum, MixedPosterior& own,
                   FitSummary& summary) {
  const MixedOptions& options = problem.options;
  const Design design = Design::as_given(problem.rows.x);
  const auto padded = [](const Tensor& m) { return torch::block_diag({m, m.new_ones({1, 1})}); };
  std::vector<Message> said;
  const auto found =
      jackknife(design, RowLosses(problem.losses, design),
                {optimum.at, padded(optimum.factor), padded(optimum.prior_precision)},
                {.sampling_weights = options.sampling_weights, .groups = options.groups}, said);
  const Tensor factor =
      found ? lower_root(found->factor).slice(0, 0, -1).slice(1, 0, -1) : Tensor();
  if (options.trusts_model && !(found && is_wider_than_chance(problem, optimum, factor))) return;
  summary.messages.insert(summary.messages.end(), said.begin(), said.end());
  if (!found) return;
  summary.tensors["posterior_sd"] =
      problem.to_dense.slice(0, 0, problem.layout.fixed).mm(optimum.factor).norm(2, 1);
  own.dense_factor.copy_(factor);
  own.freedom.fill_(summary.figures["degrees_of_freedom"] = found->degrees_of_freedom);
}

}  // namespace gvi::detail
