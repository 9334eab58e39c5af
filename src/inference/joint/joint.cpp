#include "base/error.hpp"
#include "base/memory.hpp"
#include "base/seed.hpp"
#include "gvi/random.hpp"
#include "inference/joint/source.hpp"
#include "inference/predict/predict.hpp"

namespace gvi {
namespace {

using detail::FunctionSource;
using detail::JointState;

/// Whether to keep the graph.
bool is_traced(const Tensor& x) {
  detail::require(x.dim() > 0 && x.size(0) > 0, "gvi::Joint", "x's shape", x.sizes(),
                  "that of one row or more");
  return x.requires_grad() && torch::GradMode::is_enabled();
}

Tensor draws_of(const JointState& state, const Tensor& x,
                Tensor (FunctionSource::*method)(const Tensor&) const) {
  const torch::AutoGradMode graph(is_traced(x));
  std::vector<Tensor> parts;
  std::vector<Tensor> turns;
  for (const FunctionSource& source : state.sources) {
    parts.push_back((source.*method)(source.inputs(x)));
    turns.push_back(torch::arange(parts.back().size(0)));
  }
  const Tensor order = torch::cat(turns).argsort(/*stable=*/true, 0);
  const Tensor values = state.shift + state.scale * torch::cat(parts).index_select(0, order);
  detail::check_rows(values.sum(at::IntArrayRef{0, 2}).isfinite());
  return state.centre ? state.centre(x) * (1 - state.stretch) + values * state.stretch : values;
}

}  // namespace

Tensor Joint::function(const Tensor& x) const {
  return draws_of(*state_, x, &FunctionSource::function);
}

Tensor Joint::targets(const Tensor& x, std::uint64_t seed) const {
  const RandomScope scope(detail::mix(state_->seed, ~seed));
  return draws_of(*state_, x, &FunctionSource::targets);
}

// By the law of total covariance, over the draws of every source.
Tensor Joint::covariance(const Tensor& x, bool with_noise) const {
  const torch::AutoGradMode graph(is_traced(x));
  detail::require_memory(48 * std::pow(static_cast<double>(x.size(0)), 2), "a joint covariance",
                         "use fewer rows, or draws of the function");
  std::vector<Tensor> means;
  Tensor within = torch::zeros({}, torch::kFloat64);
  for (const FunctionSource& source : state_->sources) {
    const Tensor rows = source.inputs(x);
    const auto [mean, covariance] = source.moments(rows);
    means.push_back(mean);
    if (!covariance.defined() && state_->sources.size() == 1 && mean.size(0) == 1)
      detail::refuse("gvi::Joint::covariance: this model needs more than one draw for it");
    if (covariance.defined()) within = within + covariance;
    if (with_noise) within = within + source.noise_variance(rows).t().diag_embed();
  }
  const Tensor all = torch::cat(means);
  detail::check_rows(all.sum(at::IntArrayRef{0, 2}).isfinite());
  const Tensor gaps = (all - all.mean(0)).permute({2, 1, 0});
  const Tensor unit = state_->centre ? state_->scale * state_->stretch : state_->scale;
  return (within / std::ssize(state_->sources) + gaps.bmm(gaps.mT()) / all.size(0)) *
         unit.square().view({-1, 1, 1});
}

Joint predict_joint(const Network& network, const Likelihood& likelihood,
                    const JointOptions& options) {
  return Joint(std::make_shared<JointState>(
      JointState{.sources = {{network, likelihood, {}, options}}, .seed = options.seed}));
}

Joint predict_joint(const Network& network, const Likelihood& likelihood, const NetworkDraws& draws,
                    const JointOptions& options) {
  if (draws.network.empty()) detail::refuse("gvi::predict_joint: there are no draws");
  return Joint(std::make_shared<JointState>(
      JointState{.sources = {{network, likelihood, draws, options}}, .seed = options.seed}));
}

}  // namespace gvi
