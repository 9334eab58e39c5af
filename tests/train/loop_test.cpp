// What a training loop is expected to have.

#include "test.hpp"

namespace gvi::test {
namespace {

namespace nn = torch::nn;

/// A small network that starts from the same weights every time.
struct Fresh {
  explicit Fresh(std::int64_t rows, const std::vector<std::int64_t>& widths = {3, 8, 1},
                 const ObjectiveOptions& options = {}) {
    const RandomScope scope(1);
    net = bayesian_network(widths);
    ObjectiveOptions own = options;
    own.rows = rows;
    objective = Objective(net, NllLoss(noise), KlDivergence(), own);
  }
  Tensor values() const {
    return nn::utils::parameters_to_vector(objective->parameters()).detach();
  }
  Tensor after(const Data& data, const FitOptions& options) {
    summary = fit(net, objective, data, options);
    return values();
  }

  nn::Sequential net = nullptr;
  GaussianLikelihood noise;
  Objective objective = nullptr;
  FitSummary summary;
};

struct Examples : torch::data::Dataset<Examples> {
  explicit Examples(Data rows) : rows(std::move(rows)) {}
  torch::data::Example<> get(std::size_t i) override {
    return {rows.x[static_cast<std::int64_t>(i)], rows.y[static_cast<std::int64_t>(i)]};
  }
  std::optional<std::size_t> size() const override { return rows.x.size(0); }

