// A residual CNN with BatchNorm on 8 by 8 digits, made Bayesian inside its own training loop.

#include <torch/torch.h>

#include <gvi/gvi.hpp>
#include <iostream>

namespace {

/// An ordinary module, which knows nothing of gvi.
struct Cnn : torch::nn::Module {
  torch::Tensor forward(const torch::Tensor& x) {
    const torch::Tensor h = stem(x).relu();
    return head((h + norm(conv(h))).relu().flatten(1));
  }

  torch::nn::Conv2d stem = register_module("stem", torch::nn::Conv2d(1, 8, 3));
  torch::nn::Conv2d conv =
      register_module("conv", torch::nn::Conv2d(torch::nn::Conv2dOptions(8, 8, 3).padding(1)));
  torch::nn::BatchNorm2d norm = register_module("norm", torch::nn::BatchNorm2d(8));
  torch::nn::Linear head = register_module("head", torch::nn::Linear(8 * 6 * 6, 10));
};

}  // namespace

int main(int argc, char** argv) {
  torch::manual_seed(0);
  const auto cells = gvi::read_table(argc > 1 ? argv[1] : "data/digits.csv");
  const auto columns = gvi::Encoding::numeric(64, 1);
  const auto x = torch::tensor(columns.inputs(cells).values).view({-1, 1, 8, 8}) / 16;
  const auto y = torch::tensor(columns.targets(cells).values);
  const int64_t n = 1400;
  const int64_t steps = 800;
  const auto model = std::make_shared<Cnn>();
  const auto test_x = x.slice(0, n);

  // docs: begin
  auto net = gvi::make_bayesian(model);  // 1
  const gvi::CategoricalLikelihood classes(10);
  gvi::Objective objective(net, gvi::NllLoss(classes), gvi::KlDivergence(),  // 2
                           {.rows = n, .divergence_weight = {0.1}});
  gvi::NaturalGradient optimiser(objective, {.steps = steps});  // 3
  for (int64_t step = 0; step < steps; ++step) {
    const auto rows = torch::randint(n, {50}, torch::kLong);
    optimiser.zero_grad();
    objective(net(x.index({rows})), y.index({rows})).total.backward();  // 4
    optimiser.step();
  }
  const gvi::Predictive predictive = gvi::predict(net, classes, test_x, {.draws = 16});  // 5
  // docs: end

  const double accuracy = gvi::classification_metrics(predictive, y.slice(0, n)).accuracy;
  const auto doubt = [](const gvi::Predictive& p) {
    return p.mutual_information().mean().item<double>();
  };
  const double on_digits = doubt(predictive);
  const double on_noise =
      doubt(gvi::predict(net, classes, torch::rand_like(test_x), {.draws = 16}));
  std::cout << net->describe() << "held-out accuracy: " << accuracy
            << "\nthe posterior's doubt, in nats: " << on_digits << " on digits, " << on_noise
            << " on noise\n";
  return accuracy > 0.9 && on_noise > 2 * on_digits ? 0 : 1;
}
