#include "program.hpp"

namespace {

namespace nn = torch::nn;

/// A layer of the program's own.
struct Gain : nn::Module {
  Tensor forward(const Tensor& x) { return x * gain->forward(); }
  gvi::RandomTensor gain = register_module("gain", gvi::RandomTensor(torch::ones({1})));
};

void use_layers() {
  gvi::BayesLinear linear(nn::LinearOptions(2, 3).bias(true), gvi::BlockOptions{});
  expect(linear->inputs() == 2 && linear->outputs() == 3 && linear->has_bias());
  expect(linear->weight_mean().sizes() == linear->weight_variance().sizes());
  expect(linear->bias_mean().size(0) == linear(torch::ones({1, 2})).size(1));
  expect(gvi::BayesLinear(nn::Linear(2, 3))->block->mean().numel() == 9);
  expect(gvi::BayesConv1d(1, 2, 3)->forward(torch::ones({1, 1, 3})).numel() == 2);
  expect(gvi::BayesConv2d(nn::Conv2dOptions(1, 2, 3))->block->mean().numel() == 20);
  expect(gvi::BayesConv2d(gvi::BayesConvImpl<2>::Ordinary(1, 2, 3))->block->mean().numel() == 20);
  expect(gvi::BayesEmbedding(4, 2)->forward(torch::ones({3}, torch::kLong)).numel() == 6);
  expect(gvi::BayesEmbedding(nn::Embedding(4, 2))->block->mean().numel() == 8);

  const nn::Sequential plain(nn::Linear(2, 2), nn::Linear(2, 1));
  expect(gvi::random_tensors(gvi::to_bayesian(plain)).size() == 2);
  expect(gvi::random_tensors(gvi::to_bayesian(plain, gvi::Convert::all_layers, {})).size() == 2);
  expect(gvi::random_tensors(gvi::to_bayesian(plain, gvi::Convert::last_layer).ptr()).size() == 1);

  const Tensor x = gvi::normal({20, 2});
  gvi::GpLayer layer(gvi::inducing_points(x, 4), 1,
                     gvi::GpLayerOptions{gvi::RbfKernel(2), gvi::full_covariance(),
                                         gvi::GaussianPrior(), 1, Tensor(), true, 1e-6});
  expect(layer(x).size(0) == 20 && layer->kernel() && layer->inducing().size(0) == 4);
  expect(layer->raised_jitter() == 0);
  const gvi::DeepGpOptions deep{2, 4, 0, {}, gvi::full_covariance(), gvi::GaussianPrior(), 0.03};
  expect(gvi::deep_gp(x, 1, deep)->size() == 2);

  const gvi::Network own = std::make_shared<Gain>();
  expect(own.ptr() && own(x).sizes() == x.sizes());
  for (const gvi::Estimator estimator :
       {gvi::Estimator::automatic, gvi::Estimator::weights, gvi::Estimator::local,
        gvi::Estimator::moments, gvi::Estimator::mean}) {
    expect(gvi::forward(own, x, gvi::ForwardOptions{estimator, 1, false, true}).mean.dim() == 3);
  }
}

void use_predictions(const gvi::Predictive& p, const Tensor& y) {
  expect(near(p.variance() - p.model_variance() - p.noise_variance(), 0));
  expect(near(p.sd().square() - p.model_sd().square() - p.noise_sd().square(), 0));
  const auto [lower, upper] = p.interval(0.9);
  expect(near(p.cdf(lower), 0.05) && upper.allclose(p.quantile(0.95)));
  expect(p.log_density(y).sizes() == p.square_integral().sizes() && p.crps(y).dim() == 2);
  const gvi::Predictive moved =
      gvi::Predictive::mixture({p, p}).rescaled(torch::ones({1}), torch::ones({1}));
  expect(near(moved.mean() - p.mean(), 1));
  const auto [rows, rmse, mae, nll, crps, coverage, width] = gvi::regression_metrics(p, y, 0.9);
  expect(gvi::RegressionMetrics{rows, rmse, mae, nll, crps, coverage, width}.rmse < 0.3);

  const gvi::Predictive classes(*gvi::CategoricalLikelihood(2), torch::zeros({1, 2}), 8);
  expect(near(classes.entropy(), std::log(2.0)) && near(classes.mutual_information(), 0));
  const auto [count, accuracy, surprise, brier, ece] =
      gvi::classification_metrics(classes, torch::zeros({1}));
  expect(gvi::ClassificationMetrics{count, accuracy, surprise, brier, ece}.brier ==
         gvi::classification_metrics(classes.probabilities(), torch::zeros({1})).brier);
}

void use_fit(const gvi::Data& data) {
  const auto& [x, y] = data;
  const nn::Sequential net = gvi::bayesian_network({2, 8, 1}, {});
  const gvi::GaussianLikelihood noise;
  gvi::Objective objective(net, gvi::NllLoss(noise), gvi::KlDivergence(),
                           gvi::ObjectiveOptions{200, 1, {1}, 16, true});
  const gvi::Objective each(net, gvi::NllLoss(noise),
                            {
                                gvi::KlDivergence(),
                                gvi::RenyiDivergence(2),
                            },
                            {.rows = 200});
  const gvi::Objective none = nullptr;
  const auto [total, loss, divergence] = objective(gvi::forward(net, x), y);
  expect(gvi::Terms{total, loss, divergence}.divergence.allclose(objective->divergence()));
  const auto [name, tensor, applied, weight] = each->blocks()[1];
  expect(gvi::ObjectiveImpl::Block{name, tensor, applied, weight}.weight == 1 && none.is_empty());
  expect(objective->network() == net.ptr() && objective->loss() &&
         objective->options().rows == 200);
  expect(objective->parameters().size() == 5);
  objective->project();

  gvi::TrainingState saved;
  const gvi::Schedule schedule = gvi::cosine_schedule;
  gvi::FitOptions options{
      200,
      32,
      0.01,
      schedule,
      gvi::Estimator::automatic,
      0,
      0,
      [](const std::vector<gvi::Epoch>& history, std::int64_t) { return history.size() < 5; },
      [&](const gvi::TrainingState& state) { saved = state; },
      30,
      std::nullopt,
      gvi::Cluster{0, 1, [](const Tensor&) {}}};
  expect(gvi::fit(net, objective, data, options).stop == gvi::FitSummary::Stop::callback);
  // The program keeps a state in a file of its own, and so rebuilds it from these three fields.
  options.resume = gvi::TrainingState{saved.history, saved.rate_factor, saved.tensors};
  options.on_epoch = nullptr;
  const gvi::FitSummary s = gvi::fit(net, objective, data, options);
  const gvi::FitSummary copy{s.stop,    s.history,   s.steps, s.batch_size,
                             s.seconds, s.estimator, s.fused, s.notices};
  const std::vector<std::string>& notices = copy.notices;
  expect(copy.stop == gvi::FitSummary::Stop::completed && copy.fused && notices.empty());
  const auto [last_loss, last_divergence] = s.history.back();
  expect(gvi::Epoch{last_loss, last_divergence}.total() < s.history.front().total());
  expect(gvi::constant_schedule(0.5) == 1);
  use_predictions(
      gvi::predict(net, noise, x, gvi::PredictOptions{gvi::Estimator::automatic, 128, 0}), y);
}

void use_black_box() {
  const gvi::Data data{Tensor(), 1 + gvi::normal({50})};
  const gvi::BlackBoxModel model{
      torch::zeros({1}),
      [](const Tensor& theta, const gvi::Data& batch) { return 0.5 * (batch.y - theta).square(); },
      gvi::GaussianPrior(), 1};
  const gvi::oracle::GaussianMean exact(data.y, gvi::oracle::MeanModel{0, 1, 1.0, 1});
  expect(exact.noise_variance() == 1 && exact.precision() == 51 && exact.map() == exact.mean());
  expect(exact.shrinkage() == exact.variance() && exact.standard_error() < 1);
  expect(exact.credible_interval(0.9).first < exact.mean());
  expect(std::abs(exact.objective(exact.mean(), exact.variance()) + exact.log_evidence()) < 1e-9);
  expect(exact.gradient(exact.mean(), exact.variance()).first == 0);

  gvi::BlackBoxOptions options{
      gvi::mean_field(), 0.1, gvi::Gradient::reparameterised, {.epochs = 400}};
  const auto [posterior, summary] = gvi::fit(model, gvi::KlDivergence(), data, options);
  const auto [mean, sd, lower, median, upper] = gvi::summarise(posterior->sample(500), 0.9);
  expect(near(gvi::DrawSummary{mean, sd, lower, median, upper}.mean, exact.mean(), 0.1));
  options.fit.epochs = 2;
  for (const gvi::BlackBoxFit& result :
       {gvi::discrepancy_vi::fit_renyi_bound(model, 0.5, data, options),
        gvi::discrepancy_vi::fit_chi_square_bound(model, data, options),
        gvi::discrepancy_vi::fit_black_box_alpha(model, 0.5, data, options)}) {
    expect(result.summary.steps < summary.steps);
  }
  options.gradient = gvi::Gradient::score_function;
  expect(!gvi::fit(model, gvi::KlDivergence(), data, options).posterior.is_empty());

  const gvi::Chains c = gvi::sample_hmc(model, data, gvi::HmcOptions{4, 100, 100, 1, 0.8, 64, 0});
  const gvi::Chains chains{c.draws, c.r_hat, c.effective_sample_size, c.acceptance,
                           c.divergent_trajectories};
  expect(near(chains.draws.mean(), exact.mean(), 0.1) && near(gvi::r_hat(chains.draws), 1, 0.2));
  expect(gvi::effective_sample_size(chains.draws).item<double>() > 20);
}

void use_regression_oracles(const gvi::Data& data) {
  const gvi::oracle::LinearRegression line(data.x, data.y,
                                           gvi::oracle::RegressionModel{1, Tensor(), Tensor(), 1});
  expect(near(line.mean(), 1, 0.1) && near(line.precision().mm(line.covariance()).diagonal(), 1));
  expect(line.mean_field_variance().size(0) == 2 && line.log_evidence() < 0);
  const gvi::oracle::GpRegression gp(gvi::RbfKernel(2), data.x, data.y, 0.01);
  expect(gp.mean(data.x).sizes() == gp.variance(data.x).sizes() && gp.log_evidence() > 0);
  expect(gp.whitened_posterior(data.x.slice(0, 0, 3), 1e-6).mean.numel() == 3);
}

}  // namespace

void use_training() {
  const Tensor x = gvi::normal({200, 2});
  const gvi::Data data{x, x.sum(1) + 0.1 * gvi::normal({200})};
  use_layers();
  use_fit(data);
  use_black_box();
  use_regression_oracles(data);
}
