#include "test.hpp"

namespace gvi::test {

TEST_CASE("A mixture's closed forms follow from its density", "[likelihood]") {
  const std::int64_t components = GENERATE(1, 2, 4);
  const MixtureLikelihood likelihood(components, 1, 0.02);
  const std::int64_t draws = GENERATE(1, 5, 40);
  const Tensor f = 0.8 * randn({draws, 1, likelihood->outputs()}) - 0.5;
  constexpr double step = 4e-3;
  const Tensor t = (step * torch::arange(-5000, 5001, f64)).view({1, -1, 1});
  const ForecastPtr p = likelihood->forecast(f.slice(0, 0, 1));
  const Tensor density = p->log_density(t).exp();
  const auto integral = [&](const Tensor& g, double error = 1e-4) {
    return WithinRel(step * number(g.sum()), error);
  };
  const Tensor cdf = step * (density.cumsum(1) - density / 2);
  CHECK_THAT(1.0, integral(density));
  CHECK_THAT(number(p->mean()), integral(t * density));
  CHECK_THAT(number(p->variance()), integral((t - p->mean()).square() * density));
  CHECK_THAT(number(p->log_power_integral(2).exp()), integral(density.square()));
  CHECK_THAT(number(p->log_power_integral(1.25).exp()), integral(density.pow(1.25), 0.01));
  CHECK(gap(p->cdf(t), cdf) < 1e-3);
  CHECK_THAT(number(p->cdf(p->quantile(0.03))), WithinAbs(0.03, 1e-9));
  CHECK_THAT(number(p->distance(values({1.5}))), integral((t - 1.5).abs() * density));
  CHECK_THAT(number(p->spread()), integral(2 * cdf * (1 - cdf), 1e-3));
  const Tensor log_p = p->log_density(values({-1e-4, 0, 1e-4}).view({1, 3, 1})).flatten();
  const Tensor differences =
      2 * (log_p[0] - 2 * log_p[1] + log_p[2]) / 1e-8 + ((log_p[2] - log_p[0]) / 2e-4).square();
  CHECK_THAT(number(p->hyvarinen(values({0}))), WithinRel(number(differences), 1e-4));

  const Predictive all(*likelihood, f);
  const Tensor mixed = likelihood->forecast(f)->cdf(t).mean(0);
  CHECK_THAT(number(all.crps(values({0.502}))),
             integral((mixed - (t > 0.502).to(f64)).square(), draws > 16 ? 0.05 : 1e-3));
  CHECK_THAT(number(all.cdf(all.quantile(0.975))), WithinAbs(0.975, 1e-9));
}

TEST_CASE("A negative binomial's closed forms follow from its mass", "[likelihood]") {
  const double mean = GENERATE(0.01, 3.0, 400.0);
  const double shape = GENERATE(0.4, 5.0, 1e4);
  CAPTURE(mean, shape);
  const NegativeBinomialLikelihood likelihood(1, shape);
  const ForecastPtr p = likelihood->forecast(values({std::log(mean)}).view({1, 1, 1}));
  const Tensor k = torch::arange(30'000, f64).view({1, -1, 1});
  const Tensor mass = p->log_density(k).exp();
  const Tensor cdf = mass.cumsum(1);
  CHECK_THAT(number(mass.sum()), WithinRel(1, 1e-8));
  CHECK_THAT(number((k * mass).sum()), WithinRel(mean, 1e-8));
  CHECK_THAT(number(((k - mean).square() * mass).sum()),
             WithinRel(mean + mean * mean / shape, 1e-7));
  CHECK_THAT(number(p->log_power_integral(1.25).exp()),
             WithinRel(number(mass.pow(1.25).sum()), 1e-3));
  CHECK(gap(p->cdf(k), cdf) < 1e-7);
  CHECK(number(p->quantile(0.9)) == number((cdf < 0.9).sum()));
  CHECK_THAT(number(p->distance(values({4}))),
             WithinRel(number(((k - 4).abs() * mass).sum()), 1e-7));
  CHECK_THAT(number(p->spread()), WithinRel(number(2 * (cdf * (1 - cdf)).sum()), 1e-4));
}

TEST_CASE("Scores with a search or a cdf inside have the gradients of their values",
          "[likelihood]") {
  const Loss loss = GENERATE(Loss(CrpsLoss(NegativeBinomialLikelihood())),
                             Loss(IntervalLoss(MixtureLikelihood(2))));
  const Tensor f = (0.5 * randn({1, 4, loss->outputs(1)})).requires_grad_();
  std::vector<Tensor> parameters = loss.ptr()->parameters();
  parameters.push_back(f);
  const Tensor y = values({0, 1, 3, 9});
  const Tensor gradient = flat_gradient(loss(f, y), parameters);
  const torch::NoGradGuard no_grad;
  std::int64_t i = 0;
  for (const Tensor& parameter : parameters) {
    for (const Tensor& cell : parameter.detach().view(-1).unbind()) {
      cell.add_(1e-4);
      const double above = number(loss(f, y));
      cell.sub_(2e-4);
      CHECK_THAT(number(gradient[i++]), WithinAbs((above - number(loss(f, y))) / 2e-4, 1e-4));
      cell.add_(1e-4);
    }
  }
}

TEST_CASE("A negative binomial fit finds the counts' dispersion", "[likelihood]") {
  const Tensor x = randn({3000, 1});
  const Tensor mean = (1.5 + 0.5 * x.flatten()).exp();
  const Tensor y = torch::poisson(mean * randn({3000, 4}).square().mean(1));  // a shape of 2
  const Model model =
      Model::fit({x, y}, {.model = "linear", .likelihood = "negative-binomial", .epochs = 40});
  CHECK_THAT(number(model.likelihood().as<NegativeBinomialLikelihoodImpl>()->log_shape.exp()),
             WithinRel(2, 0.12));
}

TEST_CASE("A mixture earns no density above a probability on whole numbers", "[likelihood]") {
  const Tensor x = randn({400, 1});
  const Tensor y = (randn({400}) > 0).to(f64) + (randn({400}) > 1).to(f64);
  const Model model = Model::fit({x, y}, {.hidden = {4}, .likelihood = "mixture:3"});
  const Tensor mass = model.predict(x.slice(0, 0, 3)).log_density(values({0, 1, 2})).exp();
  CHECK(number(mass.sum()) < 1.05);
}

}  // namespace gvi::test
