#include "base/numerics.hpp"
#include "test.hpp"

namespace gvi::test {
namespace {

torch::nn::Sequential wide_posterior(const std::vector<std::int64_t>& widths,
                                     const FamilyFactory& family = mean_field()) {
  torch::nn::Sequential net = bayesian_network(widths, {.family = family, .initial_scale = 0.4});
  net->to(f64);
  shake(*net, 0.4);
  return net;
}

/// The mean and covariance of the first row's output.
std::pair<Tensor, Tensor> total_moments(const Latent& latent) {
  const Tensor draws = latent.mean.select(1, 0);
  const Tensor centred = draws - draws.mean(0);
  Tensor covariance = centred.t().mm(centred) / draws.size(0);
  if (latent.covariance.defined()) {
    const Tensor own = latent.covariance.select(1, 0).mean(0);
    covariance = covariance + (latent.correlated() ? own : own.diag());
  }
  return {draws.mean(0), covariance};
}

struct Difference : torch::nn::Module {
  Tensor forward(const Tensor& x) { return layer(x) - again(x); }
  BayesLinear layer =
      register_module("layer", BayesLinear(3, 1, BlockOptions{.initial_scale = 0.5}));
  BayesLinear again = register_module("again", layer);
};

struct OwnLayer : torch::nn::Module {
  Tensor forward(const Tensor& x) { return x * gain(); }
  RandomTensor gain =
      register_module("gain", RandomTensor(torch::ones({3}), BlockOptions{.initial_scale = 0.5}));
};

}  // namespace

TEST_CASE("ReLU moments match the reference integrals", "[nn]") {
  for (const Names& row : reference("relu.csv")) {
    CAPTURE(row);
    const double sd = std::stod(row[1]);
    const auto moments = [&](torch::ScalarType dtype) {
      return detail::relu_moments(values({std::stod(row[0])}).to(dtype),
                                  values({sd * sd}).to(dtype));
    };
    CHECK_THAT(number(moments(f64).first), WithinRel(std::stod(row[2]), 1e-8));
    CHECK_THAT(number(moments(f64).second), WithinRel(std::stod(row[3]), 1e-8));
    CHECK_THAT(number(moments(f32).first), WithinAbs(std::stod(row[2]), 1e-6 * sd));
    CHECK_THAT(number(moments(f32).second), WithinAbs(std::stod(row[3]), 1e-6 * sd * sd));
  }
  const Tensor at_kink = values({0, 1}).requires_grad_();
  CHECK(check_gradient(
      [&] {
        const auto [m, v] = detail::relu_moments(at_kink[0], at_kink[1]);
        return m + 2 * v;
      },
      {at_kink}));
}

TEST_CASE("Every estimator gives the output's mean and covariance", "[nn]") {
  using Widths = std::vector<std::int64_t>;
  const auto [widths, family] = GENERATE(
      std::pair(Widths{3, 1}, "full"), std::pair(Widths{3, 2}, "mean-field"),
      std::pair(Widths{3, 5, 1}, "mean-field"), std::pair(Widths{3, 5, 2}, "mean-field"),
      std::pair(Widths{3, 4, 4, 1}, "mean-field"), std::pair(Widths{3, 4, 1}, "low-rank:2"));
  CAPTURE(widths, family);
  const torch::nn::Sequential net = wide_posterior(widths, make_family(family));
  const torch::NoGradGuard no_grad;
  const Tensor x = randn({1, 3});
  const auto [mean, covariance] =
      total_moments(forward(net, x, {.estimator = Estimator::weights, .draws = 200'000}));
  const double size = number(covariance.max());
  for (const Estimator estimator : {Estimator::local, Estimator::moments}) {
    const auto [other_mean, other_covariance] =
        total_moments(forward(net, x, {.estimator = estimator, .draws = 200'000}));
    CHECK(gap(other_mean, mean) < 0.015 * std::sqrt(size));
    CHECK(gap(other_covariance, covariance) < 0.04 * size);
  }
}

TEST_CASE("Under a robust loss, moments fits as weights does", "[nn]") {
  const Data test = toy(2000);
  const Data train = toy(400);
  train.y.slice(0, 0, 40).add_(5);
  const auto nll = [&](const std::string& estimator) {
    const Model model = Model::fit(
        train,
        {.loss = "gamma:1.25", .family = "mean-field", .estimator = estimator, .epochs = 1500});
    return regression_metrics(model.predict(test.x, {.estimator = Estimator::weights}), test.y).nll;
  };
  CHECK_THAT(nll("moments"), WithinAbs(nll("weights"), 0.05));
}

TEST_CASE("A layer under two names counts once and keeps one draw", "[nn][pitfall]") {
  const auto net = std::make_shared<Difference>();
  const Objective objective(net, AbsoluteLoss(), KlDivergence(), {.rows = 1});
  CHECK_THAT(number(objective->divergence()),
             WithinRel(number(KlDivergence()(net->layer->block)), 1e-6));
  CHECK(objective->parameters().size() == 2);
  const Tensor x = torch::randn({4, 3});
  CHECK(number(forward(net, x, {.draws = 3}).mean.abs().max()) == 0);
  CHECK(number(net->forward(x).abs().min()) > 0);
  CHECK_THROWS_WITH(forward(net, x, {.estimator = Estimator::local}),
                    ContainsSubstring("used twice"));

  const BayesLinear square(1, 1, BlockOptions{.initial_scale = 1});
  square->block->family()->assign(
      {.mean = torch::zeros({1, 2}), .log_scale = torch::tensor({{0.0, -20.0}})});
  CHECK(number(forward(torch::nn::Sequential(square, square), torch::ones({1, 1}), {.draws = 50})
                   .mean.min()) > -1e-6);
}

TEST_CASE("Any module that registers a random tensor is a Bayesian layer", "[nn]") {
  const torch::nn::Sequential net(std::make_shared<OwnLayer>(), torch::nn::Identity());
  const Tensor x = torch::ones({2, 3});
  CHECK_THAT(number(forward(net, x, {.draws = 2000}).mean.std()), WithinAbs(0.5, 0.02));
  CHECK(forward(net, x, {.estimator = Estimator::mean}).mean.equal(x.unsqueeze(0)));
}

TEST_CASE("An all-zero row through layers with no bias has finite gradients", "[nn][pitfall]") {
  const Estimator estimator = GENERATE(Estimator::local, Estimator::moments);
  const torch::nn::Sequential net(BayesLinear(torch::nn::LinearOptions(2, 3).bias(false)),
                                  torch::nn::ReLU(),
                                  BayesLinear(torch::nn::LinearOptions(3, 1).bias(false)));
  const Latent output = forward(net, torch::zeros({2, 2}), {.estimator = estimator});
  CHECK(flat_gradient(NllLoss(LaplaceLikelihood())(output, torch::ones({2})), net->parameters())
            .isfinite()
            .all()
            .item<bool>());
}

}  // namespace gvi::test
