#include "test.hpp"

namespace gvi::test {
namespace {

/// The largest gap between the draws' covariance and `expected`, in standard errors.
double covariance_error(const Tensor& draws, const Tensor& mean, const Tensor& expected) {
  const Tensor gaps = draws - mean;
  const Tensor products = gaps.unsqueeze(2) * gaps.unsqueeze(1);
  return number(((products.mean(0) - expected) / products.std(0)).abs().max()) *
         std::sqrt(draws.size(0));
}

struct Featureless : KernelModule<Featureless> {
  Tensor forward(const Tensor& x, const Tensor& z) const override { return x.mm(z.t()); }
  Tensor diagonal(const Tensor& x) const override { return x.square().sum(1); }
};

}  // namespace

TEST_CASE("More kernels follow their formulas", "[gp]") {
  const Tensor x = values({1, 1, 4, 5}).view({2, 2});
  const auto periodic = [](double d) {
    return std::exp(-2 * std::pow(std::sin(M_PI * d / 7), 2) / 4);
  };
  const auto [name, expected] = GENERATE_COPY(
      std::pair("rational-quadratic", 3 / (1 + 6.25 / 2)), std::pair("linear", 3 * (1 + 9.0 / 4)),
      std::pair("periodic:7", 3 * periodic(3) * periodic(4)),
      std::pair("rbf[2]", 3 * std::exp(-4.0)),
      std::pair("linear + rbf*periodic:7",
                9.75 + 9 * std::exp(-3.125) * periodic(3) * periodic(4)));
  CAPTURE(name);
  const Kernel kernel = make_kernel(name)(2, {.lengthscale = 2, .variance = 3}).clone();
  CHECK_THAT(number(kernel->forward(x, x)[0][1]), WithinRel(expected, 1e-12));
  CHECK(gap(kernel->forward(x, x).diagonal(), kernel->diagonal(x)) < 1e-9);
}

TEST_CASE("A kernel's formula is checked", "[gp]") {
  for (const char* formula : {"", "rbf+", "(rbf)", "rbf[]", "rbf[1", "rbf rbf"})
    CHECK_THROWS_WITH(make_kernel(formula), ContainsSubstring("joined by + and *"));
  CHECK_THROWS_WITH(make_kernel("rbf+cosy"), ContainsSubstring("periodic:P"));
  CHECK_THROWS_WITH(Model::fit(toy(20), {.model = "dgp", .kernel = "rbf[age]"}),
                    ContainsSubstring("1, 2, 3"));
}

TEST_CASE("One layer's joint covariance and function draws are the exact GP's", "[gp][joint]") {
  const std::string name = GENERATE("rbf", "matern12", "matern52", "rational-quadratic",
                                    "linear+rbf[1]*periodic:3[2,3]");
  CAPTURE(name);
  const Data data = toy(12);
  const Kernel kernel = make_kernel(name)(3, {.lengthscale = 1.5, .variance = 2, .learn = false});
  const oracle::GpRegression exact(kernel, data.x, data.y, 0.09);
  const GpLayer layer(data.x, 1, GpLayerOptions{.kernel = kernel, .jitter = 1e-10});
  layer->block->family()->assign(exact.whitened_posterior(data.x, 1e-10));
  const Tensor near = data.x.slice(0, 0, 3) + 0.1 * randn({3, 3});
  const Tensor x = torch::cat({near, 6 + 0.5 * randn({2, 3}), -6 + randn({1, 3})});
  const Tensor cross = kernel->forward(x, data.x);
  const Tensor gram = kernel->forward(data.x, data.x) + 0.09 * torch::eye(12, f64);
  const Tensor expected = kernel->forward(x, x) - cross.mm(gram.inverse()).mm(cross.t());

  const Joint joint =
      predict_joint(layer, GaussianLikelihood(NoiseOptions{.scale = 0.3}), {.draws = 1500});
  CHECK(gap(joint.covariance(x)[0], expected) < 1e-6);
  const Tensor noisy = expected + 0.09 * torch::eye(6, f64);
  CHECK(gap(joint.covariance(x, true)[0], noisy) < 1e-6);
  CHECK(covariance_error(joint.function(x).squeeze(2), exact.mean(x), expected) < 4);
  if (name == "rbf") CHECK(covariance_error(joint.targets(x).squeeze(2), exact.mean(x), noisy) < 4);
}

TEST_CASE("A deep GP's draws are functions, with predict's marginals", "[gp][joint]") {
  const Data data = toy(30);
  const auto net = deep_gp(data.x, 1, {.inducing = 8, .inner_scale = 0.5});
  shake(*net, 0.3);
  const GaussianLikelihood noise;
  const Tensor x = 1.5 * randn({4, 3});
  const Predictive marginals = predict(net, noise, x, {.draws = 20'000});
  const Joint joint = predict_joint(net, noise, {.draws = 2000});
  const Tensor draws = joint.function(x);
  CHECK(number(((draws.mean(0) - marginals.mean()) / marginals.model_sd()).abs().max()) <
        4 / std::sqrt(2000));
  CHECK(gap(draws.std(0) / marginals.model_sd(), torch::ones({1})) < 0.07);
  CHECK(gap(joint.covariance(x)[0].diagonal().sqrt() / marginals.model_sd().flatten(),
            torch::ones({1})) < 0.07);
}

TEST_CASE("Every model's draw is the same function on any rows, and has its gradient", "[joint]") {
  const Settings settings =
      GENERATE(Settings{.model = "dgp", .inducing = 6},
               Settings{.hidden = {5}, .ensemble = 3, .calibrate = true},
               Settings{.hidden = {5}, .likelihood = "student-t:5", .family = "unrestricted:2"},
               Settings{.hidden = {5}, .likelihood = "mixture:2"});
  Settings brief = settings;
  brief.epochs = 10;
  brief.dtype = "float64";
  const Joint joint = Model::fit(toy(40), brief).predict_joint({.draws = 5});
  const Tensor x = randn({300, 3});
  const Tensor all = joint.function(x);
  CHECK(gap(joint.function(x.slice(0, 290)), all.slice(1, 290)) < 1e-7);
  CHECK(number(all.std(0).min()) > 0);

  const Tensor at = x.slice(0, 0, 2).clone().requires_grad_();
  const Tensor step = 1e-6 * randn({2, 3});
  const std::vector<std::function<Tensor(const Tensor&)>> results{
      [&](const Tensor& t) { return joint.function(t); },
      [&](const Tensor& t) { return joint.targets(t); },
      [&](const Tensor& t) { return joint.covariance(t, true); }};
  for (const auto& result : results) {
    const double slope = number(flat_gradient(result(at).sum(), {at}).dot(step.flatten()));
    CHECK_THAT(
        slope,
        WithinAbs(number((result(at.detach() + step) - result(at.detach() - step)).sum()) / 2,
                  1e-9));
  }
}

TEST_CASE("New targets follow the predictive, whatever the likelihood", "[joint]") {
  const std::string likelihood = GENERATE("heteroscedastic", "laplace", "mixture:2", "poisson",
                                          "negative-binomial", "categorical");
  CAPTURE(likelihood);
  Data data = toy(60);
  data.y = (2 * data.y).abs().floor().clamp_max(2);
  const Model model =
      Model::fit(data, {.model = "linear", .likelihood = likelihood, .ensemble = 2, .epochs = 50});
  const Tensor x = randn({3, 3});
  const Tensor draws = model.predict_joint({.draws = 4000}).targets(x);
  const Predictive predictive = model.predict(x, {.draws = 2000});
  CHECK(number(((draws.mean(0) - predictive.mean()) / predictive.sd()).abs().max()) < 0.07);
  CHECK(gap(draws.std(0) / predictive.sd(), torch::ones({1})) < 0.08);
}

TEST_CASE("A layer's own forward draws one function, unless it is training", "[gp][joint]") {
  GpLayer layer(randn({5, 1}) / 3, 1);
  layer->eval();
  const Tensor x = values({5, 5.0001, -5}).view({3, 1});
  std::vector<Tensor> draws(400);
  for (Tensor& draw : draws) draw = layer(x).detach();
  const Tensor correlation = torch::cat(draws, 1).corrcoef();
  CHECK(number(correlation[0][1]) > 0.9999);
  CHECK(std::abs(number(correlation[0][2])) < 0.2);

  const GpLayer own(randn({1, 1}), 1, GpLayerOptions{.kernel = std::make_shared<Featureless>()});
  CHECK_THROWS_WITH(predict_joint(own, {}).function(x), ContainsSubstring("random_features"));
  CHECK(predict_joint(own, {}).covariance(x).size(1) == 3);
}

}  // namespace gvi::test
