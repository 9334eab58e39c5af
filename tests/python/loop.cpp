// The C++ twin of the training loop in docs/python.md. It prints the test rows' probabilities at
// the posterior mean, for test_loop.py.

#include <gvi/gvi.hpp>
#include <iostream>

int main(int argc, char** argv) {
  const auto cells = gvi::read_table(argc > 1 ? argv[1] : "data/digits.csv");
  const auto columns = gvi::Encoding::numeric(64, 1);
  const auto images = torch::tensor(columns.inputs(cells).values).view({-1, 64}) / 16;
  const auto digits = torch::tensor(columns.targets(cells).values).to(torch::kLong);
  torch::manual_seed(0);
  const auto is_wrong = torch::rand({1400}) < 0.33;
  const auto labels =
      torch::where(is_wrong, torch::randint(10, {1400}, torch::kLong), digits.slice(0, 0, 1400));

  const torch::nn::Linear first(64, 100);
  const torch::nn::Linear last(100, 10);
  torch::nn::Sequential model(first, torch::nn::ReLU(), last);
  const gvi::GammaLoss loss(gvi::CategoricalLikelihood(10), 1.5);
  gvi::VariationalAdam optimiser(model->parameters(), 0.003, {.rows = 1400, .steps = 2000});
  for (int step = 0; step < 2000; ++step) {
    const auto rows = torch::randint(1400, {50}, torch::kLong);
    gvi::criterion(loss, model->forward(images.index({rows})), labels.index({rows})).backward();
    optimiser.step();
    optimiser.zero_grad();
  }
  const auto probabilities = model->forward(images.slice(0, 1400)).softmax(1);
  for (const auto& value : probabilities.flatten().unbind())
    std::cout << value.item<double>() << '\n';
}
