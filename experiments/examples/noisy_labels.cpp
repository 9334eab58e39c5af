// A convolutional classifier on 8 by 8 digits, with a third of its training labels made random.

#include <torch/torch.h>

#include <gvi/gvi.hpp>
#include <iostream>

int main(int argc, char** argv) {
  torch::manual_seed(0);
  const auto cells = gvi::read_table(argc > 1 ? argv[1] : "data/digits.csv");
  const auto columns = gvi::Encoding::numeric(64, 1);
  const auto images = torch::tensor(columns.inputs(cells).values).view({-1, 1, 8, 8}) / 16;
  const auto digits = torch::tensor(columns.targets(cells).values);
  const int64_t n = 1400;
  const auto scrambled = torch::rand({n}) < 0.33;
  const auto labels = torch::where(scrambled, torch::randint(10, {n}), digits.slice(0, 0, n));

  const torch::nn::Sequential net(gvi::BayesConv2d(1, 8, 3), torch::nn::ReLU(),
                                  torch::nn::Flatten(), gvi::BayesLinear(8 * 6 * 6, 10));
  const gvi::CategoricalLikelihood classes(10);
  const gvi::Objective objective(net, gvi::GammaLoss(classes, 1.5), gvi::KlDivergence(),
                                 {.rows = n, .divergence_weight = {0.1}});
  gvi::fit(net, objective, {images.slice(0, 0, n), labels}, {.epochs = 30});
  const auto probabilities = gvi::predict(net, classes, images.slice(0, n)).probabilities();

  const double accuracy = gvi::classification_metrics(probabilities, digits.slice(0, n)).accuracy;
  std::cout << "accuracy on clean held-out digits: " << accuracy << '\n';
  return accuracy > 0.8 ? 0 : 1;
}
