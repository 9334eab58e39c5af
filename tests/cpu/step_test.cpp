#include "cpu/fused.hpp"
#include "layers/nn/route.hpp"

namespace gvi::test {
namespace {

std::unique_ptr<detail::Step> fused_step(const loops::Loops& loops, const Network& net,
                                         const Objective& objective, const Data& data,
                                         Estimator estimator, std::int64_t draws,
                                         const Tensor& weights = {}) {
  const fused::CpuBackend backend({}, loops);
  auto attempt = backend.step(detail::Route(net, estimator), *objective, data, weights, draws);
  REQUIRE(attempt.index() == 1);
  return std::get<1>(std::move(attempt));
}

}  // namespace

TEST_CASE("The fused step's value and gradient are autograd's", "[fused]") {
  const auto [head, estimator] =
      GENERATE(std::tuple(0, Estimator::moments), std::tuple(0, Estimator::weights),
               std::tuple(0, Estimator::local), std::tuple(1, Estimator::local),
               std::tuple(2, Estimator::local));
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
      for (const loops::InstructionSet set : loops::instruction_sets()) {
        CAPTURE(head, loss, divergence, rows, hidden, set);
        const auto step = fused_step(loops::loops_for(set), net, objective, data, estimator, draws);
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

TEST_CASE("The fused projection is the plain one", "[fused]") {
  const torch::nn::Sequential net =
      bayesian_network({3, 5, 1}, {.prior = GaussianPrior(0.5), .initial_scale = 0.4});
  const GaussianLikelihood noise(NoiseOptions{.floor = 0.5});
  const Objective objective(net, NllLoss(noise),
                            make_divergence(GENERATE("renyi:2.5", "beta:0.5", "gamma:0.5")),
                            {.rows = 10});
  shake(*objective, 1.5);
  noise->log_variance.detach().fill_(-3);
  const Objective plain = std::dynamic_pointer_cast<ObjectiveImpl>(objective->clone());
  const auto values = [](const Objective& o) {
    return torch::nn::utils::parameters_to_vector(o->parameters());
  };
  const Tensor before = values(plain);
  plain->project();
  fused_step(loops::best(), net, objective, float_rows(10, 3, false), Estimator::moments, 1)
      ->project();
  CHECK(number((values(plain) - before).abs().gt(1e-3).sum()) > 2);
  CHECK(gap(values(objective), values(plain)) < 1e-6);
}

}  // namespace gvi::test
