#include <ATen/autocast_mode.h>

#include "test.hpp"

namespace gvi::test {
namespace {

struct Autocast {
  Autocast() { at::autocast::set_autocast_enabled(at::kCPU, true); }
  ~Autocast() {
    at::autocast::set_autocast_enabled(at::kCPU, false);
    at::autocast::clear_cache();
  }
  Autocast(const Autocast&) = delete;
  Autocast& operator=(const Autocast&) = delete;
};

}  // namespace

TEST_CASE("Validating under InferenceMode leaves nothing that spoils a later fit", "[modes]") {
  const Data data = toy(60);
  const Tensor y = (data.y > 0).to(f64);
  const torch::nn::Sequential net = deep_gp(data.x, 1, {.inducing = 8});
  const BernoulliLikelihood likelihood;
  const Objective objective(net, NllLoss(likelihood), KlDivergence(), {.rows = 60});
  {
    const c10::InferenceMode mode;
    objective->forward(forward(net, data.x), y);
    predict(net, likelihood, data.x);
  }
  fit(net, objective, {data.x, y}, {.epochs = 60, .learning_rate = 0.05});
  CHECK(classification_metrics(predict(net, likelihood, data.x), y).accuracy > 0.85);
}

TEST_CASE("Under autocast a Bayesian module draws afresh, and gets gradients", "[modes]") {
  auto net =
      make_bayesian(torch::nn::Linear(3, 2), [](ParameterChoice& p) { p.block.initial_scale = 1; });
  const Tensor x = torch::ones({1, 3});
  const Autocast autocast;
  net(x).sum().backward();
  CHECK(net->block("weight")->family()->mean().grad().eq(1).all().item<bool>());
  const torch::NoGradGuard no_grad;
  const Tensor first = net(x);
  CHECK(first.scalar_type() == torch::kBFloat16);
  CHECK(gap(first, net(x)) > 0.01);
}

TEST_CASE("A posterior in half precision is refused", "[modes]") {
  torch::nn::Sequential net = bayesian_network({3, 4, 1});
  const Objective objective(net, NllLoss(GaussianLikelihood()), KlDivergence(), {.rows = 20});
  net->to(GENERATE(torch::kBFloat16, torch::kHalf));
  CHECK_THROWS_WITH(fit(net, objective, toy(20)), ContainsSubstring("autocast"));
}

TEST_CASE("Under autocast the posterior and the divergence stay in float32", "[modes]") {
  const Data data = toy(300);
  const Tensor x = data.x.to(f32);
  const torch::nn::Sequential net(torch::nn::Linear(3, 16), torch::nn::Tanh(), BayesLinear(16, 1));
  const GaussianLikelihood likelihood;
  const Objective objective(net, NllLoss(likelihood), KlDivergence(), {.rows = 300});
  const Tensor plain = objective->forward(forward(net, x), data.y).divergence;
  {
    const Autocast autocast;
    CHECK(objective->forward(forward(net, x), data.y).divergence.equal(plain));
    fit(net, objective, {x, data.y}, {.epochs = 60, .learning_rate = 0.03});
  }
  CHECK(number(likelihood->scale()) < 0.16);
  CHECK(regression_metrics(predict(net, likelihood, x), data.y).rmse < 0.15);
}

TEST_CASE("A seeded draw keeps requires_grad", "[modes]") {
  const RandomScope scope(1);
  CHECK(normal({3}, torch::requires_grad()).requires_grad());
}

TEST_CASE("Classification metrics refuse logits, and labels that are no class", "[modes]") {
  const Tensor logits = 3 * randn({5, 2});
  CHECK_THROWS_WITH(classification_metrics(logits, torch::zeros({5})),
                    ContainsSubstring("softmax"));
  CHECK_THROWS_WITH(classification_metrics(logits.softmax(1), torch::full({5}, 0.7)),
                    ContainsSubstring("0.7"));
}

}  // namespace gvi::test
