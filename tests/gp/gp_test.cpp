#include "test.hpp"

namespace gvi::test {
namespace {

/// Not positive definite, by `deficit`.
struct DeficientKernel : KernelModule<DeficientKernel> {
  explicit DeficientKernel(double deficit) : deficit(deficit) {}
  Tensor forward(const Tensor& x, const Tensor& z) const override {
    return x.mm(z.t()) - deficit * (x.unsqueeze(1) == z).all(2);
  }
  Tensor diagonal(const Tensor& x) const override { return x.square().sum(1); }
  double deficit;
};

FitSummary fit_briefly(const torch::nn::Sequential& net, const Data& data,
                       const std::string& divergence = "kl") {
  const Objective objective(net, NllLoss(GaussianLikelihood()), make_divergence(divergence),
                            {.rows = data.x.size(0)});
  return fit(net, objective, data, {.epochs = 40});
}

}  // namespace

TEST_CASE("Kernels follow their formulas", "[gp]") {
  const double r = 2.5;  // (3, 4) at lengthscale 2
  const auto [name, expected] = GENERATE_COPY(
      std::pair("rbf", std::exp(-r * r / 2)), std::pair("matern12", std::exp(-r)),
      std::pair("matern32", (1 + std::sqrt(3) * r) * std::exp(-std::sqrt(3) * r)),
      std::pair("matern52", (1 + std::sqrt(5) * r + 5 * r * r / 3) * std::exp(-std::sqrt(5) * r)));
  const Kernel kernel = make_kernel(name)(2, {.lengthscale = 2, .variance = 3});
  const Tensor x = values({1, 1, 4, 5}).view({2, 2});
  CHECK_THAT(number(kernel->forward(x, x)[0][1]), WithinRel(3 * expected, 1e-12));
  CHECK(gap(kernel->forward(x, x).diagonal(), kernel->diagonal(x)) < 1e-6);
}

TEST_CASE("With inducing points at the data, one layer is the exact GP", "[gp]") {
  const std::string name = GENERATE("rbf", "matern12", "matern32", "matern52");
  CAPTURE(name);
  const Data data = toy(40);
  const Kernel kernel = make_kernel(name)(3, {.lengthscale = 1.5, .variance = 2, .learn = false});
  const oracle::GpRegression exact(kernel, data.x, data.y, 0.09);
  const Tensor gram = kernel->forward(data.x, data.x) + 0.09 * torch::eye(40, f64);
  CHECK_THAT(exact.log_evidence(), WithinAbs(-0.5 * number(data.y.dot(gram.inverse().mv(data.y)) +
                                                           (2 * M_PI * gram).logdet()),
                                             1e-8));

  const GpLayer layer(data.x, 1, GpLayerOptions{.kernel = kernel, .jitter = 1e-10});
  layer->block->family()->assign(exact.whitened_posterior(data.x, 1e-10));
  const Tensor x = randn({20, 3});
  const Latent output = forward(layer, x);
  CHECK(gap(output.mean.flatten(), exact.mean(x)) < 1e-5);
  CHECK(gap(output.covariance.flatten(), exact.variance(x)) < 1e-5);
  const Objective objective(layer, NllLoss(GaussianLikelihood(NoiseOptions{.scale = 0.3})),
                            KlDivergence(), {.rows = 40});
  CHECK_THAT(40 * number(objective->forward(forward(layer, data.x), data.y).total),
             WithinAbs(-exact.log_evidence(), 1e-5));
}

TEST_CASE("A fit moves a layer's kernel and, unless they are fixed, its inducing points", "[gp]") {
  const Data data = toy(30);
  const Tensor start = inducing_points(data.x, 5);
  const bool learn = GENERATE(false, true);
  const GpLayer layer(start, 1, GpLayerOptions{.learn_inducing = learn});
  fit(layer, Objective(layer, NllLoss(GaussianLikelihood()), KlDivergence(), {.rows = 30}), data,
      {.epochs = 5});
  CHECK(layer->inducing().equal(start) == !learn);
  CHECK(number(layer->kernel().as<StationaryKernel>()->log_lengthscale.abs().min()) > 0);
}

TEST_CASE("A deep GP's objective passes the gradient checker", "[gp]") {
  const Data data = toy(8);
  const torch::nn::Sequential net =
      deep_gp(data.x, 1, {.inducing = 3, .width = 2, .kernel = make_kernel("matern32")});
  Objective objective(net, GammaLoss(GaussianLikelihood(), 1.25),
                      {RenyiDivergence(0.5), BetaDivergence(1.25)},
                      {.rows = 8, .divergence_weight = {0.5, 2}});
  shake(*objective, 0.1);
  CHECK(check_gradient([&] { return objective(forward(net, data.x, {.draws = 2}), data.y).total; },
                       objective->parameters())
            .report()
            .empty());
  const auto blocks = objective->blocks();
  CHECK(gap(8 * objective->divergence(), 0.5 * RenyiDivergence(0.5)(blocks[0].tensor) +
                                             2 * BetaDivergence(1.25)(blocks[1].tensor)) < 1e-12);
}

TEST_CASE("Rényi 2 trains from the prior, at the edge of its domain", "[gp]") {
  const Data data = toy(60);
  const FitSummary summary =
      fit_briefly(deep_gp(data.x, 1, {.inducing = 20, .inner_scale = 1}), data, "renyi:2");
  for (const char* code : {"retry", "jitter"})
    CHECK(std::ranges::count(summary.messages, code, &Message::code) == 0);
  CHECK(summary.history.back().total() < summary.history.front().total());
}

TEST_CASE("Degenerate kernel matrices train, and a true failure is located", "[gp][pitfall]") {
  const Data data = toy(30);
  data.x.select(1, 2).fill_(1);
  const Tensor doubled = data.x.slice(0, 0, 5).repeat({2, 1});
  const auto layer = [&](const Kernel& kernel) {
    return GpLayer(doubled, 1, GpLayerOptions{.kernel = kernel});
  };
  for (const double lengthscale : {1.0, 1e8}) {
    const FitSummary summary = fit_briefly(
        torch::nn::Sequential(layer(RbfKernel(3, KernelOptions{.lengthscale = lengthscale}))),
        data);
    CHECK(summary.history.back().total() < summary.history.front().total());
  }
  const FitSummary raised =
      fit_briefly(torch::nn::Sequential(layer(std::make_shared<DeficientKernel>(1e-4))), data);
  REQUIRE(std::ranges::count_if(raised.messages,
                                [](const Message& m) { return m.text.starts_with("GP"); }) == 1);
  CHECK_THAT(raised.messages[0].text, ContainsSubstring("GP layer 1 needed a jitter of 0.001"));
  CHECK_THROWS_WITH(fit_briefly(torch::nn::Sequential(torch::nn::Identity(),
                                                      layer(std::make_shared<DeficientKernel>(1))),
                                data),
                    ContainsSubstring("step 1: layer 2") && ContainsSubstring("jitter up to 0.01"));
}

TEST_CASE("Shifting inputs by 1e9 changes nothing beyond rounding", "[gp][pitfall]") {
  const Data data = toy(30);
  const Kernel kernel = make_kernel(GENERATE("rbf", "matern32"))(3, {});
  CHECK(gap(kernel->forward(data.x + 1e9, data.x + 1e9), kernel->forward(data.x, data.x)) < 1e-6);
  const auto mean = [&](double shift) {
    return Model::fit({data.x + shift, data.y}, {.model = "dgp", .inducing = 8, .epochs = 10})
        .predict(data.x + shift)
        .mean();
  };
  CHECK(gap(mean(1e9), mean(0)) < 1e-4);
}

TEST_CASE("At the inducing points, gradients are finite and variances are not negative",
          "[gp][pitfall]") {
  const Tensor x = randn({25, 2}).to(GENERATE(f32, f64));
  const GpLayer layer(x, 1,
                      GpLayerOptions{.kernel = make_kernel(GENERATE("rbf", "matern12", "matern32",
                                                                    "matern52"))(2, {}),
                                     .initial_scale = 1e-8});
  shake(*layer->block, 0.1);
  const Latent output = forward(layer, x);
  CHECK(number(output.covariance.min()) >= 0);
  CHECK(flat_gradient(output.sample(1).sum(), layer->parameters()).isfinite().all().item<bool>());
}

TEST_CASE("Inducing points ignore row order, and are capped with a notice", "[gp][pitfall]") {
  const Data data = toy(200);
  CHECK(inducing_points(data.x, 12)
            .equal(inducing_points(data.x.index_select(0, data.y.argsort()), 12)));
  const auto rmse = [&](const Tensor& order) {
    const Model model = Model::fit(
        {data.x.index_select(0, order), data.y.index_select(0, order)},
        {.model = "dgp", .layers = 1, .inducing = 15, .epochs = 100, .learning_rate = 0.05});
    return regression_metrics(model.predict(data.x), data.y).rmse;
  };
  CHECK_THAT(rmse(data.y.argsort()), WithinRel(rmse(torch::arange(200)), 0.02));

  std::string log;
  const Model model = Model::fit({data.x.sign(), data.y}, {.model = "dgp", .epochs = 1},
                                 {.on_message = [&](const Message& m) { log += m.sentence(); }});
  CHECK(model.settings().inducing == 8);
  CHECK_THAT(log, ContainsSubstring("only 8 distinct rows"));
}

}  // namespace gvi::test
