#include "inference/joint/source.hpp"

#include "base/error.hpp"
#include "base/numerics.hpp"
#include "base/seed.hpp"
#include "gvi/gp/layer.hpp"
#include "gvi/random.hpp"
#include "inference/predict/draws.hpp"
#include "inference/predict/predict.hpp"
#include "inference/predict/target_kind.hpp"
#include "layers/nn/copy.hpp"
#include "layers/nn/mode.hpp"
#include "layers/nn/network_traits.hpp"
#include "pieces/likelihood/draw.hpp"

namespace gvi::detail {
namespace {

void freeze(torch::nn::Module& module) {
  module.eval();
  for (const Tensor& parameter : module.parameters()) parameter.requires_grad_(false);
}

Network frozen_if_possible(const Network& network) {
  const bool is_gp = !network.has_own_call() && network.ptr()->as<GpLayerImpl>() != nullptr;
  if (!is_gp && !copyable(network)) return network;
  const auto copy = faithful_copy(*network.ptr());
  freeze(*copy);
  if (is_gp) return torch::nn::Sequential(GpLayer(std::static_pointer_cast<GpLayerImpl>(copy)));
  return std::static_pointer_cast<torch::nn::SequentialImpl>(copy);
}

}  // namespace

FunctionSource::FunctionSource(const Network& network, const Likelihood& likelihood,
                               const NetworkDraws& sampled, const JointOptions& options,
                               double logit_factor)
    : network_(frozen_if_possible(network)),
      options_(options),
      logit_factor_(logit_factor),
      has_classes_(kind_of(likelihood).classes > 0) {
  positive("gvi::predict_joint", "draws", options.draws);
  if (!sampled.network.empty()) sampled_ = shuffled(sampled, options.draws, options.seed);
  take_likelihood(likelihood);
}

FunctionSource::FunctionSource(std::function<Tensor(const Tensor&)> functions,
                               const Likelihood& likelihood, const NamedTensors& drawn,
                               const JointOptions& options)
    : network_(torch::nn::Sequential()),
      functions_(std::move(functions)),
      sampled_{.network = drawn, .likelihood = drawn},  // the first only counts the draws
      options_(options),
      logit_factor_(1),
      has_classes_(kind_of(likelihood).classes > 0) {
  take_likelihood(likelihood);
}

void FunctionSource::take_likelihood(const Likelihood& likelihood) {
  if (likelihood) likelihoods_ = likelihoods_under(likelihood, sampled_);
  for (const Likelihood& own : likelihoods_) {
    own.ptr()->to(torch::kCPU, torch::kFloat64);
    freeze(*own.ptr());
  }
}

// A run of draws has one seed, whatever the rows, and so the same functions.
Tensor FunctionSource::outputs(const Network& network, const Tensor& x, std::int64_t draws) const {
  if (functions_) return functions_(x);
  if (!sampled_.network.empty())
    return sampled_latent(network, sampled_, x, {.differentiable = torch::GradMode::is_enabled()})
        .mean;
  const ModeGuard evaluating(*network.ptr(), false);
  const std::int64_t run = NetworkTraits(network).workload.covariances > 0 ? 4 : 64;
  const std::vector<Tensor> chunks = input_for(*network.ptr(), x).split(256);
  std::vector<Tensor> runs;
  for (std::int64_t first = 0; first < draws; first += run) {
    std::vector<Tensor> parts;
    for (const Tensor& rows : chunks) {
      const RandomScope scope(mix(options_.seed, first));
      const std::int64_t count = std::min(run, draws - first);
      parts.push_back(forward(network, rows, {.draws = count, .fused = false, .functions = true})
                          .mean.expand({count, -1, -1}));
    }
    runs.push_back(torch::cat(parts, 1));
  }
  Tensor all = on_host(torch::cat(runs));
  check_rows(all.sum(at::IntArrayRef{0, 2}).isfinite());
  return all;
}

Tensor FunctionSource::by_draw(
    const Tensor& x, const std::function<Tensor(const Likelihood&, const Tensor&)>& use) const {
  if (likelihoods_.empty())
    refuse("gvi::Joint: the noise needs a likelihood, and this one is empty");
  const Latent latent = outputs(network_, x, options_.draws) * logit_factor_;
  const Tensor f =
      positions_for(network_, {x.detach(), {}}, latent, *likelihoods_[0], {}).as_rows(latent).mean;
  std::vector<Tensor> parts = f.chunk(std::ssize(likelihoods_));
  for (std::size_t i = 0; i < parts.size(); ++i) parts[i] = use(likelihoods_[i], parts[i]);
  return torch::cat(parts);
}

Tensor FunctionSource::forecasts(const Tensor& x,
                                 const std::function<Tensor(const Forecast&)>& method) const {
  return by_draw(x, [&](const Likelihood& likelihood, const Tensor& f) {
    return torch::broadcast_tensors({method(*likelihood->forecast(f)), f.narrow(2, 0, 1)})[0];
  });
}

Tensor FunctionSource::function(const Tensor& x) const {
  if (likelihoods_.empty()) return outputs(network_, x, options_.draws);
  return forecasts(
      x, [&](const Forecast& p) { return has_classes_ ? p.probabilities().flatten(2) : p.mean(); });
}

Tensor FunctionSource::targets(const Tensor& x) const {
  return forecasts(
      x, [&](const Forecast& p) { return has_classes_ ? draw_class(p) : draw_number(p); });
}

Tensor FunctionSource::noise_variance(const Tensor& x) const {
  const auto variance = [&](const Forecast& p) {
    return has_classes_ ? (p.probabilities() * (1 - p.probabilities())).flatten(2) : p.variance();
  };
  return forecasts(x, variance).mean(0);
}

std::pair<Tensor, Tensor> FunctionSource::moments(const Tensor& x) const {
  if (functions_) return {function(x), {}};
  const torch::nn::Module& module = *network_.ptr();
  const auto* chain =
      !network_.has_own_call() && typeid(module) == typeid(torch::nn::SequentialImpl)
          ? module.as<torch::nn::Sequential>()
          : nullptr;
  const auto* last = chain != nullptr ? chain->ptr(chain->size() - 1)->as<GpLayerImpl>() : nullptr;
  const bool is_additive = likelihoods_.empty() || likelihoods_[0]->noise_log_variance().defined();
  if (last == nullptr || !is_additive || !last->block->family()->gaussian())
    return {function(x), {}};

  torch::nn::Sequential head;
  std::for_each(chain->begin(), chain->end() - 1,
                [&](const torch::nn::AnyModule& stage) { head->push_back(stage); });

  const Tensor hidden = head->is_empty()
                            ? x.unsqueeze(0)
                            : outputs(head, x, random_tensors(head).empty() ? 1 : options_.draws);
  std::vector<Tensor> means;
  Tensor total;
  for (const Tensor& h : hidden.unbind()) {
    const auto [mean, covariance] = last->joint_moments(h);
    means.push_back(mean);
    total = total.defined() ? total + covariance : covariance;
  }
  return {on_host(torch::stack(means)), on_host(total) / hidden.size(0)};
}

}  // namespace gvi::detail
