// A GRU forecasts each next step of a wave. A twentieth of the readings are spikes.

#include <torch/torch.h>

#include <gvi/gvi.hpp>
#include <iostream>

namespace {

struct Forecaster : torch::nn::Module {
  /// From [rows, steps, 1] to the same shape.
  torch::Tensor forward(const torch::Tensor& x) { return head(std::get<0>(gru(x))); }

  torch::nn::GRU gru =
      register_module("gru", torch::nn::GRU(torch::nn::GRUOptions(1, 12).batch_first(true)));
  torch::nn::Linear head = register_module("head", torch::nn::Linear(12, 1));
};

/// Runs of 12 readings, each with the readings one step later.
gvi::Data windows(const torch::Tensor& series) {
  const torch::Tensor runs = series.unfold(0, 13, 4);
  return {.x = runs.slice(1, 0, -1).unsqueeze(2), .y = runs.slice(1, 1)};
}

}  // namespace

int main() {
  torch::manual_seed(0);
  const torch::Tensor clean = (0.4 * torch::arange(1600)).sin() + 0.1 * torch::randn({1600});
  const torch::Tensor series = clean + 6 * (torch::rand({1600}) < 0.05);
  const gvi::Data train = windows(series.slice(0, 0, 1000));
  const gvi::Data held_out = windows(series.slice(0, 1000, 1300));
  const gvi::Data test = windows(clean.slice(0, 1300));

  // docs: begin
  auto net = gvi::make_bayesian(std::make_shared<Forecaster>());
  const gvi::GaussianLikelihood noise;
  const gvi::Objective objective(net, gvi::GammaLoss(noise, 1.25), gvi::KlDivergence(),
                                 {.rows = train.x.size(0), .divergence_weight = {0.1}});
  const gvi::FitSummary summary = gvi::fit(net, objective, train,
                                           {.epochs = 120,
                                            .optimiser = gvi::natural_gradient(),
                                            .validation = held_out,
                                            .patience = 30});
  const gvi::Predictive next = gvi::predict(net, noise, test.x, {.draws = 16});
  // docs: end

  const gvi::RegressionMetrics scores = gvi::regression_metrics(next, test.y.flatten());
  const auto last_reading = (test.y - test.x.squeeze(2)).square().mean().sqrt().item<double>();
  std::cout << "best epoch " << summary.best_epoch << "; RMSE " << scores.rmse
            << " (repeating the last reading: " << last_reading << "); 95% intervals cover "
            << scores.coverage << '\n';
  return scores.rmse < 0.75 * last_reading && scores.coverage > 0.88 ? 0 : 1;
}
