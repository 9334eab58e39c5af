#include "test.hpp"

namespace gvi::test {
namespace {

constexpr std::int64_t regression_rows = 60;

/// Linear regression on correlated inputs of unequal scales, with known noise.
struct Conjugate {
  Conjugate(const std::string& divergence, double scale, torch::ScalarType dtype = f32)
      : net(3, 1, BlockOptions{.initial_scale = scale}) {
    net->to(dtype);
    objective =
        Objective(net, NllLoss(GaussianLikelihood(NoiseOptions{.scale = 0.5, .learn = false})),
                  make_divergence(divergence), {.rows = regression_rows});
  }

  static Data rows() {
    const RandomScope scope(3);
    const Tensor x =
        (randn({regression_rows, 3}) + 0.5 * randn({regression_rows, 1})) * values({3, 1, 0.1});
    return {x, x.mv(values({0.5, -1, 2})) + 0.3 + 0.5 * randn({regression_rows})};
  }
  Tensor mean() const { return net->block->mean().detach().flatten(); }
  Tensor sd() const {
    return net->block->family()->gaussian().value_or(Gaussian()).log_scale.exp().detach().flatten();
  }

  BayesLinear net;
  Objective objective = nullptr;
};

oracle::LinearRegression exact(const Data& data, double prior_precision = 1) {
  return {torch::cat({data.x, torch::ones({regression_rows, 1}, f64)}, 1),
          data.y,
          {.noise_variance = 0.25, .prior_precision = prior_precision * torch::eye(4, f64)}};
}

}  // namespace

TEST_CASE("Natural gradients reach the oracle's mean-field posterior from any start", "[natural]") {
  const Data data = Conjugate::rows();
  const Conjugate problem("kl", GENERATE(0.005, 0.5), GENERATE(f32, f64));
  fit(problem.net, problem.objective, data,
      {.epochs = 1000, .batch_size = regression_rows, .optimiser = natural_gradient()});
  CHECK(gap(problem.mean(), exact(data).mean()) < 1e-3);
  CHECK(gap(problem.sd().square() / exact(data).mean_field_variance(), values({1})) < 1e-3);
}

TEST_CASE("Natural gradients reach Adam's optimum under other divergences", "[natural]") {
  const std::string divergence = GENERATE("renyi:0.5", "renyi:2.5", "beta:1.5");
  CAPTURE(divergence);
  const Data data = Conjugate::rows();
  const Conjugate reference(divergence, 0.05);
  fit(reference.net, reference.objective, data,
      {.epochs = 1000, .batch_size = regression_rows, .learning_rate = 0.1});
  for (const double start : {0.005, 0.5}) {
    const Conjugate problem(divergence, start);
    fit(problem.net, problem.objective, data,
        {.epochs = 1000, .batch_size = regression_rows, .optimiser = natural_gradient()});
    CHECK(gap(problem.mean(), reference.mean()) < 0.01);
    CHECK(gap(problem.sd() / reference.sd(), values({1})) < 0.01);
  }
}

// Both divergences pull on the mean as a prior of precision 2 does. With P the precision that
// gives, the best variances are sqrt(2 / P) under Fisher's, and (2 / P)² under Wasserstein's.
TEST_CASE("Natural gradients reach the optimum under divergences of another scale", "[natural]") {
  const auto [divergence, power] =
      GENERATE(std::pair("fisher", 0.25), std::pair("wasserstein", 1.0));
  const Data data = Conjugate::rows();
  const oracle::LinearRegression best = exact(data, 2);
  const Conjugate problem(divergence, GENERATE(0.005, 0.5));
  fit(problem.net, problem.objective, data,
      {.epochs = 1000,
       .batch_size = regression_rows,
       .learning_rate = 0.03,
       .optimiser = natural_gradient()});
  CHECK(gap(problem.mean(), best.mean()) < 0.01);
  CHECK(gap(problem.sd() / (2 * best.mean_field_variance()).pow(power), values({1})) < 0.01);
}

TEST_CASE("One draw a step finds the variances of a plain module, in a user's own loop",
          "[natural]") {
  const Data data = Conjugate::rows();
  const double start = GENERATE(0.005, 0.5);
  torch::nn::Linear model(3, 1);
  model->to(f64);
  auto net = make_bayesian(model, [&](ParameterChoice& p) { p.block = {.initial_scale = start}; });
  const Objective objective(net,
                            NllLoss(GaussianLikelihood(NoiseOptions{.scale = 0.5, .learn = false})),
                            KlDivergence(), {.rows = regression_rows});
  NaturalGradient optimiser(objective, {.learning_rate = 0.01, .steps = 2000});
  torch::optim::StepLR scheduler(optimiser, 500, 0.3);
  for (int step = 0; step < 2000; ++step) {
    optimiser.zero_grad();
    objective->forward(net(data.x), data.y).total.backward();
    torch::nn::utils::clip_grad_norm_(net->parameters(), 100);
    optimiser.step();
    scheduler.step();
  }
  CHECK(optimiser.param_groups()[0].options().get_lr() < 0.0003);
  std::vector<Tensor> sds;
  for (const auto& [name, block] : random_tensors(net))
    sds.push_back(block->family()->gaussian().value_or(Gaussian()).log_scale.exp().flatten());
  const Tensor sd = exact(data).mean_field_variance().sqrt();
  CHECK(gap(torch::cat(sds) / sd, values({1})) < 0.15);
  CHECK(gap(torch::cat({model->weight[0], model->bias}) / sd, exact(data).mean() / sd) < 0.25);
}

TEST_CASE("Weights that one batch in an epoch uses get their variances from the data",
          "[natural]") {
  const std::int64_t rows = 40;
  const BayesLinear net(torch::nn::LinearOptions(rows, 1).bias(false));
  const Objective objective(net,
                            NllLoss(GaussianLikelihood(NoiseOptions{.scale = 0.1, .learn = false})),
                            KlDivergence(), {.rows = rows});
  fit(net, objective, {torch::eye(rows), randn({rows})},
      {.epochs = 30, .batch_size = 1, .optimiser = natural_gradient()});
  CHECK_THAT(number(net->weight_variance().sqrt().mean()), WithinRel(1 / std::sqrt(101), 0.2));
}

TEST_CASE("Natural gradients follow the divergence's schedule", "[natural]") {
  const Data data = Conjugate::rows();
  const Conjugate problem("kl", 0.005);
  fit(problem.net, problem.objective, data,
      {.epochs = 1000,
       .batch_size = regression_rows,
       .optimiser = natural_gradient(),
       .divergence_schedule = [](double progress) { return std::min(progress, 0.1); }});
  CHECK(gap(problem.sd().square() / (0.1 * exact(data, 0.1).mean_field_variance()), values({1})) <
        0.01);
}

TEST_CASE("The optimiser accumulates gradients, and resumes bit for bit", "[natural]") {
  const Data data = Conjugate::rows();
  const auto run = [&](std::int64_t parts, int pause) {
    const RandomScope scope(0);
    Conjugate problem("renyi:2", 0.1, f64);
    auto optimiser = std::make_unique<NaturalGradient>(problem.objective);
    for (int step = 0; step < 40; ++step) {
      if (step == pause) {
        std::stringstream weights;
        std::stringstream state;
        torch::save(problem.objective, weights);
        torch::save(*optimiser, state);
        problem = Conjugate("renyi:2", 0.7, f64);
        optimiser = std::make_unique<NaturalGradient>(problem.objective,
                                                      NaturalGradientOptions{.learning_rate = 9});
        torch::load(*optimiser, state);
        torch::load(problem.objective, weights);
      }
      optimiser->zero_grad();
      for (std::int64_t k = 0; k < parts; ++k) {
        const Latent f = forward(problem.net, data.x.chunk(parts)[k]);
        (problem.objective->forward(f, data.y.chunk(parts)[k]).total / parts).backward();
      }
      optimiser->step();
    }
    return torch::cat({problem.mean(), problem.sd()});
  };
  const Tensor whole = run(1, -1);
  CHECK(run(1, 21).equal(whole));
  CHECK(gap(run(3, -1), whole) < 1e-10);
}

TEST_CASE("Natural gradients refuse a family that has no rule", "[natural]") {
  const BayesLinear net(3, 1, BlockOptions{.family = low_rank(2)});
  const Objective objective(net, AbsoluteLoss(), KlDivergence(), {.rows = 9});
  CHECK_THROWS_WITH(fit(net, objective, toy(9), {.optimiser = natural_gradient()}),
                    ContainsSubstring("need the mean-field or the full one"));
  CHECK_THROWS_WITH(Model::fit(toy(9), {.family = "flow", .optimiser = "natural"}),
                    ContainsSubstring("needs the mean-field or the full family"));
}

}  // namespace gvi::test
