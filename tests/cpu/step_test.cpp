#include <thread>

#include "cpu/fused/slots.hpp"
#include "cpu/fused/step.hpp"
#include "inference/train/adam.hpp"
#include "test.hpp"

namespace gvi::test {
namespace {

/// The objective's value, then its gradient, in float64 by plain autograd.
Tensor by_autograd(const Objective& objective, const Data& data, const ForwardOptions& options) {
  Objective wide = std::dynamic_pointer_cast<ObjectiveImpl>(objective->clone());
  wide->to(f64);
  const RandomScope scope(5);
  const Tensor total =
      wide(forward(std::dynamic_pointer_cast<torch::nn::SequentialImpl>(wide->network()),
                   data.x.to(f64), options),
           data.y)
          .total;
  return torch::cat({total.view({1}), flat_gradient(total, wide->parameters())});
}

Data float_rows(std::int64_t rows, std::int64_t inputs, bool classes) {
  const Tensor y = classes ? torch::arange(rows).remainder(3).to(f32) : torch::randn({rows});
  y[1] = NAN;
  return {.x = torch::randn({rows, inputs}), .y = y};
}

}  // namespace

TEST_CASE("The fused step's value and gradient are autograd's", "[fused]") {
  const auto [head, estimator] =
      GENERATE(std::tuple(0, Estimator::moments), std::tuple(0, Estimator::weights),
               std::tuple(1, Estimator::local), std::tuple(2, Estimator::local));
  const std::int64_t draws = estimator == Estimator::weights ? 3 : 1;
  const std::vector<std::array<std::int64_t, 3>> shapes{
      {32, 13, 50}, {2, 1, 1}, {131, 16, 16}, {7, 20, 81}};
  std::size_t trial = 0;
  for (const std::string loss : {"nll", "beta:1.25", "gamma:1.25", "gamma:1.000001", "beta:1"}) {
    for (const std::string divergence :
         {"kl", "renyi:0.5", "renyi:2.5", "renyi:1.000001", "beta:1.5", "beta:0.75", "gamma:1.5",
          "gamma:0.75", "gamma:1"}) {
      const auto [rows, inputs, hidden] = shapes[trial++ % shapes.size()];
      const Likelihood likelihood = std::vector<Likelihood>{
          GaussianLikelihood(), HeteroscedasticLikelihood(), CategoricalLikelihood(3)}[head];
      const Data data = float_rows(rows, inputs, head == 2);
      const torch::nn::Sequential net = bayesian_network(
          {inputs, hidden, likelihood->outputs()},
          {.prior = GaussianPrior(1.5, 0.1), .initial_scale = trial % 3 == 0 ? 0.005 : 0.15});
      const Objective objective(net, make_loss(loss, likelihood), make_divergence(divergence),
                                {.rows = 500, .loss_weight = 0.7, .divergence_weight = {1.5, 0.5}});
      shake(*objective, 0.1);
      const Tensor expected =
          by_autograd(objective, data, {.estimator = estimator, .draws = draws});
      std::vector<std::int64_t> batch(rows);
      std::iota(batch.begin(), batch.end(), 0);
      for (int rank = 0; loops::available(rank) != nullptr; ++rank) {
        CAPTURE(head, loss, divergence, rows, hidden, loops::available(rank)->name);
        const auto step = fused::make_step(detail::Route(net, estimator), *objective, data, draws,
                                           *loops::available(rank));
        REQUIRE(step);
        const RandomScope scope(5);
        std::vector<Tensor> parts{values({step->gradient(batch).total()})};
        for (const Tensor& gradient : step->gradients) parts.push_back(gradient.flatten());
        CHECK(number(((torch::cat(parts) - expected).abs() /
                      (expected.abs() + 0.02 * expected.slice(0, 1).abs().max()))
                         .max()) < 1e-4);
      }
    }
  }
}

TEST_CASE("In a user's loop, the fused nodes' gradient is autograd's", "[fused]") {
  using Widths = std::vector<std::int64_t>;
  const torch::nn::Sequential net =
      bayesian_network(GENERATE(Widths{5, 20, 1}, Widths{5, 9, 20, 1}), {.initial_scale = 0.2});
  Objective objective(net, make_loss(GENERATE("nll", "gamma:1.25"), GaussianLikelihood()),
                      RenyiDivergence(2), {.rows = 100});
  const Data data = float_rows(19, 5, false);
  const RandomScope scope(5);
  const Tensor total = objective(forward(net, data.x, {.draws = 2}), data.y).total;
  CHECK_THROWS_WITH(torch::autograd::grad({total}, objective->parameters(), {}, true, true),
                    ContainsSubstring("second derivatives"));
  const Tensor fused =
      torch::cat({total.view({1}), flat_gradient(3 * total, objective->parameters()) / 3});
  CHECK(gap(fused, by_autograd(objective, data, {.draws = 2})) < 2e-6);
}

TEST_CASE("A wide network's fused nodes match autograd on any number of threads", "[fused]") {
  const ForwardOptions options{.estimator = GENERATE(Estimator::weights, Estimator::moments),
                               .draws = 3};
  torch::nn::Sequential net = bayesian_network({64, 96, 128, 1}, {.initial_scale = 0.05});
  if (GENERATE(false, true)) {  // an input that needs a gradient, and a layer with no ReLU
    net = torch::nn::Sequential(torch::nn::Linear(64, 64), BayesLinear(64, 96), torch::nn::Tanh(),
                                BayesLinear(96, 128), torch::nn::ReLU(), BayesLinear(128, 1));
  }
  Objective objective(net, NllLoss(GaussianLikelihood()), KlDivergence(), {.rows = 1000});
  const Data data = float_rows(131, 64, false);
  const Threads threads(GENERATE(1, 2));
  const RandomScope scope(5);
  const Tensor total = objective(forward(net, data.x, options), data.y).total;
  const Tensor fused = torch::cat({total.view({1}), flat_gradient(total, objective->parameters())});
  const Tensor expected =
      by_autograd(objective, data, {.estimator = options.estimator, .draws = 3, .fused = false});
  CHECK_THAT(number(fused[0]), WithinRel(number(expected[0]), 2e-6));
  CHECK(gap(fused.slice(0, 1), expected.slice(0, 1)) < 1e-6);
}

TEST_CASE("Threaded nodes take a second backward pass, and inference mode", "[fused]") {
  const Estimator estimator = GENERATE(Estimator::weights, Estimator::moments);
  const Tensor x = torch::randn({131, 64});
  const torch::nn::Sequential net = GENERATE(false, true)
                                        ? deep_gp(x, 2, {.inducing = 5, .width = 2})
                                        : bayesian_network({64, 96, 128, 1});
  const Threads threads(2);
  const auto output = [&] {
    const RandomScope scope(1);
    return forward(net, x, {.estimator = estimator, .draws = 3}).mean.square().sum();
  };
  const Tensor value = output();
  const auto gradient = [&] {
    return torch::autograd::grad({value}, {net->parameters()[0]}, {}, /*retain_graph=*/true)[0];
  };
  CHECK(gradient().equal(gradient()));
  const c10::InferenceMode inference;
  CHECK(number(output()) == number(value));
}

TEST_CASE("Slots and tasks cover the items once, on threads of their own", "[fused]") {
  const Threads threads(2);
  CHECK(fused::slots_for(7, 4) == 1);
  std::array<std::thread::id, 2> ids;
  std::vector<int> visits(7);
  fused::over_slots(7, 2, [&](const fused::Slot& slot) {
    ids.at(slot.index) = std::this_thread::get_id();
    for (std::int64_t i = slot.first; i < slot.end; ++i) ++visits[i];
  });
  fused::over_tasks(7, [&](std::int64_t i) { ++visits[i]; });
  CHECK(visits == std::vector(7, 2));
  CHECK(ids[1] != std::thread::id());
  CHECK(ids[0] != ids[1]);
}

TEST_CASE("Fused and plain fits take the same path", "[fused]") {
  const Data data = toy(100);
  const std::string likelihood = GENERATE("gaussian", "heteroscedastic");
  const auto mean = [&](bool fused) {
    std::string log;
    const Model model = Model::fit(
        data, {.likelihood = likelihood, .divergence = {"renyi:2"}, .epochs = 10, .fused = fused},
        {.notice = [&](const std::string& n) { log += n; }});
    CHECK((log.find("fused") != std::string::npos) == fused);
    return model.predict(data.x).mean();
  };
  CHECK(gap(mean(true), mean(false)) < 1e-3);
}

TEST_CASE("The trainer's Adam is LibTorch's", "[fused]") {
  const Tensor ours = torch::randn({37}, GENERATE(f32, f64)).requires_grad_();
  const Tensor theirs = ours.detach().clone().requires_grad_();
  const detail::AutogradStep step({ours}, {}, {}, {});
  detail::Adam adam(step);
  torch::optim::Adam reference({theirs}, 0.05);
  for (int count = 1; count <= 30; ++count) {
    reference.zero_grad();
    (ours.pow(4) + theirs.pow(4)).sum().backward();
    adam.update(0.05, count);
    reference.step();
  }
  CHECK(gap(ours, theirs) < 1e-4);
}

}  // namespace gvi::test
