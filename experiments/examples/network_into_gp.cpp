// An ordinary network learns two features, and a GP layer regresses on them.

#include <torch/torch.h>

#include <gvi/gvi.hpp>
#include <iostream>

int main() {
  torch::manual_seed(0);
  const auto x = torch::randn({600, 6});
  const auto y = x.sum(1).div(2).sin() + 0.1 * torch::randn({600});
  const gvi::Data train{x.slice(0, 0, 500), y.slice(0, 0, 500)};

  torch::nn::Sequential net(torch::nn::Linear(6, 16), torch::nn::Tanh(), torch::nn::Linear(16, 2));
  net->push_back(gvi::GpLayer(gvi::inducing_points(net->forward(train.x), 16), 1));
  const gvi::GaussianLikelihood noise;
  const gvi::Objective objective(net, gvi::NllLoss(noise), gvi::KlDivergence(), {.rows = 500});
  gvi::fit(net, objective, train, {.epochs = 400});

  const auto metrics =
      gvi::regression_metrics(gvi::predict(net, noise, x.slice(0, 500)), y.slice(0, 500));
  std::cout << "held-out RMSE " << metrics.rmse << ", coverage " << metrics.coverage << '\n';
  return metrics.rmse < 0.25 ? 0 : 1;
}
