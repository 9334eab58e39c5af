// Any model from its loss: a decay curve, by GVI and by Hamiltonian Monte Carlo.

#include <gvi/gvi.hpp>
#include <iostream>

int main() {
  const gvi::RandomScope seed(0);
  const auto t = torch::linspace(0, 3, 60);
  const gvi::Data data{t, 2 * (-t).exp() + 0.2 * gvi::normal({60})};

  const gvi::BlackBoxModel model{
      .start = torch::ones({2}),
      .loss =
          [](const torch::Tensor& theta, const gvi::Data& batch) {  // [draws, 2] to [draws, rows]
            const auto curve =
                theta.narrow(1, 0, 1) * (-theta.narrow(1, 1, 1).abs() * batch.x).exp();
            return 0.5 * ((batch.y - curve) / 0.2).square();
          },
      .prior = gvi::GaussianPrior(3)};
  const auto q = gvi::fit(model, gvi::KlDivergence(), data, {.family = gvi::full_covariance()});
  const gvi::DrawSummary summary = gvi::summarise(q.posterior->sample(4000));
  const gvi::NutsFit sampled = gvi::sample_nuts(model, data, {.start_spread = 0.1});

  const gvi::DrawSummary truth = gvi::summarise(sampled.draws.values());
  std::cout << "height, GVI: " << summary.mean[0].item<double>() << " ± "
            << summary.sd[0].item<double>() << "; HMC: " << truth.mean[0].item<double>() << " ± "
            << truth.sd[0].item<double>() << '\n';
  return ((summary.mean - truth.mean) / truth.sd)[0].abs().item<double>() < 0.3 ? 0 : 1;
}
