// The eight schools of Rubin (1981): named parameters, by NUTS and by GVI.

#include <gvi/gvi.hpp>
#include <iostream>

int main() {
  // docs: begin
  const gvi::Data schools{.x = torch::tensor({15, 10, 16, 11, 9, 11, 10, 18}),  // standard errors
                          .y = torch::tensor({28, 8, -3, 7, -1, 1, 18, 12})};
  const gvi::BlackBoxModel model = gvi::named_model(
      [](gvi::Parameters& p) {
        const auto mu = p.add("mu", gvi::dist::normal(0, 5));
        const auto tau = p.add("tau", gvi::dist::half_cauchy(5));
        p.derive("theta", mu + tau * p.add("z", gvi::dist::normal(0, 1), 8));
      },
      [](const gvi::Parameters& p, const gvi::Data& rows) {  // [draws, rows]
        return 0.5 * ((rows.y - p["theta"]) / rows.x).square();
      });

  const gvi::NutsFit sampled = gvi::sample_nuts(model, schools);
  for (const gvi::Message& message : sampled.messages) std::cout << message.sentence() << '\n';
  std::cout << sampled.draws.describe();

  const auto q = gvi::fit(model, gvi::KlDivergence(), schools, {.family = gvi::full_covariance()});
  std::cout << q.draws.describe();
  // docs: end

  const auto exact = sampled.draws["mu"].mean().item<double>();
  const auto approximate = q.draws["mu"].mean().item<double>();
  std::cout << "mu, GVI: " << approximate << "; NUTS: " << exact << '\n';
  return std::abs(approximate - exact) < 0.5 ? 0 : 1;
}
