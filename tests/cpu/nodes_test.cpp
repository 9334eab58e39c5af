#include <thread>

#include "cpu/fused.hpp"
#include "cpu/fused/slots.hpp"

namespace gvi::test {

TEST_CASE("In a user's loop, the fused nodes' gradient is autograd's", "[fused]") {
  using Widths = std::vector<std::int64_t>;
  const torch::nn::Sequential net =
      bayesian_network(GENERATE(Widths{5, 20, 1}, Widths{5, 9, 20, 1}), {.initial_scale = 0.2});
  Objective objective(net, make_loss(GENERATE("nll", "gamma:1.25"), GaussianLikelihood()),
                      RenyiDivergence(2), {.rows = 100});
  const Data data = float_rows(19, 5, false);
  const RandomScope scope(5);
  const Recorder fast(EACH_INSTRUCTION_SET());
  const Latent output = detail::forward(net, data.x, {.draws = 2}, fast.backend);
  const Tensor total = detail::terms(*objective, output, data.y, fast.backend).total;
  CHECK(fast.taken == Parts{"the last two layers", "the loss", "the divergence"});
  CHECK_THROWS_WITH(torch::autograd::grad({total}, objective->parameters(), {}, true, true),
                    ContainsSubstring("second derivatives"));
  const Tensor fused =
      torch::cat({total.view({1}), flat_gradient(3 * total, objective->parameters()) / 3});
  CHECK(gap(fused, by_autograd(objective, data, {.draws = 2})) < 2e-6);
}

TEST_CASE("In a user's loop, the fused loss refuses impossible labels", "[fused]") {
  const torch::nn::Sequential net = bayesian_network({3, 4, 1});
  Objective objective(net, NllLoss(BernoulliLikelihood()), KlDivergence(), {.rows = 2});
  CHECK_THROWS_WITH(objective(forward(net, torch::randn({2, 3})), torch::tensor({1.0F, 2.0F})),
                    ContainsSubstring("0 or 1"));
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
  const Recorder fast(loops::best());
  const Tensor total = objective(detail::forward(net, data.x, options, fast.backend), data.y).total;
  CHECK(fast.taken ==
        Parts{options.estimator == Estimator::weights ? "a drawn layer" : "the last two layers"});
  const Tensor fused = torch::cat({total.view({1}), flat_gradient(total, objective->parameters())});
  const Tensor expected = by_autograd(objective, data, options);
  CHECK_THAT(number(fused[0]), WithinRel(number(expected[0]), 2e-6));
  CHECK(gap(fused.slice(0, 1), expected.slice(0, 1)) < 1e-6);
}

TEST_CASE("Threaded nodes take a second backward pass, and inference mode", "[fused]") {
  const auto [gp, estimator] =
      GENERATE(std::tuple(false, Estimator::weights), std::tuple(false, Estimator::moments),
               std::tuple(true, Estimator::moments));
  const Tensor x = torch::randn({131, 64});
  const torch::nn::Sequential net =
      gp ? deep_gp(x, 2, {.inducing = 5, .width = 2}) : bayesian_network({64, 96, 128, 1});
  const Threads threads(2);
  const Recorder fast(loops::best());
  const auto output = [&] {
    const RandomScope scope(1);
    return detail::forward(net, x, {.estimator = estimator, .draws = 3}, fast.backend)
        .mean.square()
        .sum();
  };
  const Tensor value = output();
  CHECK(fast.taken.size() == 1);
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

TEST_CASE("The fused conditional's value and gradient are autograd's", "[gp][fused]") {
  const Data data = toy(GENERATE(9, 700));
  const torch::nn::Sequential net =
      deep_gp(data.x, 2,
              {.inducing = 6,
               .kernel = make_kernel(GENERATE("rbf", "matern52")),
               .family = make_family(GENERATE("full", "mean-field", "low-rank:2"))});
  shake(*net, 0.2);
  const Recorder fast(EACH_INSTRUCTION_SET());
  const auto value = [&](bool fused) {
    const RandomScope scope(0);
    const Latent output = detail::forward(net, data.x, {.draws = 3},
                                          fused ? fast.backend : detail::backend_for(false));
    return (output.mean.sin() + output.covariance.sqrt()).mean();
  };
  const Threads threads(GENERATE(1, 2));
  CHECK(gap(value(true), value(false)) < 1e-10);
  CHECK(gap(flat_gradient(value(true), net->parameters()),
            flat_gradient(value(false), net->parameters())) < 1e-9);
  CHECK(fast.taken == Parts{"a GP layer"});
}

TEST_CASE("The fused KL of a full covariance is the plain one", "[gp][fused]") {
  const torch::nn::Sequential net =
      deep_gp(toy(60).x, 1, {.inducing = 33, .prior = GaussianPrior(1.5, 0.2)});
  shake(*net, 0.2);
  const std::vector<Tensor> parameters = net->ptr<GpLayerImpl>(0)->block->parameters();
  const Objective objective(net, NllLoss(GaussianLikelihood()), KlDivergence(),
                            {.rows = 60, .divergence_weight = {0.5, 2}});
  const Recorder fast(loops::best());
  const auto value = [&](bool fused) {
    return detail::divergence_term(*objective, fused ? fast.backend : detail::backend_for(false));
  };
  const Threads threads(GENERATE(1, 2));
  CHECK(gap(value(true), value(false)) < 1e-12);
  CHECK(fast.taken == Parts{"the divergence"});
  CHECK(gap(flat_gradient(value(true), parameters), flat_gradient(value(false), parameters)) <
        1e-12);
  CHECK_THROWS_WITH(torch::autograd::grad({value(true)}, parameters, {}, true, true),
                    ContainsSubstring("second derivatives"));
}

}  // namespace gvi::test
