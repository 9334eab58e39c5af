#include "program.hpp"

namespace {

struct Shift : gvi::BayesLayer<Shift> {
  Shift() : BayesLayer(torch::zeros({1})) {}
  Tensor output(const Tensor& x, const Tensor& shift) const override { return x + shift; }
};

struct HalfSquare : gvi::FormulaDivergence<HalfSquare> {
  auto formula(const auto& x) const { return square(x.shift) / 2 + square(x.log_ratio); }
};

gvi::Data line() {
  const Tensor x = torch::linspace(-1, 1, 40).unsqueeze(1);
  return {x, 2 * x + 0.1 * torch::randn({40, 1})};
}

}  // namespace

void use_modules() {
  const gvi::Data data = line();
  auto net = gvi::make_bayesian(torch::nn::Linear(1, 1), [](gvi::ParameterChoice& p) {
    p.random = p.name == "weight";
    p.block.prior = gvi::centred_prior(p.value, 3);
  });
  expect(net->block("weight")->shape().size() == 2 && !net->describe().empty() && net->module());
  const gvi::Likelihood noise = gvi::make_likelihood("gaussian", {.fixed_sd = 0.1});
  gvi::Objective objective(net, gvi::NllLoss(noise), gvi::KlDivergence(), {.rows = 40});
  const gvi::FitOptions options{.epochs = 1000,
                                .optimiser = gvi::natural_gradient(),
                                .divergence_schedule = gvi::warm_up(0.1),
                                .weights = torch::ones({40}),
                                .validation = data,
                                .patience = 100};
  const gvi::Plan plan = gvi::make_plan(net, objective, data, options);
  const gvi::FitSummary summary = gvi::fit(net, objective, data, options);
  expect(summary.plan.decisions == plan.decisions &&
         summary.best_epoch <= std::ssize(summary.validation_scores));

  gvi::NaturalGradient optimiser(objective, {.learning_rate = 1e-4, .steps = 10});
  objective->weighted(net(data.x), data.y, options.weights).total.backward();
  optimiser.step();
  const Tensor factors = gvi::calibrate(net, noise, data);
  expect(near(gvi::predict_calibrated(net, noise, data.x, factors).mean() - 2 * data.x, 0, 0.3));
  expect(gvi::predict_joint(net, noise, {.draws = 3}).targets(data.x, 1).size(0) == 3);

  const torch::nn::Sequential own(std::make_shared<Shift>());
  const gvi::Objective other(own, gvi::NllLoss(noise), std::make_shared<HalfSquare>(),
                             {.rows = 40});
  for (const gvi::OptimiserFactory& factory :
       {gvi::adam(), gvi::torch_optimiser<torch::optim::SGD>(torch::optim::SGDOptions(1e-4))})
    expect(gvi::fit(own, other, data, {.epochs = 2, .optimiser = factory}).history.size() == 2);
}

void use_samplers() {
  const gvi::Data data = line();
  const auto net = gvi::bayesian_network({1, 1}, {.prior = gvi::LearnedScalePrior(1, 1)});
  const gvi::GaussianLikelihood noise;
  const gvi::Objective objective(net, gvi::NllLoss(noise), gvi::KlDivergence(), {.rows = 40});
  const gvi::SampleSummary summary =
      gvi::sample_network(net, objective, data, {.chains = 2, .steps = 500});
  const gvi::NetworkDraws& draws = summary.draws;
  expect(near(gvi::predict(net, noise, draws, data.x).mean() - 2 * data.x, 0, 0.3));
  expect(gvi::predict_joint(net, noise, draws).function(data.x).size(1) == 40);

  const gvi::BlackBoxModel model = gvi::named_model(
      [](gvi::Parameters& p) {
        p.derive("twice", 2 * p.add("slope", gvi::dist::normal(0, 5).above(0)));
      },
      [](const gvi::Parameters& p, const gvi::Data& rows) {
        return 50 * (rows.y.t() - p["slope"] * rows.x.t()).square();
      });
  const gvi::NutsFit sampled =
      gvi::sample_nuts(model, data, {.chains = 2, .warmup = 100, .draws = 100});
  expect(near(sampled.draws["twice"].mean(), 4, 0.3) &&
         near(gvi::diagnose(sampled.draws.values()).r_hat, 1, 0.2));
  expect(sampled.draws.names().size() == 2 && !sampled.draws.csv().empty() &&
         !sampled.draws.describe().empty());
  expect(gvi::sample_particles(model, data, {.particles = 4, .steps = 20}).theta().size(0) == 4);
  gvi::discrepancy_vi::fit_wasserstein(model, sampled.draws.theta(), {.fit = {.epochs = 2}});
}

void use_gps() {
  const Tensor x = line().x;
  const gvi::Kernel kernel =
      gvi::Kernel(gvi::LinearKernel(1)) +
      gvi::on_columns(gvi::PeriodicKernel(1, 2), {0}) * gvi::RationalQuadraticKernel(1);
  expect(kernel->random_features(x.unsqueeze(0), 8).size(1) == 40);
  const torch::nn::Sequential net(gvi::GpLayer(gvi::inducing_points(x, 4), 1));
  expect(net->at<gvi::GpLayerImpl>(0).joint_moments(x).second.size(2) == 40);
  expect(gvi::carry_over(net, x + 5, 2) == 2);
  expect(gvi::predict_joint(net, gvi::GaussianLikelihood()).covariance(x, true).size(1) == 40);
}
