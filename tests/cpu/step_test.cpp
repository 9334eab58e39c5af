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

TEST_CASE("Fused and plain fits take the same path", "[fused]") {
  const Data data = toy(100);
  Settings settings =
      GENERATE(Settings{.divergence = {"renyi:2"}}, Settings{.likelihood = "heteroscedastic"},
               Settings{.loss = "huber"}, Settings{.loss = "quantile:0.8", .estimator = "weights"},
               Settings{.hidden = {7, 9}, .activation = "gelu"},
               Settings{.features = {"clip", "bins:4", "linear"}},
               Settings{.hidden = {7, 9}, .estimator = "weights", .features = {"clip", "linear"}},
               Settings{.model = "linear"});
  settings.family = "mean-field";
  settings.epochs = 10;
  const auto mean = [&](bool fused) {
    settings.fused = fused;
    const auto check = [&](const Plan& plan) {
      CHECK(std::ranges::all_of(plan.decisions, &Decision::fused) == fused);
    };
    const Model first = Model::fit(data, settings, {.on_plan = check});
    return Model::fit(data, settings, {.prior_from = &first, .on_plan = check})
        .predict(data.x)
        .mean();
  };
  CHECK(gap(mean(true), mean(false)) < 1e-3);
}

TEST_CASE("A block outside the chain leaves the step to autograd", "[fused]") {
  const torch::nn::Sequential net = bayesian_network({3, 5, 1});
  net.ptr()->register_module("extra", BayesLinear(2, 2).ptr());
  const Objective objective(net, NllLoss(GaussianLikelihood()), KlDivergence(), {.rows = 10});
  CHECK_THAT(make_plan(net, objective, toy(10)).describe(),
             ContainsSubstring("blocks are not the network's layers"));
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
