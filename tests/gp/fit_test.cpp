#include "test.hpp"

namespace gvi::test {
namespace {

Data wave(std::int64_t rows, double from, double to) {
  const Tensor x = from + (to - from) * torch::special_ndtr(randn({rows, 1}));
  return {.x = x, .y = (2 * x).sin().flatten() + 0.1 * randn({rows})};
}

double rmse(const Model& model, const Data& test) {
  return regression_metrics(model.predict(test.x), test.y).rmse;
}

}  // namespace

TEST_CASE("One natural step of size 1 reaches the conjugate optimum", "[gp][natural]") {
  const Data data = toy(40);
  const Kernel kernel = RbfKernel(3, KernelOptions{.lengthscale = 1.5, .learn = false});
  const Tensor points = inducing_points(data.x, 15);
  const GpLayer layer(points, 1, GpLayerOptions{.kernel = kernel, .learn_inducing = false});
  shake(*layer, 0.2);
  const Objective objective(layer,
                            NllLoss(GaussianLikelihood(NoiseOptions{.scale = 0.1, .learn = false})),
                            KlDivergence(), {.rows = 40});
  if (GENERATE(false, true)) {
    fit(layer, objective, data, {.epochs = 1});
  } else {
    NaturalGradient optimiser(objective, {.learning_rate = 0.1});
    objective->forward(forward(layer, data.x), data.y).total.backward();
    optimiser.step();
  }
  const Gaussian best =
      oracle::GpRegression(kernel, data.x, data.y, 0.01).whitened_posterior(points, 1e-6);
  const Gaussian got = layer->block->family()->gaussian().value_or(Gaussian());
  CHECK(gap(got.mean, best.mean) < 1e-6);
  CHECK(gap(got.covariance(), best.covariance()) < 1e-6);
}

TEST_CASE("Natural steps find L-BFGS's optimum under other losses and divergences",
          "[gp][natural]") {
  const auto [loss, divergence] =
      GENERATE(std::pair("gamma:1.5", "kl"), std::pair("nll", "renyi:2.5"),
               std::pair("beta:1.25", "renyi:0.5"));
  const std::int64_t batch = GENERATE(30, 10);
  CAPTURE(loss, divergence, batch);
  Data data = toy(30);
  data.y.slice(0, 0, 3).add_(4);
  const GpLayer layer(
      inducing_points(data.x, 6), 1,
      GpLayerOptions{.kernel = RbfKernel(3, KernelOptions{.lengthscale = 2, .learn = false}),
                     .learn_inducing = false});
  const Objective objective(
      layer, make_loss(loss, GaussianLikelihood(NoiseOptions{.scale = 0.4, .learn = false})),
      make_divergence(divergence), {.rows = 30});
  const auto value = [&] {
    return number(objective->forward(forward(layer, data.x), data.y).total);
  };
  fit(layer, objective, data, {.epochs = 100, .batch_size = batch});
  const double natural = value();
  fit(layer, objective, data,
      {.epochs = 3,
       .schedule = constant_schedule,
       .optimiser = torch_optimiser<torch::optim::LBFGS>(
           torch::optim::LBFGSOptions(1).line_search_fn("strong_wolfe"))});
  CHECK_THAT(natural, WithinAbs(value(), 1e-3));
}

TEST_CASE("A default fit to noise-free rows reaches the exact evidence", "[gp][natural]") {
  const Tensor x = 3 * torch::special_ndtr(randn({30, 2})) - 1.5;
  const Tensor a = 5 * x.select(1, 0) + 2.5;
  const Tensor valley = 5 * x.select(1, 1) + 1.5 - 5.1 / (4 * M_PI * M_PI) * a * a + 5 / M_PI * a;
  const Tensor branin = valley.square() + 10 * (1 - 1 / (8 * M_PI)) * a.cos();
  const Tensor y = (branin - branin.mean()) / branin.std();
  const auto net = deep_gp(x, 1, {.layers = 1});
  const Objective objective(
      net, NllLoss(GaussianLikelihood(NoiseOptions{.scale = 0.02, .learn = false})), KlDivergence(),
      {.rows = 30});
  const double bound = -30 * fit(net, objective, {x, y}).history.back().total();

  RbfKernel kernel(2);
  torch::optim::LBFGS search(
      kernel->parameters(),
      torch::optim::LBFGSOptions(1).max_iter(200).line_search_fn("strong_wolfe"));
  search.step([&] {
    search.zero_grad();
    const Tensor gram = kernel(x, x) + 4e-4 * torch::eye(30, f64);
    Tensor cost = 0.5 * (y.dot(torch::linalg_solve(gram, y)) + gram.logdet());
    cost.backward();
    return cost;
  });
  CHECK_THAT(bound, WithinAbs(oracle::GpRegression(kernel, x, y, 4e-4).log_evidence(), 1));
}

TEST_CASE("A periodic kernel finds its period, and forecasts", "[gp]") {
  const auto series = [](double from, double to) {
    const Tensor day = torch::arange(from, to, f64);
    const Tensor y =
        (day * (2 * M_PI / 11.3)).sin().exp() + 0.01 * day + 0.05 * randn({day.size(0)});
    return Data{.x = torch::stack({randn({day.size(0)}), day}, 1), .y = y};
  };
  const Data past = series(0, 120);
  const std::string kernel = GENERATE("linear+periodic[b]", "linear + periodic:11.25[ b ]");
  const Folder folder;
  Model::fit(table_of(past.x, past.y), {},
             {.model = "dgp", .layers = 1, .inducing = 30, .kernel = kernel})
      .save(folder / "m");
  CHECK(rmse(Model::load(folder / "m"), series(120, 160)) < 0.08);
}

TEST_CASE("Carried over, a layer predicts as it did, and then as the exact GP of all the rows",
          "[gp][update]") {
  const Data old = wave(10, -3, 0);
  const Data fresh = wave(10, 0, 3);
  const Kernel kernel = MaternKernel(1, 1.5, KernelOptions{.learn = false});
  const torch::nn::Sequential net(
      GpLayer(old.x, 1, GpLayerOptions{.kernel = kernel, .learn_inducing = false}));
  const GaussianLikelihood noise(NoiseOptions{.scale = 0.1, .learn = false});
  const auto learn = [&](const Data& rows) {
    fit(net, Objective(net, NllLoss(noise), KlDivergence(), {.rows = 10}), rows, {.epochs = 1});
  };
  learn(old);
  const Tensor x = torch::linspace(-3, 3, 9, f64).unsqueeze(1);
  const Predictive before = predict(net, noise, x);
  CHECK(carry_over(net, fresh.x) > 0);
  CHECK(gap(predict(net, noise, x).mean(), before.mean()) < 1e-8);
  CHECK(gap(predict(net, noise, x).sd(), before.sd()) < 1e-6);
  learn(fresh);
  const oracle::GpRegression exact(kernel, torch::cat({old.x, fresh.x}),
                                   torch::cat({old.y, fresh.y}), 0.01);
  CHECK(gap(predict(net, noise, x).mean().flatten(), exact.mean(x)) < 2e-3);
  CHECK(gap(predict(net, noise, x).model_variance().flatten(), exact.variance(x)) < 1e-3);
}

TEST_CASE("An update learns a new range, and keeps the old one", "[gp][update]") {
  const std::int64_t layers = GENERATE(1, 2);
  const Settings settings{
      .model = "dgp", .layers = layers, .inducing = 15, .epochs = layers == 1 ? 0 : 400};
  const Data old = wave(150, -4, 0);
  const Data fresh = wave(150, 0, 4);
  const Model first = Model::fit(old, settings);
  const Folder folder;
  Model::fit(fresh, first.settings(), {.prior_from = &first}).save(folder / "m");
  const Model updated = Model::load(folder / "m");
  const Model joint =
      Model::fit({torch::cat({old.x, fresh.x}), torch::cat({old.y, fresh.y})}, settings);
  const Data test = wave(1000, -4, 4);
  CHECK(rmse(updated, test) < 1.2 * rmse(joint, test));
  CHECK(number(updated.predict(old.x).sd().mean()) <
        1.2 * number(first.predict(old.x).sd().mean()));
}

}  // namespace gvi::test
