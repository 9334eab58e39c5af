#include "test.hpp"

namespace gvi::test {
namespace {

Plan plan_of(const torch::nn::Sequential& net, const Loss& loss,
             const Divergence& divergence = KlDivergence()) {
  return make_plan(net, Objective(net, loss, divergence, {.rows = 100}), toy(100));
}

/// Gradient descent with momentum.
struct Momentum final : Optimiser {
  explicit Momentum(const OptimiserSetup& setup) : parameters(setup.parameters) {
    for (const auto& [name, value] : parameters)
      velocities.emplace_back("velocity." + name, torch::zeros_like(value));
  }
  void update(double rate, std::int64_t /*step*/) override {
    for (std::size_t i = 0; i < parameters.size(); ++i) {
      parameters[i].second.sub_(velocities[i].second.mul_(0.9).add_(parameters[i].second.grad()),
                                rate);
    }
  }
  NamedTensors state() const override { return velocities; }

  NamedTensors parameters;
  NamedTensors velocities;
};

/// A copy of `start` after a fit with a constant rate, as one vector.
Tensor fitted(const Objective& start, const Data& data, FitOptions options) {
  const Objective copy = std::dynamic_pointer_cast<ObjectiveImpl>(start->clone());
  options.schedule = constant_schedule;
  fit(std::dynamic_pointer_cast<torch::nn::SequentialImpl>(copy->network()), copy, data, options);
  return torch::nn::utils::parameters_to_vector(copy->parameters());
}

}  // namespace

TEST_CASE("The plan says what is fused, and why the rest is not", "[plan]") {
  const GaussianLikelihood noise;
  const Plan whole = plan_of(bayesian_network({3, 8, 1}), NllLoss(noise));
  CHECK(whole.describe() == "estimator moments, fused");
  CHECK(whole.cost == 32 * (4 * 8 + 9));

  const Plan parts = plan_of(bayesian_network({3, 8, 1}, {.family = low_rank(1)}), NllLoss(noise));
  CHECK_FALSE(parts.fused());
  CHECK_THAT(
      parts.describe(),
      ContainsSubstring("under autograd because the family is not mean-field; fused: the loss"));

  const Plan predictive = plan_of(bayesian_network({3, 8, 1}), PredictiveLoss(NllLoss(noise)));
  CHECK(predictive.draws == 16);
  CHECK(predictive.describe() == "estimator moments, fused");
  CHECK_THAT(
      plan_of(bayesian_network({3, 8, 8, 1}), PredictiveLoss(IntervalLoss(noise))).describe(),
      ContainsSubstring("fused; under autograd: the loss, because it has no formula"));

  const Plan gp = plan_of(deep_gp(toy(100).x, 1, {.inducing = 40}), NllLoss(noise));
  CHECK(gp.batch_size == 100);
  CHECK(std::ranges::count(gp.decisions, Decision{"a GP layer", ""}) == 1);
}

TEST_CASE("A loss of tensor operations is fused, unless it mixes rows or changes", "[plan]") {
  struct Shifted : LossModule<Shifted> {
    Tensor evaluate(const Tensor& f, const Targets& y) const override {
      const Tensor gaps = f - y.values - shift;
      return 50 * y.sum((mixes_rows ? gaps + gaps.mean(1, true) : gaps).square());
    }
    double shift = 0;
    bool mixes_rows = false;
  };
  const auto loss = std::make_shared<Shifted>();
  const torch::nn::Sequential net = bayesian_network({3, 8, 1});
  CHECK(plan_of(net, loss).fused());
  const Data data = toy(100);
  const auto shift_midway = [&](const std::vector<Epoch>& history, std::int64_t /*epochs*/) {
    if (history.size() == 50) loss->shift = 2;
    return true;
  };
  fit(net, Objective(net, loss, KlDivergence(), {.rows = 100}), data,
      {.epochs = 300, .on_epoch = shift_midway});
  CHECK(gap(predict(net, GaussianLikelihood(), data.x).mean().mean(), data.y.mean() + 2) < 0.05);
  loss->mixes_rows = true;
  CHECK_THAT(plan_of(net, loss).describe(), ContainsSubstring("under autograd: the loss"));
}

TEST_CASE("A fit follows its plan, and planning changes nothing", "[plan]") {
  const torch::nn::Sequential net(BayesLinear(3, 4), torch::nn::BatchNorm1d(4),
                                  torch::nn::Dropout(0.1), BayesLinear(4, 1));
  const Objective objective(net, NllLoss(GaussianLikelihood()), KlDivergence(), {.rows = 50});
  const Data data = toy(50);
  const Tensor generator = at::detail::getDefaultCPUGenerator().get_state();
  const Plan plan = make_plan(net, objective, data, {.epochs = 2});
  CHECK(at::detail::getDefaultCPUGenerator().get_state().equal(generator));
  CHECK(net->named_buffers()["1.running_mean"].eq(0).all().item<bool>());
  const FitSummary summary = fit(net, objective, data, {.epochs = 2});
  CHECK(summary.plan.describe() == plan.describe());
  CHECK(summary.plan.batch_size == plan.batch_size);
}

TEST_CASE("An optimiser of one's own steps as LibTorch's does, and resumes by name",
          "[optimiser]") {
  const Data data = toy(40);
  torch::nn::Sequential net = bayesian_network({3, 4, 1});
  const torch::ScalarType dtype = GENERATE(f32, f64);
  net->to(dtype);
  Objective objective(net, NllLoss(GaussianLikelihood()), KlDivergence(), {.rows = 40});
  FitOptions options{.epochs = 10, .batch_size = 40};
  const bool own = GENERATE(false, true);
  if (own)
    options.optimiser = [](const OptimiserSetup& setup) {
      return std::make_unique<Momentum>(setup);
    };
  const Tensor whole = fitted(objective, data, options);

  TrainingState state;
  FitOptions stopping = options;
  stopping.on_epoch = [](const auto& history, auto /*epochs*/) { return history.size() < 4; };
  stopping.on_checkpoint = [&](const TrainingState& saved) { state = saved; };
  fitted(objective, data, stopping);
  std::ranges::reverse(state.names);
  std::ranges::reverse(state.tensors);
  options.resume = state;
  CHECK(fitted(objective, data, options).equal(whole));
  if (own)
    CHECK_THROWS_WITH(fitted(objective, data, {.epochs = 10, .resume = state}),
                      ContainsSubstring("it has no adam.first"));

  std::unique_ptr<torch::optim::Optimizer> reference =
      std::make_unique<torch::optim::Adam>(objective->parameters(), 0.01);
  if (own)
    reference = std::make_unique<torch::optim::SGD>(objective->parameters(),
                                                    torch::optim::SGDOptions(0.01).momentum(0.9));
  for (int step = 0; step < 10; ++step) {
    reference->zero_grad();
    objective(forward(net, data.x.to(whole.dtype())), data.y).total.backward();
    reference->step();
  }
  CHECK(gap(torch::nn::utils::parameters_to_vector(objective->parameters()), whole) < 1e-4);
}

}  // namespace gvi::test
