#include "gvi/nn/forward.hpp"

#include <torch/nn/modules/activation.h>

#include <algorithm>
#include <utility>

#include "base/error.hpp"
#include "base/numerics.hpp"
#include "layers/nn/pass.hpp"
#include "layers/nn/route.hpp"
#include "pieces/family/gaussian_family.hpp"

namespace gvi {
namespace detail {
namespace {

/// A class derived from Sequential may have a forward of its own.
torch::nn::SequentialImpl* plain_sequential(const Network& network) {
  torch::nn::Module& module = *network.ptr();
  const bool is_plain =
      !network.has_own_call() && typeid(module) == typeid(torch::nn::SequentialImpl);
  return is_plain ? module.as<torch::nn::Sequential>() : nullptr;
}

const BypassImpl* leading_bypass(const Network& network) {
  const torch::nn::SequentialImpl* sequential = plain_sequential(network);
  return sequential != nullptr && sequential->size() > 1 ? sequential->ptr(0)->as<Bypass>()
                                                         : nullptr;
}

std::vector<Route::Stage> stages_of(const Network& network, const BypassImpl* bypass) {
  if (network.has_own_call()) return {};
  if (const auto* layer = dynamic_cast<const Layer*>(network.ptr().get()))
    return {{layer, nullptr}};
  torch::nn::SequentialImpl* sequential = plain_sequential(network);
  if (sequential == nullptr) return {};
  std::vector<torch::nn::AnyModule*> children;
  for (torch::nn::AnyModule& child : *sequential) {
    if (child.ptr().get() != bypass) {
      children.push_back(&child);
    } else if (children.empty()) {
      for (torch::nn::AnyModule& inner : *bypass->body().ptr()) children.push_back(&inner);
    } else {
      return {};
    }
  }
  std::vector<Route::Stage> stages;
  stages.reserve(children.size());
  for (torch::nn::AnyModule* child : children) {
    const auto* layer = dynamic_cast<const Layer*>(child->ptr().get());
    if (layer == nullptr && !random_tensors(child->ptr()).empty()) return {};
    stages.push_back({.layer = layer,
                      .ordinary = layer != nullptr ? nullptr : child,
                      .joins = bypass != nullptr && stages.size() == bypass->body()->size()});
  }
  return stages;
}

bool is_relu(const Route::Stage& stage) {
  return stage.ordinary != nullptr && stage.ordinary->ptr()->as<torch::nn::ReLU>() != nullptr;
}

const BayesLinearImpl* mean_field_linear(const Route::Stage& stage) {
  const auto* linear = dynamic_cast<const BayesLinearImpl*>(stage.layer);
  if (linear == nullptr) return nullptr;
  return gaussian_shape(linear->block->family()) == GaussianFamily::Shape::diagonal ? linear
                                                                                    : nullptr;
}

/// Given its input, each hidden unit is independent, so the output's moments are exact.
Latent tail_moments(const BayesLinearImpl& hidden, const BayesLinearImpl& last, const Tensor& h,
                    Pass& pass) {
  const FullPrecision full;
  const Backend& backend = pass.backend();
  if (auto moments = backend.take("the last two layers", backend.tail(hidden, last, h)))
    return *moments;
  const auto [pre_mean, pre_variance] = pass.propagate(hidden, h);
  const auto [mean, variance] = relu_moments(pre_mean, pre_variance);
  const auto [out_mean, out_variance] = pass.propagate(last, mean);
  const Tensor w = last.weight_mean().t();
  const Tensor own = out_variance + variance.matmul(last.weight_variance().t());
  if (w.size(1) == 1) return {out_mean, own + variance.matmul(w.square())};
  // Outputs share the hidden units, so they are correlated.
  const Tensor shared = variance.matmul((w.unsqueeze(2) * w.unsqueeze(1)).flatten(1));
  return {out_mean, shared.unflatten(2, {w.size(1), w.size(1)}) + own.diag_embed()};
}

Tensor as_outputs(const Tensor& h) { return h.dim() == 2 ? h.unsqueeze(2) : h.flatten(2); }

Latent run_stages(const Route& route, const Tensor& x, Pass& pass) {
  const std::size_t count = route.stages.size() - (route.carries_tail() ? 3 : 0);
  const ForwardOptions& options = pass.options();
  const Backend& backend = pass.backend();
  const bool fresh_draws = route.estimator == Estimator::weights && !route.repeats &&
                           !options.same_for_rows && !options.functions;
  Activation h{.mean = (route.bypass != nullptr ? route.bypass->read(x) : x).unsqueeze(0)};
  for (std::size_t i = 0; i < count; ++i) {
    const auto [layer, ordinary, joins] = route.stages[i];
    const Tensor in = joins ? route.bypass->joined(pass.draw(h), x) : pass.draw(h);
    if (const auto* linear = fresh_draws ? mean_field_linear(route.stages[i]) : nullptr) {
      const bool rectify =
          i + 1 < count && is_relu(route.stages[i + 1]) && !route.stages[i + 1].joins;
      if (const auto drawn = backend.take(
              "a drawn layer", backend.drawn_linear(*linear, in, options.draws, rectify))) {
        h = {.mean = *drawn};
        i += rectify ? 1 : 0;
        continue;
      }
    }
    try {
      h = layer != nullptr
              ? pass.propagate(*layer, in)
              : Activation{
                    ordinary->forward(in.flatten(0, 1)).unflatten(0, in.sizes().slice(0, 2))};
    } catch (const NumericalError& error) {
      throw NumericalError(text("layer ", i + 1, ": ", error.what()));
    }
  }
  if (route.carries_tail()) {
    const Tensor in = pass.draw(h);
    if (in.dim() == 3) return tail_moments(*route.hidden, *route.last, widened(in), pass);
    // Applied several times to each row, the layers can only be drawn.
    return as_outputs(
        pass.propagate(*route.last, pass.propagate(*route.hidden, in).mean.relu()).mean);
  }
  if (route.estimator == Estimator::moments && h.variance.defined()) return {h.mean, h.variance};
  return as_outputs(pass.draw(h));
}

}  // namespace

Route::Route(const Network& network, Estimator wanted)
    : bypass(leading_bypass(network)), stages(stages_of(network, bypass)), estimator(wanted) {
  bool marginalises = false;
  for (const Stage& stage : stages) {
    if (stage.layer == nullptr) continue;
    ++random_stages;
    repeats =
        repeats || std::any_of(std::as_const(stages).data(), &stage, [&](const Stage& earlier) {
          return earlier.layer != nullptr && earlier.layer->block.get() == stage.layer->block.get();
        });
    marginalises = marginalises || stage.layer->marginalises();
  }
  const std::size_t n = stages.size();
  if (!repeats && bypass == nullptr && n >= 3 && is_relu(stages[n - 2])) {
    hidden = mean_field_linear(stages[n - 3]);
    last = hidden != nullptr ? mean_field_linear(stages[n - 1]) : nullptr;
  }
  if (wanted == Estimator::weights || wanted == Estimator::mean) return;
  if (stages.empty()) {
    estimator = wanted == Estimator::local ? wanted : Estimator::weights;
    return;
  }
  estimator = marginalises && !repeats ? Estimator::local : Estimator::weights;
  if (estimator == Estimator::weights) return;

  // Several outputs of a tail need a full covariance and then draws from it; `local` is cheaper.
  if (wanted == Estimator::local ||
      (wanted == Estimator::automatic && last != nullptr && last->outputs() > 1)) {
    return;
  }
  if (stages.back().layer != nullptr && stages.back().layer->marginalises()) {
    estimator = Estimator::moments;
    random_stages -= last != nullptr ? 2 : 1;
  }
}

Latent forward(const Network& network, const Tensor& x, const ForwardOptions& options,
               const Backend& backend) {
  positive("gvi::forward", "draws", options.draws);
  const Route route(network, options.functions ? Estimator::weights : options.estimator);
  ForwardOptions resolved = options;
  resolved.estimator = route.estimator;
  if (route.estimator == Estimator::mean) resolved.draws = 1;
  if (!route.stages.empty()) {
    Pass pass(resolved, backend);
    return run_stages(route, x, pass);
  }
  std::vector<Tensor> outputs(std::exchange(resolved.draws, 1));
  for (Tensor& output : outputs) {
    const Pass pass(resolved, backend, /*ambient=*/true);
    output = network(x);
  }
  return as_outputs(torch::stack(outputs));
}

}  // namespace detail

Latent forward(const Network& network, const Tensor& x, const ForwardOptions& options) {
  return detail::forward(network, x, options, detail::backend_for(options.fused));
}

}  // namespace gvi
