// Bayesian optimisation of the Branin function by Thompson sampling. Evaluations have a little
// noise, and a tenth of them are corrupted.

#include <torch/torch.h>

#include <gvi/gvi.hpp>
#include <iostream>
#include <numbers>

namespace {

using torch::Tensor;

constexpr double noise_sd = 0.1;

/// Over [-1.5, 1.5]², in units of about its sd, less its minimum.
Tensor branin(const Tensor& x) {
  constexpr double pi = std::numbers::pi;
  const Tensor a = 5 * x.select(1, 0) + 2.5;
  const Tensor b = 5 * x.select(1, 1) + 7.5;
  const Tensor valley = b - 5.1 / (4 * pi * pi) * a * a + 5 / pi * a - 6;
  return (valley.square() + 10 * (1 - 1 / (8 * pi)) * a.cos() + 10 - 0.397887) / 50;
}

Tensor anywhere(int64_t count) { return 3 * torch::rand({count, 2}, torch::kFloat64) - 1.5; }

Tensor evaluate(const Tensor& x) {
  const Tensor y = branin(x);
  const Tensor error = 3 * torch::randn_like(y) * (torch::rand_like(y) < 0.1);
  return y + noise_sd * torch::randn_like(y) + error;
}

/// The true value at the point that the last fit thinks best.
double regret(const gvi::Settings& settings) {
  const Tensor candidates = anywhere(1000);
  gvi::Data seen{.x = anywhere(20), .y = {}};
  seen.y = evaluate(seen.x);
  for (uint64_t round = 0; round < 4; ++round) {
    const gvi::Model model = gvi::Model::fit(seen, settings);
    const gvi::Joint joint = model.predict_joint({.draws = 10, .seed = round});
    const Tensor next = candidates.index({joint.function(candidates).argmin(1).flatten()});
    seen = {torch::cat({seen.x, next}), torch::cat({seen.y, evaluate(next)})};
  }
  const Tensor means = gvi::Model::fit(seen, settings).predict(candidates).mean();
  return branin(candidates).index({means.argmin()}).item<double>();
}

double median_regret(const char* name, const gvi::Settings& settings) {
  std::vector<double> regrets;
  for (int seed = 0; seed < 10; ++seed) {
    torch::manual_seed(seed);
    regrets.push_back(regret(settings));
  }
  const auto median = torch::tensor(regrets, torch::kFloat64).quantile(0.5).item<double>();
  std::cout << name << ": median regret " << median << ", worst " << std::ranges::max(regrets)
            << '\n';
  return median;
}

}  // namespace

int main() {
  torch::set_num_threads(1);
  // The log loss can only absorb the bad values as noise, so it learns that. The robust loss is
  // told the noise, since on so few rows it would shrink it to nothing.
  const double plain = median_regret("log loss", {.model = "dgp", .layers = 1, .epochs = 50});
  const double robust = median_regret(
      "gamma loss",
      {.model = "dgp", .layers = 1, .noise = noise_sd, .loss = "gamma:1.25", .epochs = 50});
  return robust < plain ? 0 : 1;
}
