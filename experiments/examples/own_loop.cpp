// An ordinary LibTorch training loop, made Bayesian and robust by the five marked lines.

#include <torch/torch.h>

#include <gvi/gvi.hpp>
#include <iostream>

int main() {
  torch::manual_seed(0);
  const int64_t n = 512;
  const auto x = torch::randn({n, 2});
  const auto truth = x.select(1, 0).sin() + x.select(1, 1);
  const auto y = truth + 0.1 * torch::randn({n}) + 8 * (torch::rand({n}) < 0.1);  // 10% outliers

  torch::nn::Sequential net(gvi::BayesLinear(2, 50), torch::nn::ReLU(),  // 1
                            gvi::BayesLinear(50, 1));
  const gvi::GaussianLikelihood noise;                        // 2
  gvi::Objective objective(net, gvi::GammaLoss(noise, 1.25),  // 3
                           gvi::RenyiDivergence(2.5), {.rows = n});
  torch::optim::Adam adam(objective->parameters(), 0.01);
  for (int step = 0; step < 2000; ++step) {
    const auto rows = torch::randint(n, {32}, torch::kLong);
    adam.zero_grad();
    objective(gvi::forward(net, x.index({rows})), y.index({rows})).total.backward();  // 4
    adam.step();
    objective->project();  // 5
  }
  const gvi::Predictive predictive = gvi::predict(net, noise, x);

  const double rmse = gvi::regression_metrics(predictive, truth).rmse;
  std::cout << "RMSE against the clean function: " << rmse << '\n';
  return rmse < 0.2 ? 0 : 1;
}
