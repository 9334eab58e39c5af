#include "base/numerics.hpp"
#include "device/host_device.hpp"
#include "test.hpp"

namespace gvi::test {
namespace {

Data on_device(const Data& data) { return {data.x.to(host_device()), data.y.to(host_device())}; }

/// Rows whose targets suit the likelihood.
Data rows_for(const std::string& likelihood, std::int64_t count) {
  Data data = toy(count);
  if (likelihood == "poisson") return {data.x, data.y.exp().round()};
  if (likelihood == "bernoulli" || likelihood == "categorical")
    return {data.x, (data.y > 0).to(f64)};
  return data;
}

}  // namespace

TEST_CASE("Every kind of model fits on a device, as it does on the CPU", "[device]") {
  Settings settings = GENERATE(
      Settings{}, Settings{.loss = "gamma:1.25", .divergence = {"renyi:2"}, .family = "full"},
      Settings{.hidden = {4, 3}, .likelihood = "student-t", .family = "low-rank:2"},
      Settings{.loss = "quantile:0.9", .prior = "laplace:1", .family = "flow:1"},
      Settings{.likelihood = "poisson", .loss = "beta:1.25"}, Settings{.likelihood = "categorical"},
      Settings{.model = "dgp", .inducing = 5, .likelihood = "bernoulli"});
  if (settings.hidden == Settings().hidden && settings.model == "bnn") settings.hidden = {4};
  if (settings.family == "auto" && settings.model == "bnn") settings.family = "mean-field";
  settings.epochs = 2;
  settings.dtype = "float64";
  settings.fused = false;
  const Data data = rows_for(settings.likelihood, 40);
  const auto mean_after = [&](const std::string& device) {
    return Model::fit(data, settings, {.device = device}).predict(data.x).mean();
  };
  // Only a deterministic fit can match, since a device draws with a generator of its own.
  const bool draws = settings.likelihood != "auto" || settings.loss != "nll";
  CHECK(gap(mean_after("host"), mean_after("cpu")) < (draws ? 0.5 : 1e-10));
}

TEST_CASE("A Bayesian module moves to a device, and takes natural gradients there", "[device]") {
  const Data data = toy(200);
  torch::nn::Linear model(3, 1);
  auto net = make_bayesian(model);
  const GaussianLikelihood noise;
  const Objective objective(net, NllLoss(noise), KlDivergence(), {.rows = 200});
  net->to(host_device());
  fit(net, objective, data,
      {.epochs = 60,
       .optimiser = natural_gradient(),
       .weights = torch::ones({200}),
       .validation = toy(20)});
  CHECK(model->weight.device() == host_device());
  CHECK(gap(model->weight.cpu(), values({0.6, 0.5, 0})) < 0.15);  // 0.6 is E[x sin x]
}

TEST_CASE("VariationalAdam learns on a device, and never waits for it", "[device]") {
  const Data data = toy(200);
  const Data rows = on_device({data.x.to(f32), data.y.to(f32)});
  torch::nn::Linear model(3, 1);
  model->to(host_device());
  VariationalAdam optimiser(model->parameters(), 0.05, {.rows = 200, .steps = 100});
  optimiser.train();
  const std::int64_t waits = device_waits();
  for (int step = 0; step < 100; ++step) {
    (model(rows.x).flatten() - rows.y).square().mean().backward();
    optimiser.step();
    optimiser.zero_grad();
  }
  CHECK(device_waits() == waits);
  CHECK(gap(model->weight.cpu(), values({0.6, 0.5, 0})) < 0.15);
}

TEST_CASE("The noise follows a network that moves after its objective is made", "[device]") {
  const Data data = on_device(toy(200));
  torch::nn::Sequential net = bayesian_network({3, 8, 1});
  const GaussianLikelihood likelihood;
  const Objective objective(net, NllLoss(likelihood), KlDivergence(), {.rows = 200});
  net->to(host_device(), f64);
  fit(net, objective, data, {.epochs = 150, .batch_size = 200, .learning_rate = 0.05});
  CHECK(number(likelihood->scale()) < 0.3);
  CHECK(regression_metrics(predict(net, likelihood, data.x), data.y).rmse < 0.25);
}

TEST_CASE("Metrics and black-box inference take a device's tensors", "[device]") {
  const Tensor p = randn({20, 3}).softmax(1);
  const Tensor labels = torch::arange(20) % 3;
  CHECK(classification_metrics(p.to(host_device()), labels.to(host_device())).brier ==
        classification_metrics(p, labels).brier);

  const Tensor y = 2 + randn({24});
  const Data data = on_device({y.unsqueeze(1), y});
  BlackBoxModel model{.start = torch::zeros({1}, f64).to(host_device()),
                      .loss = [](const Tensor& theta, const Data& batch) {
                        return 0.5 * (batch.y - theta).square();
                      }};
  const BlackBoxFit first =
      fit(model, KlDivergence(), data, {.fit = {.epochs = 200, .learning_rate = 0.1}});
  CHECK_THAT(number(first.posterior->sample(2000).mean()), WithinAbs(number(y.sum()) / 25, 0.05));
  model.prior = FittedPrior(first.posterior->family());
  const Tensor chains =
      sample_nuts(model, data, {.chains = 16, .warmup = 100, .draws = 30}).draws.theta();
  CHECK_THAT(number(chains.mean()), WithinAbs(2 * number(y.sum()) / 49, 0.08));
}

TEST_CASE("A constant that comes from a device has arrived when it is read", "[device]") {
  const Tensor constant = values({1, 2});
  CHECK(detail::beside(constant, constant.to(host_device())).equal(constant));
}

TEST_CASE("A label that is no class is refused on a device too", "[device]") {
  const Data data = on_device(rows_for("bernoulli", 10));
  data.y[3].fill_(0.7);
  torch::nn::Sequential net = bayesian_network({3, 1});
  net->to(host_device(), f64);
  const Objective objective(net, NllLoss(BernoulliLikelihood()), KlDivergence(), {.rows = 10});
  CHECK_THROWS_WITH(fit(net, objective, data), ContainsSubstring("0.7"));
  CHECK_THROWS_WITH(objective->forward(forward(net, data.x), data.y), ContainsSubstring("0.7"));
}

TEST_CASE("A network's step waits for the device once", "[device]") {
  Settings settings = GENERATE(
      Settings{}, Settings{.likelihood = "bernoulli"}, Settings{.likelihood = "poisson"},
      Settings{.likelihood = "categorical"}, Settings{.divergence = {"renyi:2"}, .family = "full"},
      Settings{.divergence = {"wasserstein"}, .family = "full"});
  settings.hidden = {3};
  settings.batch_size = 2;
  settings.epochs = 1;
  const auto waits_for = [&](std::int64_t steps) {
    const Data data = rows_for(settings.likelihood, 2 * steps);
    const std::int64_t before = device_waits();
    Model::fit(data, settings, {.device = "host"});
    return device_waits() - before;
  };
  INFO(settings.likelihood << " " << settings.divergence[0]);
  waits_for(10);  // constants move once
  const std::int64_t few = waits_for(10);
  CHECK(waits_for(30) - few <= 20);
}

}  // namespace gvi::test
