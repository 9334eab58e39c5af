#include "test.hpp"

namespace gvi::test {

TEST_CASE("A continuous forecast's closed forms follow from its density", "[likelihood]") {
  const NoiseOptions noise{.scale = 0.7};
  const Likelihood likelihood = GENERATE_COPY(
      Likelihood(GaussianLikelihood(noise)), Likelihood(LaplaceLikelihood(noise)),
      Likelihood(StudentTLikelihood(7, noise)), Likelihood(StudentTLikelihood(8, noise)),
      Likelihood(HeteroscedasticLikelihood()));
  CAPTURE(likelihood.describe());
  const Tensor f = torch::full({1, 1, likelihood->outputs()}, 0.3, f64);
  const ForecastPtr p = likelihood->forecast(f);
  constexpr double step = 1e-3;
  const Tensor t = (0.3 + step * torch::arange(-80'000, 80'001, f64)).view({1, -1, 1});
  const Tensor density = p->log_density(t).exp();
  const auto integral = [&](const Tensor& g) { return WithinAbs(step * number(g.sum()), 2e-6); };
  const Tensor cdf = (density.cumsum(1) - density / 2) / density.sum();
  CHECK_THAT(1.0, integral(density));
  CHECK_THAT(number(p->mean()), integral(t * density));
  CHECK_THAT(number(p->variance()), integral((t - 0.3).square() * density));
  CHECK_THAT(number(p->log_power_integral(1.4).exp()), integral(density.pow(1.4)));
  CHECK(gap(p->cdf(t), cdf) < 1e-6);
  CHECK_THAT(number(p->cdf(p->quantile(0.03))), WithinAbs(0.03, 1e-10));
  CHECK_THAT(number(p->distance(values({1.5}))), integral((t - 1.5).abs() * density));
  CHECK_THAT(number(p->spread()), integral(2 * cdf * (1 - cdf)));
  const Tensor draws = likelihood->forecast(f.expand({1, 50'000, -1}))->sample();
  CHECK(gap(p->cdf(std::get<0>(draws.sort(1))).flatten(), torch::linspace(0, 1, 50'000, f64)) <
        0.009);
  if (likelihood.as<LaplaceLikelihoodImpl>() != nullptr) return;
  const Tensor log_p = p->log_density(values({1 - 1e-4, 1, 1 + 1e-4}).view({1, 3, 1})).flatten();
  const Tensor differences =
      2 * (log_p[0] - 2 * log_p[1] + log_p[2]) / 1e-8 + ((log_p[2] - log_p[0]) / 2e-4).square();
  CHECK_THAT(number(p->hyvarinen(values({1}))), WithinAbs(number(differences), 1e-6));
}

TEST_CASE("A Poisson forecast's closed forms follow from its mass", "[likelihood]") {
  const double rate = GENERATE(0.01, 3.0, 17.0, 2500.0);
  const ForecastPtr p = PoissonLikelihood()->forecast(values({std::log(rate)}).view({1, 1, 1}));
  const Tensor k = torch::arange(4000, f64).view({1, -1, 1});
  const Tensor mass = p->log_density(k).exp();
  const Tensor cdf = mass.cumsum(1);
  CHECK_THAT(number((k * mass).sum()), WithinRel(rate, 1e-9));
  CHECK_THAT(number(p->log_power_integral(2).exp()), WithinRel(number(mass.square().sum()), 1e-8));
  CHECK(gap(p->cdf(k), cdf) < 1e-7);
  CHECK(number(p->quantile(0.9)) == number((cdf < 0.9).sum()));
  CHECK_THAT(number(p->distance(values({4}))),
             WithinRel(number(((k - 4).abs() * mass).sum()), 1e-7));
  CHECK_THAT(number(p->spread()), WithinRel(number(2 * (cdf * (1 - cdf)).sum()), 1e-7));
}

TEST_CASE("Class likelihoods agree with LibTorch's losses", "[likelihood]") {
  const Tensor logits = randn({6, 3});
  const Tensor labels = torch::arange(6).remainder(3);
  CHECK(gap(NllLoss(CategoricalLikelihood(3))(logits, labels),
            torch::cross_entropy_loss(logits, labels)) < 1e-12);
  CHECK(gap(BrierLoss(CategoricalLikelihood(3))(logits, labels) + 1,
            (logits.softmax(1) - torch::one_hot(labels)).square().sum(1).mean()) < 1e-12);
  const Tensor bits = (randn({6, 3}) > 0).to(f64);
  CHECK(gap(NllLoss(BernoulliLikelihood(3))(logits, bits),
            3 * torch::binary_cross_entropy_with_logits(logits, bits)) < 1e-12);
}

TEST_CASE("Heteroscedastic noise beats constant noise where it varies, and keeps its coverage",
          "[likelihood]") {
  const auto rows = [](std::int64_t count) -> Data {
    const Tensor x = randn({count, 1});
    return {.x = x,
            .y = (x.sin() + (0.1 + 0.9 * (3 * x).sigmoid()) * randn({count, 1})).squeeze(1)};
  };
  const Data train = rows(2000);
  const Data test = rows(4000);
  const auto scores = [&](const Model& model, const Tensor& which) {
    return regression_metrics(model.predict(test.x.index({which})), test.y.index({which}));
  };
  const Model constant = Model::fit(train, {.family = "mean-field"});
  const Model varying =
      Model::fit(train, {.likelihood = "heteroscedastic", .family = "mean-field"});
  const Tensor x = test.x.squeeze(1);
  const double gain = scores(constant, x.isfinite()).nll - scores(varying, x.isfinite()).nll;
  const double quiet = scores(varying, x < -0.5).coverage;
  const double noisy = scores(varying, x > 0.5).coverage;
  CAPTURE(gain, quiet, noisy);
  CHECK(gain > 0.2);
  CHECK_THAT(quiet, WithinAbs(0.95, 0.03));
  CHECK_THAT(noisy, WithinAbs(0.95, 0.03));
  CHECK(scores(constant, x > 0.5).coverage < 0.9);
}

TEST_CASE("With a fifth of digit labels flipped, a robust loss is more accurate", "[likelihood]") {
  const Table table = read_table(source("data/digits.csv"));
  const Encoding encoding = Encoding::learn(table, {});
  const Tensor x = values(encoding.inputs(table).values).view({table.rows(), -1}) / 16;
  const Tensor y = values(encoding.targets(table).values);
  double gain = 0;  // rounding alone moves one fit's accuracy by a point, so this is a mean
  for (const std::uint64_t seed : {0, 1, 2}) {
    const RandomScope scope(seed);
    const Tensor test = randn({table.rows()}) > 0.67;
    const Tensor other =
        (y + 1 + (9 * torch::special_ndtr(randn({table.rows()}))).floor()).remainder(10);
    const Tensor noisy = torch::where(torch::special_ndtr(randn({table.rows()})) < 0.2, other, y);
    const auto scores = [&](const std::string& loss) {
      const Model model = Model::fit(
          {x.index({~test}), noisy.index({~test})},
          {.likelihood = "categorical", .loss = loss, .family = "mean-field", .seed = seed});
      return classification_metrics(model.predict(x.index({test})).probabilities(),
                                    y.index({test}));
    };
    const ClassificationMetrics robust = scores("gamma:1.5");
    const ClassificationMetrics plain = scores("nll");
    CHECK(robust.brier < 0.6 * plain.brier);
    gain += (robust.accuracy - plain.accuracy) / 3;
  }
  CHECK(gain > 0.005);
}

}  // namespace gvi::test