  Data rows;
};

/// The state at the moment when a fit is stopped after `epochs`.
TrainingState stopped_after(std::size_t epochs, Fresh fresh, const Data& data, FitOptions options) {
  TrainingState state;
  options.on_epoch = [&](const auto& history, std::int64_t) { return history.size() < epochs; };
  options.on_checkpoint = [&](const TrainingState& now) { state = now; };
  fresh.after(data, options);
  return state;
}

}  // namespace

TEST_CASE("A loader's fit is that of the same rows in memory", "[train][loader]") {
  const Data data = toy(50);
  const Tensor expected = Fresh(50).after(data, {.epochs = 20, .batch_size = 50});
  const auto stacked =
      torch::data::make_data_loader(Examples(data).map(torch::data::transforms::Stack<>()), 50);
  const Fresh fed(50);
  const FitSummary summary = fit(fed.net, fed.objective, *stacked, {.epochs = 20});
  CHECK(gap(fed.values(), expected) < 1e-4);
  CHECK_THAT(summary.plan.describe(), ContainsSubstring("the rows come from a loader"));

  const auto uneven =
      torch::data::make_data_loader(Examples(data), torch::data::DataLoaderOptions(16).workers(2));
  const Fresh wrong(500);
  CHECK_THROWS_WITH(fit(wrong.net, wrong.objective, *uneven), ContainsSubstring("the loader's 50"));
  CHECK(fit(fed.net, fed.objective, *uneven, {.epochs = 3}).steps == 12);
  data.x[40][0] = NAN;
  CHECK_THROWS_WITH(fit(fed.net, fed.objective, *uneven), ContainsSubstring("is not finite"));
}

TEST_CASE("A row of weight 2 counts as two rows, and one of weight 0 as none", "[train][weights]") {
  const bool fused = GENERATE(true, false);
  const Data data = toy(30);
  const Tensor weights = torch::arange(30).remainder(3);
  const Data repeated{data.x.repeat_interleave(weights, 0), data.y.repeat_interleave(weights, 0)};
  Fresh weighted(30, {3, 8, 1}, {.fused = fused});
  CHECK(gap(weighted.after(data, {.epochs = 30, .batch_size = 30, .weights = weights}),
            Fresh(30).after(repeated, {.epochs = 30, .batch_size = 30})) < 1e-4);
  CHECK(weighted.summary.plan.fused() == fused);
  CHECK_THROWS_WITH(weighted.after(data, {.weights = weights - 1}),
                    ContainsSubstring("the weight of row 0"));
  CHECK_THROWS_WITH(weighted.after(data, {.weights = weights.slice(0, 1)}),
                    ContainsSubstring("the weights' shape"));
}

TEST_CASE("The divergence's schedule multiplies its weight, from zero", "[train]") {
  const bool fused = GENERATE(true, false);
  const Data data = toy(30);
  for (const double factor : {0.0, 0.25}) {
    Fresh scheduled(30, {3, 8, 1}, {.fused = fused});
    Fresh weighted(30, {3, 8, 1}, {.divergence_weight = {factor + 1e-20}});
    const double full = number(scheduled.objective->divergence());
    CHECK(gap(scheduled.after(
                  data, {.epochs = 10, .divergence_schedule = [=](double) { return factor; }}),
              weighted.after(data, {.epochs = 10})) < 1e-3);
    CHECK_THAT(scheduled.summary.history[0].divergence, WithinRel(full, 1e-5));
  }
  CHECK(std::vector{warm_up(0.5)(0), warm_up(0.5)(0.25), warm_up(0.5)(0.75), warm_up(0)(0)} ==
        std::vector{0.0, 0.5, 1.0, 1.0});
}

TEST_CASE("Validation stops an overfit, and restores the best weights, also after resuming",
          "[train][validation]") {
  const Data data{randn({20, 3}), randn({20})};
  const Data held_out{randn({200, 3}), randn({200})};
  const auto fresh = [] { return Fresh(20, {3, 30, 1}, {.divergence_weight = {1e-3}}); };
  FitOptions options{.epochs = 2000, .validation = held_out, .patience = 100};
  Fresh early = fresh();
  const Tensor best = early.after(data, options);
  const FitSummary& summary = early.summary;
  CHECK(summary.stop == FitSummary::Stop::patience);
  CHECK(std::ssize(summary.validation_scores) == summary.best_epoch + 100);
  CHECK(summary.validation_scores.back() > std::ranges::min(summary.validation_scores) + 0.1);
  CHECK_THAT(regression_metrics(predict(early.net, early.noise, held_out.x), held_out.y).nll,
             WithinAbs(std::ranges::min(summary.validation_scores), 1e-6));
  options.resume = stopped_after(summary.best_epoch + 50, fresh(), data, options);
  CHECK(fresh().after(data, options).equal(best));
  Fresh warmed = fresh();
  warmed.after(
      data,
      {.epochs = 1000, .divergence_schedule = warm_up(0.5), .validation = held_out, .patience = 5});
  CHECK(warmed.summary.best_epoch >= 495);
  CHECK_THROWS_WITH(fresh().after(data, {.patience = 3}),
                    ContainsSubstring("with validation rows"));
}

TEST_CASE("LibTorch's optimisers run in fit, and they and natural gradients resume", "[train]") {
  using namespace torch::optim;
  const Data data = toy(40);
  CHECK(gap(Fresh(40).after(data,
                            {.epochs = 10, .optimiser = torch_optimiser<Adam>(AdamOptions(0.03))}),
            Fresh(40).after(data, {.epochs = 10, .learning_rate = 0.03})) < 1e-3);
  for (const OptimiserFactory& factory :
       {torch_optimiser<SGD>(SGDOptions(0.01).momentum(0.9)),
        torch_optimiser<AdamW>(AdamWOptions(0.01)), natural_gradient()}) {
    FitOptions options{.epochs = 20, .optimiser = factory};
    const Tensor whole = Fresh(40).after(data, options);
    options.resume = stopped_after(7, Fresh(40), data, options);
    CHECK(Fresh(40).after(data, options).equal(whole));
  }

  const BayesLinear linear(3, 1);
  linear.ptr()->to(f64);
  const Objective objective(linear,
                            NllLoss(GaussianLikelihood(NoiseOptions{.scale = 1, .learn = false})),
                            KlDivergence(), {.rows = 40});
  fit(linear, objective, data,
      {.epochs = 4,
       .batch_size = 40,
       .schedule = constant_schedule,
       .optimiser = torch_optimiser<LBFGS>(LBFGSOptions(1).line_search_fn("strong_wolfe"))});
  const oracle::LinearRegression exact(torch::cat({data.x, torch::ones({40, 1}, f64)}, 1), data.y);
  CHECK(gap(linear->block->mean().flatten(), exact.mean()) < 1e-3);
}

TEST_CASE("Each time step is a row of the conjugate regression", "[train][positions]") {
  const Data flat = toy(60);
  const Data series{flat.x.view({12, 5, 3}), flat.y.view({12, 5})};
  const BayesLinear net(3, 1);
  const GaussianLikelihood noise(NoiseOptions{.scale = 1, .learn = false});
  fit(net, Objective(net, NllLoss(noise), KlDivergence(), {.rows = 12}), series,
      {.epochs = 1000, .learning_rate = 0.05, .draws = 64});
  const oracle::LinearRegression exact(torch::cat({flat.x, torch::ones({60, 1}, f64)}, 1), flat.y);
  CHECK(gap(net->block->mean().flatten(), exact.mean()) < 0.02);
  CHECK(gap(net->weight_variance()[0] / exact.mean_field_variance().slice(0, 0, 3), values({1})) <
        0.1);
  CHECK(gap(predict(net, noise, series.x).mean(), predict(net, noise, flat.x).mean()) < 1e-5);
}

TEST_CASE("A class for each pixel is read along the right dimension", "[train][positions]") {
  const Tensor x = randn({40, 3, 2, 3});
  const Tensor y = x.argmax(1);
  auto net = make_bayesian(nn::Conv2d(3, 3, 1));
  const CategoricalLikelihood classes(3);
  const Objective objective(net, NllLoss(classes), KlDivergence(), {.rows = 40});
  const FitSummary summary =
      fit(net, objective, {x, y}, {.epochs = 100, .learning_rate = 0.1, .validation = {x, y}});
  CHECK(summary.messages.empty());
  const Predictive predictive = predict(net, classes, x, {.draws = 8, .output_dim = 1});
  CHECK(classification_metrics(predictive, y.flatten()).accuracy > 0.93);
  CHECK_THAT(classification_metrics(predictive, y.flatten()).nll,
             WithinAbs(std::ranges::min(summary.validation_scores), 1e-6));
  CHECK_THROWS_WITH(predict(net, classes, x), ContainsSubstring("set output_dim"));
  CHECK_THROWS_WITH(fit(net, objective, {x, y.flatten(1)}),
                    ContainsSubstring("each time step or pixel needs"));
}

TEST_CASE("Calibration finds a known temperature, and a known spread", "[predict][calibrate]") {
  const Tensor x = randn({20000, 3});
  const nn::Identity net;
  const CategoricalLikelihood classes(3);
  const Tensor labels = torch::multinomial((0.4 * x).softmax(1), 1).squeeze(1);
  const PredictOptions once{.draws = 1};
  for (const bool robust : {false, true})
    CHECK_THAT(number(calibrate(net, classes, {x, labels}, once, robust)), WithinAbs(0.4, 0.05));
  CHECK(gap(predict_calibrated(net, classes, x, values({0.4}), once).probabilities(),
            (0.4 * x).softmax(1)) < 1e-12);

  const GaussianLikelihood noise(NoiseOptions{.targets = 3});
  const Tensor sds = values({0.5, 1, 3});
  const Tensor factors = calibrate(net, noise, {x, x + sds * randn({20000, 3})}, once);
  CHECK(gap(factors / sds, values({1})) < 0.05);
  CHECK(gap(predict_calibrated(net, noise, x, factors, once).sd(), factors) < 1e-6);
  CHECK_THROWS_WITH(calibrate(net, PoissonLikelihood(3), {x, x}),
                    ContainsSubstring("cannot be calibrated"));
}

TEST_CASE("A prediction's gradient in its inputs matches finite differences", "[predict]") {
  const Data data = toy(40);
  const Model model = Model::fit(data, {.hidden = {6, 6}, .epochs = 5, .dtype = "float64"});
  auto net =
      make_bayesian(nn::Sequential(nn::Linear(3, 4), nn::LayerNorm(std::vector<std::int64_t>{4}),
                                   nn::Linear(4, 1)),
                    [](ParameterChoice& p) { p.block.initial_scale = 0.3; });
  net->to(f64);
  const Tensor x = randn({2, 3}).requires_grad_();
  const PredictOptions options{.draws = 4, .differentiable = true};
  const auto summed = [](const Predictive& p) {
    return (p.mean() + p.sd() + p.quantile(0.9)).sum();
  };
  CHECK(check_gradient([&] { return summed(predict(net, GaussianLikelihood(), x, options)); }, {x})
            .report()
            .empty());
  CHECK(check_gradient([&] { return summed(model.predict(x, options)); }, {x}).report().empty());
  CHECK(!model.predict(x).mean().requires_grad());
}

}  // namespace gvi::test
