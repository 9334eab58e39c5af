#pragma once

#include "paper/experiments.hpp"

namespace gvi::experiments {

struct LinearFit {
  Tensor mean;
  Tensor sd;
  double noise;
};

/// Mean-field GVI for y = x θ + noise, in float64 on the whole batch, so nothing is random.
inline LinearFit fit_linear(const Context& context, const Data& data, const Prior& prior,
                            const NoiseOptions& noise, const std::string& method) {
  const Settings settings = settings_of(method);
  const std::int64_t rows = data.x.size(0);
  const RandomScope scope(0);
  BayesLinear layer(torch::nn::LinearOptions(data.x.size(1), 1).bias(false),
                    BlockOptions{.initial_scale = 0.1});
  layer->to(torch::kFloat64);
  layer->block->set_prior(prior);
  const GaussianLikelihood likelihood(noise);
  const Objective objective(layer, make_loss(settings.loss, likelihood),
                            make_divergence(settings.divergence[0]),
                            {.rows = rows, .loss_weight = settings.loss_weight});
  // Gradients shrink by orders of magnitude on the way, and Adam remembers, so it restarts twice.
  for (const double rate : {0.5, 0.2, 0.05}) {
    fit(layer, objective, data,
        {.epochs = context.size(40, 400), .batch_size = rows, .learning_rate = rate});
  }
  return {.mean = layer->weight_mean()[0].detach(),
          .sd = layer->weight_variance()[0].detach().sqrt(),
          .noise = likelihood->scale().item<double>()};
}

inline plot::Series normal_curve(double mean, double sd, const plot::Values& x,
                                 plot::Series style) {
  style.x = x;
  for (const double at : x)
    style.y.push_back(std::exp(-0.5 * std::pow((at - mean) / sd, 2)) / (2.5066282746 * sd));
  return style;
}

inline Tensor draws(at::IntArrayRef shape) { return normal(shape, torch::kFloat64); }

}  // namespace gvi::experiments
