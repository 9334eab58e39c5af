#include "inference/problem/autograd_step.hpp"
#include "inference/problem/distributed.hpp"
#include "train/ranks.hpp"

namespace gvi::test {
namespace {

struct Problem {
  explicit Problem(std::int64_t rows, const std::vector<std::int64_t>& widths = {3, 8, 1},
                   const Loss& loss = NllLoss(GaussianLikelihood())) {
    const RandomScope scope(2);
    net = bayesian_network(widths, {.initial_scale = 0.1});
    net->to(f64);
    objective = Objective(net, loss, RenyiDivergence(2), {.rows = rows});
  }
  Tensor parameters() const {
    return torch::nn::utils::parameters_to_vector(objective->parameters());
  }

  torch::nn::Sequential net;
  Objective objective = nullptr;
};

/// Squared error that turns to NaN on its 30th call, and on every later one if `always`.
struct BreakingLoss : LossModule<BreakingLoss> {
  explicit BreakingLoss(bool always) : always(always) {}
  Tensor evaluate(const Tensor& f, const Targets& y) const override {
    ++calls;
    return y.sum((y.values - f).square()) * (calls == 30 || (always && calls > 30) ? NAN : 1);
  }
  bool always;
  mutable int calls = 0;
};

}  // namespace

TEST_CASE("Batch objectives average to the full one", "[train][pitfall]") {
  const Data data = toy(103);
  Problem problem(103);
  const auto total = [&](std::int64_t from, std::int64_t to) {
    return number(
        problem
            .objective(forward(problem.net, data.x.slice(0, from, to)), data.y.slice(0, from, to))
            .total);
  };
  const std::int64_t batch = GENERATE(1, 10, 103);
  double mean = 0;
  for (std::int64_t from = 0; from < 103; from += batch)
    mean += total(from, from + batch) * static_cast<double>(std::min(batch, 103 - from)) / 103;
  CHECK_THAT(mean, WithinRel(total(0, 103), 1e-12));
  CHECK_THAT(fit(problem.net, problem.objective, data,
                 {.epochs = 1, .batch_size = batch, .learning_rate = 1e-15})
                 .history[0]
                 .total(),
             WithinRel(mean, 1e-10));
}

TEST_CASE("Twenty steps equal ten, a stop, and ten more", "[train][pitfall]") {
  const Data data = toy(50);
  const std::vector<std::int64_t> widths{3, 4, 4, 1};
  FitOptions options{.epochs = 4, .batch_size = 10, .seed = 3};
  const Problem whole(50, widths);
  CHECK(fit(whole.net, whole.objective, data, options).steps == 20);

  const Problem first(50, widths);
  FitOptions stopping = options;
  stopping.on_epoch = [](const std::vector<Epoch>& history, std::int64_t /*epochs*/) {
    return history.size() < 2;
  };
  stopping.on_checkpoint = [&](const TrainingState& state) { options.resume = state; };
  CHECK(fit(first.net, first.objective, data, stopping).stop == FitSummary::Stop::callback);
  const Problem second(50, widths);
  CHECK(fit(second.net, second.objective, data, options).history.size() == 4);
  CHECK(second.parameters().equal(whole.parameters()));
  const Problem other(50);
  CHECK_THROWS_WITH(fit(other.net, other.objective, data, options),
                    ContainsSubstring("another model"));
}

TEST_CASE(
    "An objective that is not finite is retried with a smaller step, or stops with a good state",
    "[train]") {
  const Data data = toy(20);
  const Problem once(20, {3, 1}, std::make_shared<BreakingLoss>(false));
  const FitSummary summary =
      fit(once.net, once.objective, data, {.epochs = 50, .estimator = Estimator::weights});
  REQUIRE(summary.messages.size() == 1);
  CHECK_THAT(summary.messages[0].text,
             ContainsSubstring("step 30: the loss is not finite") && ContainsSubstring("0.0025"));
  CHECK(summary.history.size() == 50);

  const Problem always(20, {3, 1}, std::make_shared<BreakingLoss>(true));
  const Tensor start = always.parameters();
  int saved = 0;
  CHECK_THROWS_AS(fit(always.net, always.objective, data,
                      {.epochs = 50,
                       .estimator = Estimator::weights,
                       .on_checkpoint = [&](const TrainingState&) { ++saved; }}),
                  NumericalError);
  CHECK(saved == 1);
  CHECK(always.parameters().equal(start));
}

TEST_CASE("A target that is mostly zeros is never silently collapsed", "[train]") {
  const Data data = toy(600);
  const Tensor y = (data.y + 0.5 * randn({600}) - 0.6).relu();  // about 73% zeros
  const std::string loss = GENERATE("gamma:1.25", "beta:1.25", "gamma:1.5");
  const std::int64_t epochs = GENERATE(100, 0);
  CHECK_THROWS_WITH(Model::fit({data.x, y}, {.loss = loss, .epochs = epochs}),
                    ContainsSubstring("collapsed"));
  CHECK_NOTHROW(Model::fit({data.x, y}, {.epochs = epochs}));
}

TEST_CASE("Wild targets do not swamp a robust loss's scale", "[train]") {
  const Data data = toy(300);
  const Tensor coded = data.y.clone();
  coded.slice(0, 0, 6).fill_(GENERATE(-999, 99'999));
  const Model model = Model::fit({data.x, coded}, {.loss = "gamma:1.25"});
  CHECK(regression_metrics(model.predict(data.x), data.y).rmse < 0.2);
  CHECK(model.discounted_rows().size() == 6);
}

TEST_CASE("Bad training data is named", "[train]") {
  const Data data = toy(20);
  const Problem problem(20);
  CHECK_THROWS_WITH(fit(problem.net, problem.objective, toy(21)), ContainsSubstring("rows is 20"));
  CHECK_THROWS_WITH(fit(problem.net, problem.objective, {data.x.slice(1, 1), data.y}),
                    ContainsSubstring("must end in 3"));
  CHECK_THROWS_WITH(fit(problem.net, problem.objective, data, {.learning_rate = 0}),
                    ContainsSubstring("learning_rate is 0"));
  data.x[7][1] = NAN;
  CHECK_THROWS_WITH(fit(problem.net, problem.objective, data), ContainsSubstring("row 7"));
  CHECK_THROWS_WITH(Objective(problem.net, AbsoluteLoss(), KlDivergence(), {}),
                    ContainsSubstring("rows is 0"));
  CHECK_THROWS_WITH(Objective(torch::nn::Linear(1, 1), AbsoluteLoss(), KlDivergence(), {.rows = 1}),
                    ContainsSubstring("no Bayesian layer"));
}

TEST_CASE("Two ranks with unequal shards take the one-process gradient and path",
          "[train][distributed]") {
  const Data data = toy(53);
  const auto step_for = [](const Problem& problem, const Data& rows) {
    return std::make_unique<detail::AutogradStep>(
        detail::trainable_parameters(*problem.objective), rows,
        [&](const Data& b, const Tensor& /*weights*/) {
          return problem.objective->forward(forward(problem.net, b.x), b.y);
        },
        [] {});
  };
  const std::vector<std::int64_t> batch{50, 3, 17, 40, 9, 33, 21};
  const FitOptions options{.epochs = 5, .batch_size = 4};
  const auto results = [&](const Data& rows, const Cluster& cluster) {
    const Problem problem(53);
    Tensor gradient;
    {
      std::unique_ptr<detail::Step> step = step_for(problem, rows);
      if (cluster.size > 1)
        step =
            detail::distribute(std::move(step), cluster, detail::shard_of(cluster, rows.x.size(0)));
      const detail::AttachedGradients attached(*step);
      step->gradient(batch);
      gradient = torch::nn::utils::parameters_to_vector(step->gradients);
    }
    FitOptions own = options;
    own.cluster = cluster;
    fit(problem.net, problem.objective, rows, own);
    return std::pair(gradient, problem.parameters());
  };

  auto ranks = on_two_ranks(
      [&](const Cluster& cluster) { return results(shard(data, cluster, 11), cluster); });
  const auto [gradient, parameters] = ranks[0].get();
  const auto [expected_gradient, expected_parameters] = results(data, {});
  CHECK(gap(gradient, expected_gradient) < 1e-14);
  CHECK(gap(parameters, expected_parameters) < 1e-11);
  CHECK(ranks[1].get().second.equal(parameters));
}

TEST_CASE("A loss of one's own does not broadcast outputs against targets", "[fit]") {
  struct Squared : LossModule<Squared> {
    Tensor evaluate(const Tensor& f, const Targets& y) const override {
      return y.sum((y.values - f).square());
    }
  };
  CHECK_THROWS_WITH(Squared().forward(randn({5, 3}), randn({5})),
                    ContainsSubstring("takes 1 outputs and 1 targets"));
}

TEST_CASE("Batch normalisation never gets a batch of one row", "[fit]") {
  const torch::nn::Sequential net(BayesLinear(3, 4), torch::nn::BatchNorm1d(4), BayesLinear(4, 1));
  const Objective objective(net, NllLoss(GaussianLikelihood()), KlDivergence(), {.rows = 21});
  CHECK(fit(net, objective, toy(21), {.epochs = 1, .batch_size = 4}).plan.batch_size == 6);
}

TEST_CASE("A fit with too few rows for its weights says so", "[fit]") {
  const Data data = toy(30);
  const auto warns = [&](std::int64_t hidden) {
    std::string log;
    Model::fit(data, {.hidden = {hidden}, .family = "mean-field"},
               {.on_message = [&](const Message& m) { log += m.sentence(); }});
    return log.find("wider than the targets") != std::string::npos;
  };
  CHECK(warns(50));
  CHECK(!warns(3));
}

}  // namespace gvi::test
