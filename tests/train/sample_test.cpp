#include "train/ranks.hpp"

namespace gvi::test {
namespace {

/// Correlated inputs of unequal sizes, with noise of sd 0.5.
Data linear_rows(std::int64_t rows) {
  const Tensor x = randn({rows, 3}).mm(values({1, 0.8, 0, 0, 0.6, 0, 0, 0, 4}).view({3, 3}));
  return {.x = x, .y = x.mv(values({1, -0.5, 0.2})) + 0.3 + 0.5 * randn({rows})};
}

Tensor with_ones(const Tensor& x) { return torch::constant_pad_nd(x, {0, 1}, 1); }

Likelihood known_noise() { return GaussianLikelihood(NoiseOptions{.scale = 0.5, .learn = false}); }

/// Means within four Monte Carlo standard errors, and sds within four and the step's bias of 2%.
void check_moments(const Tensor& draws, const Tensor& mean, const Tensor& sd,
                   double known_from = 1e9) {
  const Tensor chains = draws.to(f64).view({4, -1, mean.size(0)});
  const Tensor error =
      (1 / diagnose(chains).bulk_size.clamp_max(chains.size(1) * 4) + 1 / known_from).sqrt();
  CAPTURE(error, chains.mean(at::IntArrayRef{0, 1}), mean, chains.std(at::IntArrayRef{0, 1}), sd);
  CHECK(number(error.max()) < 0.06);
  CHECK(number(((chains.mean(at::IntArrayRef{0, 1}) - mean) / (sd * error)).abs().max()) < 4);
  CHECK(number((((chains.std(at::IntArrayRef{0, 1}) / sd - 1).abs() - 0.02) / error).max()) <
        4 / std::sqrt(2));
}

constexpr std::int64_t long_run = 8000;

struct OwnNetwork : torch::nn::Module {
  Tensor forward(const Tensor& x) { return layer(x); }
  BayesLinear layer = register_module("layer", BayesLinear(3, 1));
};

}  // namespace

TEST_CASE("The sampler gives a conjugate regression's posterior, at any weight", "[sample]") {
  const double weight = GENERATE(1.0, 4.0);
  const Data data = linear_rows(40);
  const torch::nn::Sequential network(
      BayesLinear(3, 1, BlockOptions{.prior = GaussianPrior(0.7, 0.2)}));
  const Objective objective(network, NllLoss(known_noise()), KlDivergence(),
                            {.rows = 40, .divergence_weight = {weight}});
  const SampleSummary summary =
      sample_network(network, objective, data, {.draws = 500, .steps = long_run});
  CHECK(summary.plan.fused());
  CHECK(summary.disagreement < 0.05);
  const Tensor x = with_ones(data.x);
  const Tensor covariance = (x.t().mm(x) / (0.25 * weight) + torch::eye(4, f64) / 0.49).inverse();
  const Tensor mean = covariance.mv(x.t().mv(data.y) / (0.25 * weight) + 0.2 / 0.49);
  check_moments(summary.draws.network[0].second, mean, covariance.diagonal().sqrt());

  const Predictive p = predict(network, known_noise(), summary.draws, data.x, {.draws = 2000});
  CHECK(gap(p.model_sd().flatten() / (x.mm(covariance) * x).sum(1).sqrt(), values({1})) < 0.08);
}

TEST_CASE("With minibatches the sampler comes near the conjugate posterior", "[sample]") {
  const Data data = linear_rows(400);
  const torch::nn::Sequential network(BayesLinear(3, 1));
  const Objective objective(network, NllLoss(known_noise()), KlDivergence(), {.rows = 400});
  const Tensor draws =
      sample_network(network, objective, data,
                     {.draws = 200, .steps = 30'000, .batch_size = 100, .learning_rate = 0.004})
          .draws.network[0]
          .second.squeeze(1);
  const Tensor x = with_ones(data.x);
  const Tensor covariance = (x.t().mm(x) * 4 + torch::eye(4, f64)).inverse();
  const Tensor sd = covariance.diagonal().sqrt();
  CHECK(gap(draws.mean(0) / sd, covariance.mv(x.t().mv(data.y) * 4) / sd) < 0.3);
  CHECK(gap(draws.std(0) / sd, values({1})) < 0.2);
}

TEST_CASE("Under a robust loss the sampler agrees with HMC", "[sample]") {
  Data data = linear_rows(50);
  data.y.slice(0, 0, 6).add_(8);
  const Loss loss = GammaLoss(known_noise(), 1.25);
  const BlackBoxModel model{.start = values({1, -0.5, 0.2, 0.3}),
                            .loss = [&](const Tensor& theta, const Data& rows) {
                              const Tensor f = theta.mm(with_ones(rows.x).t()).unsqueeze(2);
                              return loss->evaluate(f, Targets(rows.y, f.options()));
                            }};
  const Tensor exact =
      sample_nuts(model, data, {.chains = 8, .warmup = 150, .draws = 250, .start_spread = 0.1})
          .draws.theta();
  const torch::nn::Sequential network(BayesLinear(3, 1));
  const Objective objective(network, Loss(loss).clone(), KlDivergence(), {.rows = 50});
  const DrawSummary wanted = summarise(exact);
  check_moments(sample_network(network, objective, data, {.draws = 500, .steps = long_run})
                    .draws.network[0]
                    .second,
                wanted.mean, wanted.sd, number(diagnose(exact).bulk_size.min()));
}

TEST_CASE("Sampled noise and learned scales match quadrature over the evidence", "[sample]") {
  const Data data = linear_rows(30);
  const LearnedScalePrior prior(3, 1, LearnedScaleOptions{.groups = {0, 0, 0}});
  const torch::nn::Sequential network(BayesLinear(3, 1, BlockOptions{.prior = prior}));
  const Objective objective(network, NllLoss(GaussianLikelihood()), KlDivergence(), {.rows = 30});
  const NetworkDraws draws =
      sample_network(network, objective, data, {.draws = 500, .steps = 6 * long_run}).draws;
  const Tensor sampled = torch::stack({draws.network[1].second.mv(torch::tensor({0.5F, 1.0F})),
                                       draws.likelihood[0].second.flatten()},
                                      1);

  // The weights integrate out, given the log of their sd's factor and that of the noise's variance.
  const Tensor grid =
      torch::cartesian_prod({torch::linspace(-4, 3, 50, f64), torch::linspace(-3.5, 1, 40, f64)});
  const auto each = [&](int j) { return grid.select(1, j).view({-1, 1, 1}); };
  const Tensor covariance =
      2 * (2 * each(0)).exp() * data.x.mm(data.x.t()) + 1 + each(1).exp() * torch::eye(30, f64);
  const Tensor weights =
      (-0.5 * (covariance.logdet() + covariance.inverse().matmul(data.y).mv(data.y) +
               grid.square().mv(values({1 / 1.25, 1 / 25.0}))))
          .softmax(0);
  const Tensor mean = weights.matmul(grid);
  check_moments(sampled, mean, weights.matmul((grid - mean).square()).sqrt());
}

TEST_CASE("A prior that is not Gaussian is sampled too, in a module of any kind", "[sample]") {
  const auto network = std::make_shared<OwnNetwork>();
  network->layer->block->set_prior(StudentTPrior(0.5, 30));
  const Data data{.x = torch::zeros({5, 3}),
                  .y = torch::zeros({5})};  // which say nothing of the weights
  const Objective objective(network, NllLoss(known_noise()), KlDivergence(), {.rows = 5});
  const SampleSummary summary =
      sample_network(network, objective, data, {.chains = 1, .draws = 300, .steps = 1500});
  CHECK_FALSE(summary.plan.fused());
  const Tensor weights = summary.draws.network[0].second.slice(2, 0, 3);
  CHECK_THAT(number(weights.std()), WithinRel(0.5 * std::sqrt(30.0 / 28), 0.12));
  const Tensor before = network->layer->weight_mean().clone();
  const Predictive p =
      predict(network, known_noise(), summary.draws, torch::eye(3), {.draws = 500});
  CHECK(gap(p.mean().flatten(), weights.mean(at::IntArrayRef{0, 1}) +
                                    summary.draws.network[0].second.select(2, 3).mean()) < 1e-5);
  CHECK(network->layer->weight_mean().equal(before));
}

TEST_CASE("Workers, ranks and a stop do not change the draws", "[sample]") {
  const Data data = toy(40);
  const auto run = [&](SampleOptions options) {
    const RandomScope scope(1);
    const auto network = bayesian_network({3, 4, 1});
    options.chains = 3;
    options.steps = 200;
    const Objective objective(network, NllLoss(GaussianLikelihood()), KlDivergence(), {.rows = 40});
    const NetworkDraws draws = sample_network(network, objective, data, options).draws;
    return draws.network.empty() ? Tensor() : draws.network[1].second;
  };
  const Tensor wanted = run({});
  CHECK(run({.workers = 2}).equal(wanted));
  for (auto& rank : on_two_ranks([&](const Cluster& cluster) { return run({.cluster = cluster}); }))
    CHECK(rank.get().equal(wanted));
  TrainingState saved;
  CHECK_FALSE(run({.on_checkpoint = [&](const TrainingState& state) { saved = state; },
                   .on_progress = [](double share) { return share < 0.8; }})
                  .defined());
  CHECK(run({.resume = saved}).equal(wanted));
}

TEST_CASE("Chains that settle on different answers give a warning", "[sample]") {
  // Half of the rows rise and half fall, and a robust loss follows either half.
  const Tensor x = randn({200, 1});
  const Tensor y = x.flatten() * (2 * torch::arange(200).remainder(2) - 1) + 0.05 * randn({200});
  const torch::nn::Sequential network(BayesLinear(1, 1));
  const Likelihood noise = GaussianLikelihood(NoiseOptions{.scale = 0.1, .learn = false});
  const Objective objective(network, GammaLoss(noise, 1.5), KlDivergence(), {.rows = 200});
  const SampleSummary summary = sample_network(
      network, objective, {x, y}, {.chains = 10, .steps = 1000, .learning_rate = 0.05});
  CHECK(summary.disagreement > 0.5);
  CHECK(summary.messages[0].code == "chains-disagree");
}

TEST_CASE("The sampler refuses what has no density", "[sample]") {
  const Data data = toy(20);
  const auto refused = [&](Settings settings, const std::string& reason) {
    settings.family = "unrestricted";
    CHECK_THROWS_WITH(Model::fit(data, settings), ContainsSubstring(reason));
  };
  refused({.divergence = {"renyi:2"}}, "needs the KL divergence");
  refused({.divergence_weight = {1, 2}}, "one divergence weight");
  refused({.predictive = true}, "scores one draw");
  refused({.model = "dgp"}, "is for networks");
  refused({.validation = 0.2}, "validation is for fitting a parametric family");
}

}  // namespace gvi::test
