#include "inference/network/problem.hpp"

#include <iomanip>

#include "base/messages.hpp"
#include "base/numerics.hpp"
#include "gvi/divergence/power.hpp"
#include "gvi/likelihood/continuous.hpp"
#include "gvi/loss/density.hpp"
#include "gvi/nn/linear.hpp"
#include "inference/network/potential.hpp"
#include "inference/predict/draws.hpp"
#include "inference/predict/predict.hpp"
#include "inference/predict/target_kind.hpp"
#include "inference/problem/linear.hpp"
#include "inference/run/cluster.hpp"
#include "layers/nn/network_traits.hpp"
#include "layers/objective/terms.hpp"
#include "pieces/family/gaussian_family.hpp"

namespace gvi::detail {
namespace {

void check_for_sampling(const ObjectiveImpl& objective) {
  const auto blocks = objective.blocks();
  for (const ObjectiveImpl::Block& block : blocks) {
    if (block.divergence.as<KlDivergenceImpl>() == nullptr)
      refuse("the unrestricted family needs the KL divergence: under ", block.divergence.describe(),
             " the posterior has no density that a sampler could follow. Use KL at another weight, "
             "or a parametric family");
    if (block.weight != blocks[0].weight)
      refuse(
          "the unrestricted family takes one divergence weight: its layers are not independent, "
          "so their divergences cannot be weighed apart");
  }
  if (objective.loss()->preferred_draws() > 1 && objective.loss()->couples_draws())
    refuse("the unrestricted family needs a loss that scores one draw, and ",
           objective.loss().describe(), " scores several together");
}

/// Each name with its shape, for the columns of a theta.
using Layout = std::vector<std::pair<std::string, std::vector<std::int64_t>>>;

NamedTensors split_columns(const Layout& layout, const Tensor& theta) {
  NamedTensors parts;
  std::int64_t first = 0;
  for (auto [name, shape] : layout) {
    const std::int64_t count = c10::multiply_integers(shape);
    shape.insert(shape.begin(), theta.size(0));
    parts.emplace_back(name,
                       theta.narrow(1, std::exchange(first, first + count), count).reshape(shape));
  }
  return parts;
}

Layout layout_of(const NamedTensors& parameters) {
  Layout layout;
  for (const auto& [path, parameter] : parameters)  // a block's draws take the block's name
    layout.emplace_back(path.substr(0, path.rfind(".family.mean")), parameter.sizes().vec());
  return layout;
}

Message agreement(std::int64_t chains, double disagreement) {
  if (chains == 1) return info("chains", "there is one chain, so nothing checks it");
  const std::string share = text(std::setprecision(2), 100 * disagreement,
                                 "% of the predictive's variance lies between them");
  if (!(disagreement > 0.5)) return info("chains", "the ", chains, " chains agree: ", share);
  return warning("chains-disagree", "the chains disagree: ", share,
                 ", so some have not found the posterior. Use more steps, or a smaller network");
}

}  // namespace

NetworkProblem::NetworkProblem(Network network, Objective objective, const Data& data,
                               const Tensor& weights, std::int64_t output_dim,
                               const Cluster& cluster, const char* where)
    : network(std::move(network)), objective(std::move(objective)), output_dim(output_dim) {
  together(cluster, [&, &own = *this->objective] {
    if (this->network.ptr() != own.network())
      refuse(where, ": the objective was made for another network");
    for (const auto& block : own.blocks()) refuse_half_precision(block);
    // The network may have moved since the objective was made.
    move_beside(own.blocks().back().tensor->mean(), *own.loss().ptr());
    rows = checked(data, weights, where);
  });
}

Rows NetworkProblem::checked(const Data& data, const Tensor& weights, std::string_view what) const {
  Rows result = checked_rows(network, *objective, data, weights, output_dim, what);
  if (result.data.y.isnan().all().item<bool>()) refuse(what, ": every target is missing");
  return result;
}

std::unique_ptr<Energy> NetworkProblem::energy() {
  if (NetworkTraits(network).workload.covariances > 0)
    refuse(
        "gvi::sample_network: a GP layer's output is random even given its block, so it cannot be "
        "sampled");
  check_for_sampling(*objective);
  require_values(objective->loss(), "a sampler");
  require(objective->options().rows == rows.data.x.size(0), "gvi::sample_network",
          "the objective's rows", objective->options().rows,
          text("the data's ", rows.data.x.size(0)));
  return std::make_unique<Potential>(network, objective, rows);
}

std::unique_ptr<LinearModel> NetworkProblem::linear() {
  const torch::nn::Module* module = objective->network().get();
  if (module->as<torch::nn::Sequential>() != nullptr && module->children().size() == 1)
    module = module->children()[0].get();
  const auto* layer = module->as<BayesLinear>();
  const auto need = [](bool holds, const char* what) {
    if (!holds) refuse("gvi::deterministic needs ", what);
  };
  const auto& [x, y] = rows.data;
  need(layer != nullptr && layer->has_bias() && x.dim() == 2, "one BayesLinear with a bias");
  need(x.is_cpu() && x.scalar_type() == torch::kFloat64, "a layer in float64 on the CPU");
  const RandomTensor block = objective->blocks()[0].tensor;
  need(gaussian_shape(block->family()) == GaussianFamily::Shape::full, "the full covariance");
  need(block->prior()->gaussian(block->family()->mean()) &&
           trainable_parameters(*block->prior().ptr()).empty(),
       "a fixed Gaussian prior");
  need(objective->loss()->preferred_draws() <= 1 || !objective->loss()->couples_draws(),
       "a loss that scores one draw");
  require(objective->options().rows == x.size(0), "gvi::deterministic", "the objective's rows",
          objective->options().rows, text("the data's ", x.size(0)));
  return std::make_unique<LinearModel>(LinearModel{
      .objective = objective,
      .x = x,
      .y = y.reshape({x.size(0), -1}).to(x.dtype()),
      .weights = rows.weights.defined() ? rows.weights : x.new_ones({x.size(0)}),
      .review = [this](FitSummary& summary) {
        if (review != Review::none)
          std::ranges::copy(check_noise(judged()), std::back_inserter(summary.messages));
      }});
}

NetworkDraws named_draws(const Objective& objective, const Tensor& theta) {
  const NamedTensors parameters = sampled_parameters(objective.ptr());
  const NamedTensors parts = split_columns(layout_of(parameters), theta);
  const auto draws_of = [&](const torch::nn::Module& module) {
    NamedTensors found;
    for (std::size_t i = 0; i < parts.size(); ++i) {
      for (const auto& [name, own] : trainable_parameters(module)) {
        if (own.is_same(parameters[i].second))
          found.emplace_back(name,
                             parts[i].second.to(own.dtype(), false, /*copy=*/true).contiguous());
      }
    }
    return found;
  };
  const Likelihood& likelihood = objective->loss()->likelihood();
  return {draws_of(*objective->network()),
          likelihood ? draws_of(*likelihood.ptr()) : NamedTensors()};
}

Posterior NetworkProblem::drawn(const Tensor& theta) {
  const Layout layout = layout_of(sampled_parameters(objective.ptr()));
  std::int64_t size = 0;
  for (const auto& [name, shape] : layout) size += c10::multiply_integers(shape);
  require(theta.dim() == 3 && theta.numel() > 0 && theta.size(2) == size, "gvi::Problem",
          "the draws' shape", theta.sizes(), text("[chains, draws, ", size, "]"));
  const auto predict = [network = network, objective = objective](
                           const Tensor& flat, const Tensor& x, const PredictOptions& options) {
    return gvi::predict(network, objective->loss()->likelihood(), named_draws(objective, flat), x,
                        options);
  };
  return Posterior({.named = std::bind_front(split_columns, layout), .predict = predict},
                   theta.contiguous());
}

Posterior NetworkProblem::fitted() {
  Layout layout;
  for (const auto& block : objective->blocks())
    layout.emplace_back("network." + block.name, block.tensor->shape().vec());
  const auto predict = [network = network, objective = objective](const Tensor& /*theta*/,
                                                                  const Tensor& x,
                                                                  const PredictOptions& options) {
    return gvi::predict(network, objective->loss()->likelihood(), x, options);
  };
  const auto draw = [objective = objective](std::int64_t count) {
    std::vector<Tensor> parts;
    for (const auto& block : objective->blocks())
      parts.push_back(on_host(block.tensor->sample(count).reshape({count, -1})));
    return torch::cat(parts, 1);
  };
  return Posterior({std::bind_front(split_columns, layout), predict, objective.ptr(), draw});
}

void NetworkProblem::check_draws(FitSummary& summary) {
  const Tensor& theta = summary.posterior.theta();
  const NamedTensors parameters = sampled_parameters(objective.ptr());
  const NamedTensors last = split_columns(layout_of(parameters), theta[0].slice(0, -1));
  for (std::size_t i = 0; i < last.size(); ++i)
    parameters[i].second.detach().copy_(last[i].second[0].to(parameters[i].second.dtype()));
  if (review == Review::none) return;
  const NetworkDraws draws = named_draws(objective, theta.flatten(0, 1));
  const double between = summary.figures["disagreement"] =
      disagreement(network, objective->loss(), draws, theta.size(0), rows);
  summary.messages.insert(summary.messages.begin(), agreement(theta.size(0), between));
  const auto is_cold = [&](const ObjectiveImpl::Block& block) {
    return block.tensor->prior().as<LearnedScalePriorImpl>() != nullptr &&
           objective->options().loss_weight > 1.2 * block.weight;
  };
  // Only under the log loss is 1 the weight to compare with.
  if (objective->loss().as<NllLossImpl>() != nullptr &&
      std::ranges::any_of(objective->blocks(), is_cold))
    summary.messages.push_back(
        warning("scales-overfit",
                "the loss outweighs the divergence, so the prior's learned scales can grow until "
                "the network fits the "
                "noise. Check the fit on held-out rows, or use equal weights"));
  std::ranges::copy(check_noise(judged(thinned(draws, 8))), std::back_inserter(summary.messages));
}

Fitted NetworkProblem::judged(const NetworkDraws& draws) const {
  const Loss& loss = objective->loss();
  // Of a row's time steps or pixels, the middle one is judged.
  const std::int64_t count = rows.positions.count;
  const Tensor y = rows.data.y.reshape({rows.data.y.size(0), count, -1}).select(1, count / 2);
  const Likelihood likelihood =
      loss->likelihood() ? loss->likelihood()
                         : Likelihood(GaussianLikelihood(NoiseOptions{.targets = y.size(1)}));
  const auto predict = [=, this](const Tensor& x) {
    const PredictOptions options{.draws = 8};
    const bool is_family = draws.network.empty();
    const Latent f = rows.positions.as_rows(is_family ? predict_latent(network, x, options)
                                                      : sampled_latent(network, draws, x, options));
    const auto middle = [&](const Tensor& t) {
      return t.defined() ? t.slice(1, count / 2, std::nullopt, count) : t;
    };
    const Latent one(middle(f.mean), middle(f.covariance));
    return is_family ? predictive_of(likelihood, one, options)
                     : sampled_predictive(likelihood, draws, one);
  };
  const auto is_fitted = [](const ObjectiveImpl::Block& block) {
    return block.tensor->prior().as<FittedPriorImpl>() != nullptr;
  };
  return {.predict = predict,
          .rows = by_weight({rows.data.x, y}, rows.weights),
          .loss = loss,
          .is_update = std::ranges::any_of(objective->blocks(), is_fitted)};
}

}  // namespace gvi::detail
