#include "test.hpp"

namespace gvi::test {
namespace {

Likelihood two_target_gaussian() {
  return GaussianLikelihood(NoiseOptions{.scale = 0.7, .targets = 2});
}

/// Minimises the mean loss over a constant output and the noise. Returns the two.
std::pair<double, double> minimiser(const Loss& loss, const Tensor& y) {
  const Tensor f = torch::zeros({1}, f64).requires_grad_();
  std::vector<Tensor> parameters = loss.ptr()->parameters();
  parameters.push_back(f);
  torch::optim::Adam adam(parameters, 0.05);
  for (int step = 0; step < 250; ++step) {
    adam.param_groups()[0].options().set_lr(0.05 * cosine_schedule(step / 250.0));
    adam.zero_grad();
    loss->forward(f.expand({y.size(0)}), y).backward();
    adam.step();
  }
  return {number(f),
          loss->likelihood() ? number(loss->likelihood().as<AdditiveNoise>()->scale()) : 0};
}

Tensor even_levels(std::int64_t count) { return (torch::arange(count, f64) + 0.5) / count; }

}  // namespace

TEST_CASE("Expected losses match the reference integrals", "[loss]") {
  const auto [dtype, tolerance] = GENERATE(std::pair(f64, 1e-8), std::pair(f32, 1e-5));
  for (const Names& row : reference("losses.csv")) {
    CAPTURE(row, tolerance);
    const auto cell = [&, dtype = dtype](int i) { return values({std::stod(row[i])}).to(dtype); };
    const Loss loss = make_loss(row[0] + (row[1].empty() ? "" : ":" + row[1]),
                                GaussianLikelihood(NoiseOptions{.scale = std::stod(row[5])}));
    const double expected = std::stod(row[6]);
    const auto close = WithinAbs(
        expected, dtype == f64 ? tolerance : tolerance * std::max(1.0, std::abs(expected)));
    CHECK_THAT(number(loss->forward({cell(3), cell(4).square()}, cell(2))), close);
    if (std::stod(row[4]) == 0) CHECK_THAT(number(loss->forward(cell(3), cell(2))), close);
  }
}

TEST_CASE("Every closed form agrees with integration", "[loss]") {
  const std::string name = GENERATE("nll", "beta:1", "beta:1.5", "gamma:1.3", "crps", "brier",
                                    "spherical", "absolute", "huber:0.6", "quantile:0.8");
  CAPTURE(name);
  const Loss loss = make_loss(name, two_target_gaussian());
  const Tensor y = values({0.3, -1, NAN, 2}).view({2, 2});
  const Tensor mean = randn({1, 2, 2});
  const Tensor axis = torch::linspace(-7, 7, 351, f64);
  const Tensor z = torch::cartesian_prod({axis, axis});
  const Tensor weights = (-0.5 * z.square().sum(1)).softmax(0);
  for (const bool correlated : {false, true}) {
    const Tensor root = values({0.8, 0, correlated ? 0.6 : 0, 0.5}).view({2, 2});
    const Tensor covariance = root.mm(root.t());
    const Latent latent(mean, correlated ? covariance.expand({1, 2, 2, 2})
                                         : covariance.diagonal().expand({1, 2, 2}));
    if (name == "crps" && correlated) continue;
    REQUIRE(loss->method(latent) == Method::closed_form);
    const Tensor integral =
        weights.matmul(loss->evaluate(mean + z.mm(root.t()).unsqueeze(1), Targets(y, f64)));
    CHECK(gap(loss->per_row(latent, y), integral) < (loss->likelihood() ? 1e-9 : 2e-4));
  }
}

TEST_CASE("Without a closed form, quadrature and Monte Carlo find the expectation", "[loss]") {
  const auto [loss, method] = GENERATE(
      std::tuple<Loss, Method>(NllLoss(BernoulliLikelihood()), Method::quadrature),
      std::tuple<Loss, Method>(NllLoss(PoissonLikelihood()), Method::quadrature),
      std::tuple<Loss, Method>(GammaLoss(StudentTLikelihood(4, NoiseOptions{.scale = 0.05}), 1.5),
                               Method::monte_carlo));
  const Tensor z = torch::special_ndtri(even_levels(200'000));
  const double expected = number(loss->forward((0.2 + 0.9 * z).view({-1, 1, 1}), values({1})));
  const Latent latent(torch::full({20'000}, 0.2, f64), torch::full({20'000}, 0.81, f64));
  CHECK(loss->method(latent) == method);
  CHECK_THAT(number(loss->forward(latent, torch::ones({20'000}))),
             WithinAbs(expected, method == Method::quadrature ? 1e-3 : 1e-2));
}

TEST_CASE("Every built-in loss passes its check", "[loss]") {
  for (const char* name : {"nll", "beta", "gamma", "crps", "energy", "brier", "spherical",
                           "interval", "hyvarinen", "absolute", "huber", "quantile"}) {
    for (const Likelihood& likelihood : std::vector<Likelihood>{
             two_target_gaussian(), StudentTLikelihood(5, NoiseOptions{.targets = 2}),
             HeteroscedasticLikelihood(2)}) {
      CAPTURE(name, likelihood.describe());
      CHECK(check_loss(make_loss(name, likelihood), randn({3, 2})).report().empty());
    }
  }
  for (const char* name : {"nll", "brier", "crps", "interval"}) {
    CAPTURE(name);
    CHECK(check_loss(PredictiveLoss(make_loss(name, GaussianLikelihood())), randn({3}))
              .report()
              .empty());
  }
  for (const Likelihood& likelihood : std::vector<Likelihood>{
           BernoulliLikelihood(), CategoricalLikelihood(3), PoissonLikelihood()}) {
    CHECK(check_loss(GammaLoss(likelihood, 1.5), values({0, 1, 1})).report().empty());
  }
}

TEST_CASE("On clean data every proper score recovers the mean and the noise", "[loss]") {
  const std::string name = GENERATE("nll", "beta:1.5", "gamma:1.5", "crps", "energy", "brier",
                                    "spherical", "interval:0.2", "hyvarinen");
  CAPTURE(name);
  const auto [mean, sd] = minimiser(make_loss(name, GaussianLikelihood()),
                                    0.8 + 0.6 * torch::special_ndtri(even_levels(1000)));
  CHECK_THAT(mean, WithinAbs(0.8, 0.015));
  CHECK_THAT(sd, WithinAbs(0.6, 0.015));
}

TEST_CASE("Losses with no likelihood recover the median and the quantile", "[loss]") {
  const Tensor exponential = -even_levels(2000).log();
  CHECK_THAT(minimiser(AbsoluteLoss(), exponential).first, WithinAbs(M_LN2, 0.005));
  CHECK_THAT(minimiser(QuantileLoss(0.8), exponential).first, WithinAbs(std::log(5.0), 0.01));
}

TEST_CASE("Predictive VI recovers the mean and the total variance", "[loss]") {
  const std::string name = GENERATE("nll", "brier", "crps", "interval:0.2");
  CAPTURE(name);
  const Data data{.x = torch::ones({500, 1}), .y = 3 + 2 * torch::special_ndtri(even_levels(500))};
  const Predictive p = Model::fit(data, {.model = "linear",
                                         .loss = name,
                                         .predictive = true,
                                         .epochs = 400,
                                         .batch_size = 500,
                                         .learning_rate = 0.1})
                           .predict(torch::ones({1, 1}));
  CHECK_THAT(number(p.mean()), WithinAbs(3, 0.03));
  CHECK_THAT(number(p.variance()), WithinRel(4, 0.03));
}

TEST_CASE("Targets never broadcast against outputs", "[loss][pitfall]") {
  const Loss loss = GENERATE(Loss(NllLoss(GaussianLikelihood())), Loss(AbsoluteLoss()));
  const Tensor f = randn({5, 1});
  const Tensor y = randn({5});
  CHECK(number(loss->forward(f, y)) == number(loss->forward(f.squeeze(1), y.unsqueeze(1))));
  CHECK_THROWS_WITH(loss->forward(f, randn({5, 5})),
                    ContainsSubstring("[1, 5, 1]") && ContainsSubstring("[5, 5]"));
  CHECK_THROWS_WITH(loss->forward(f, randn({1})), ContainsSubstring("[1]"));
}

TEST_CASE("Missing targets leave the gradient of the observed cells", "[loss][pitfall]") {
  const std::string name = GENERATE("nll", "gamma:1.25", "beta:1.25", "crps");
  const Tensor f = randn({6, 2}).requires_grad_();
  const Tensor y = randn({6, 2});
  y.select(1, 1).fill_(NAN);
  const Tensor both = flat_gradient(make_loss(name, two_target_gaussian())->forward(f, y), {f});
  const Loss single = make_loss(name, GaussianLikelihood(NoiseOptions{.scale = 0.7}));
  CHECK(gap(both, flat_gradient(single->forward(f.select(1, 0), y.select(1, 0)), {f})) < 1e-14);
}

TEST_CASE("Bad loss arguments are named", "[loss]") {
  CHECK_THROWS_WITH(BetaLoss(GaussianLikelihood(), 0.9),
                    "gvi::BetaLoss: beta is 0.9, but must be at least 1");
  CHECK_THROWS_WITH(GammaLoss(GaussianLikelihood(), NAN), ContainsSubstring("gamma is nan"));
  CHECK_THROWS_WITH(QuantileLoss(1), ContainsSubstring("tau is 1"));
  CHECK_THROWS_WITH(HyvarinenLoss(LaplaceLikelihood()), ContainsSubstring("no smooth density"));
  CHECK_THROWS_WITH(NllLoss(CategoricalLikelihood(3))(randn({1, 3}), values({3})),
                    ContainsSubstring("a class from 0 to 2"));
  CHECK_THROWS_WITH(NllLoss(PoissonLikelihood())(randn({1}), values({0.5})),
                    ContainsSubstring("a count"));
}

}  // namespace gvi::test
