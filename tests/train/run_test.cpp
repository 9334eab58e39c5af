// The shared run: any algorithm on any problem, and what every posterior can do.

#include "test.hpp"

namespace gvi::test {
namespace {

/// One conjugate regression, as a network and as a black box.
struct TwoWays {
  Data data{.x = randn({30, 2}), .y = {}};
  TwoWays() { data.y = data.x.mv(values({1, -1})) + randn({30}); }

  std::unique_ptr<gvi::Problem> problem(bool as_network) const {
    if (!as_network) return make_problem(model, data);
    const torch::nn::Sequential network(BayesLinear(torch::nn::LinearOptions(2, 1).bias(false)));
    const NllLoss loss(GaussianLikelihood(NoiseOptions{.learn = false}));
    return make_problem(network, Objective(network, loss, KlDivergence(), {.rows = 30}), data);
  }

  BlackBoxModel model{.start = torch::zeros({2}, f64),
                      .loss = [](const Tensor& theta, const Data& batch) {
                        return 0.5 * (batch.y - theta.mm(batch.x.t())).square();
                      }};
};

}  // namespace

TEST_CASE("Every algorithm solves every problem, and its posterior survives a file", "[run]") {
  const TwoWays ways;
  const bool as_network = GENERATE(false, true);
  const std::string name = GENERATE("stochastic", "langevin", "nuts");
  CAPTURE(as_network, name);
  const AlgorithmFactory algorithm = name == "nuts" ? nuts({.warmup = 100, .draws = 300})
                                     : name == "langevin"
                                         ? langevin({.chains = 2, .draws = 400, .steps = 3000})
                                         : stochastic_vi({.epochs = 1000, .learning_rate = 0.03});
  const Posterior posterior = run(*ways.problem(as_network), algorithm).posterior;
  const oracle::LinearRegression exact(ways.data.x, ways.data.y);
  const Tensor sd = exact.covariance().diagonal().sqrt();
  CHECK(gap(posterior.summarise().mean / sd, exact.mean() / sd) < 0.25);
  CHECK(gap(posterior.summarise().sd / sd, values({1})) < 0.2);
  CHECK(number(posterior.diagnose().r_hat.max()) < 1.05);
  CHECK(posterior.draw(7).values().sizes() == at::IntArrayRef{1, 7, 2});

  const Folder folder;
  posterior.save(folder / "posterior.pt");
  const Posterior loaded = ways.problem(as_network)->load(folder / "posterior.pt");
  CHECK(loaded.values().equal(posterior.values()));
  if (as_network) {
    CHECK(gap(loaded.predict(ways.data.x).mean().flatten(), ways.data.x.mv(exact.mean())) < 0.2);
  } else {
    CHECK_THROWS_WITH(loaded.predict(ways.data.x), ContainsSubstring("no likelihood"));
  }
}

TEST_CASE("NUTS and particles show progress, stop, and resume bit for bit", "[run]") {
  const TwoWays ways;
  const bool is_nuts = GENERATE(true, false);
  const auto draws = [&](const RunControl& control) {
    return is_nuts
               ? sample_nuts(ways.model, ways.data, {.warmup = 150, .draws = 50}, control).draws
               : sample_particles(ways.model, ways.data, {.particles = 20, .steps = 50}, control);
  };
  std::vector<double> shares;
  const Tensor whole =
      draws({.on_progress = [&](double share) { return shares.emplace_back(share) > 0; }}).theta();
  CHECK(shares.size() == 50);
  CHECK(std::ranges::is_sorted(shares));
  CHECK(shares.back() == 1);

  std::optional<TrainingState> saved;
  for (const double until : {0.15, 0.5, 0.9}) {  // in two windows of the warm-up, and after it
    CHECK_THROWS_AS(draws({.on_progress = [&](double share) { return share < until; },
                           .on_checkpoint = [&](const TrainingState& state) { saved = state; },
                           .resume = saved}),
                    Stopped);
  }
  CHECK(draws({.resume = saved}).theta().equal(whole));
  CHECK_THROWS_WITH(sample_nuts(ways.model, ways.data, {}, {.resume = saved}),
                    ContainsSubstring("belongs to another"));
}

TEST_CASE("A table's model takes an algorithm that suits its family", "[run]") {
  const Data data = toy(40);
  const Model model = Model::fit(data, {.model = "linear", .epochs = 100, .algorithm = "nuts"});
  CHECK(model.settings().family == "unrestricted");
  const Tensor x = torch::constant_pad_nd(data.x, {0, 1}, 1);
  CHECK(gap(model.predict(data.x).mean().flatten(), x.mv(x.pinverse().mv(data.y))) < 0.06);
  CHECK_THROWS_WITH(Model::fit(data, {.family = "full", .algorithm = "nuts"}),
                    ContainsSubstring("gives draws"));
}

}  // namespace gvi::test
