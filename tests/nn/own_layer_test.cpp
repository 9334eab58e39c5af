#include "test.hpp"

namespace gvi::test {
namespace {

struct DrawnProduct : BayesLayer<DrawnProduct> {
  using BayesLayer::BayesLayer;
  Tensor output(const Tensor& x, const Tensor& w) const override { return x.mm(w); }
};

struct Product : BayesLayer<Product> {
  using BayesLayer::BayesLayer;
  Tensor output(const Tensor& x, const Tensor& w) const override { return x.mm(w); }
  std::pair<Tensor, Tensor> moments(const Tensor& x, const Tensor& mean,
                                    const Tensor& variance) const override {
    return {x.mm(mean), x.square().mm(variance)};
  }
};

}  // namespace

TEST_CASE("A layer of one's own gives what the built-in one does, under every estimator", "[nn]") {
  const BlockOptions options{.initial_scale = 0.3};
  const BayesLinear linear(torch::nn::LinearOptions(3, 4).bias(false), options);
  const BayesLinear last(4, 1, options);
  const torch::nn::Sequential built_in(linear, torch::nn::Tanh(), last);
  const torch::nn::Sequential own(std::make_shared<Product>(linear->block->mean(), options),
                                  torch::nn::Tanh(), last);
  const auto copy = std::dynamic_pointer_cast<torch::nn::SequentialImpl>(own->clone());
  const Tensor x = torch::randn({5, 3});
  const Estimator estimator =
      GENERATE(Estimator::weights, Estimator::local, Estimator::moments, Estimator::mean);
  const auto result = [&](const Network& net) {
    const RandomScope scope(1);
    const Tensor f = forward(net, x, {.estimator = estimator, .draws = 3}).mean;
    return torch::cat({f.flatten(), flat_gradient(f.square().sum(), {net.ptr()->parameters()[0]})});
  };
  CHECK(gap(result(own), result(built_in)) < 1e-5);
  CHECK(result(copy).equal(result(own)));
}

TEST_CASE("A layer that can only be drawn leaves the others their estimator", "[nn]") {
  const torch::nn::Sequential net(std::make_shared<DrawnProduct>(torch::eye(3)), BayesLinear(3, 16),
                                  torch::nn::ReLU(), BayesLinear(16, 1));
  const GaussianLikelihood noise;
  const Objective objective(net, NllLoss(noise), KlDivergence(), {.rows = 400});
  const FitSummary summary = fit(net, objective, toy(400), {.epochs = 60});
  CHECK((summary.plan.estimator == Estimator::moments));
  CHECK(std::ranges::count(summary.plan.decisions, Decision{"the last two layers", ""}) == 1);
  const Data test = toy(200);
  CHECK(regression_metrics(predict(net, noise, test.x), test.y).rmse < 0.25);
}

}  // namespace gvi::test
