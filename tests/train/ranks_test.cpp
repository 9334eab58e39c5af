#include "train/ranks.hpp"

namespace gvi::test {

TEST_CASE("Ranks set a loss's noise from all the rows", "[distributed]") {
  const Folder folder;
  const Tensor x = randn({400});
  const Tensor y = x + torch::linspace(0.1, 3, 400, f64) * randn({400});
  std::ofstream file(folder / "d.csv");
  file << "x,y\n";
  for (int i = 0; i < 400; ++i) file << number(x[i]) << ',' << number(y[i]) << '\n';
  file.close();
  const auto noise = [&](const Cluster& cluster) {
    const Settings settings{.model = "linear", .loss = "huber:1", .epochs = 20};
    const Model model = Model::fit(folder / "d.csv", {}, {}, settings, {.cluster = cluster});
    return number(model.predict(torch::zeros({1, 1})).noise_sd());
  };
  const double alone = noise({});
  CHECK_THAT(alone, WithinRel(number((y - x).std()), 0.15));
  for (auto& result : on_two_ranks(noise)) CHECK_THAT(result.get(), WithinRel(alone, 1e-3));
}

TEST_CASE("Ranks fail together", "[distributed]") {
  Data data = toy(400);
  const bool bad_row = GENERATE(false, true);
  data.y.slice(0, 0, 300).zero_();  // rank 0's rows alone would collapse the noise
  if (bad_row) data.x[350][0] = NAN;
  auto results = on_two_ranks([&](const Cluster& cluster) {
    const RandomScope scope(1);
    const torch::nn::Sequential net = bayesian_network({3, 8, 1});
    const Objective objective(net, GammaLoss(GaussianLikelihood(), 1.5), KlDivergence(),
                              {.rows = 400});
    fit(net, objective, shard(data, cluster, 300), {.epochs = 150, .cluster = cluster});
  });
  CHECK_THROWS_WITH(results[0].get(), ContainsSubstring(bad_row ? "rank" : "collapsed"));
  CHECK_THROWS_WITH(results[1].get(), ContainsSubstring(bad_row ? "row 50" : "collapsed"));
}

TEST_CASE("Ranks agree on BatchNorm's statistics", "[distributed]") {
  const Data data = toy(200);
  data.x.slice(0, 100).add_(4);
  auto results = on_two_ranks([&](const Cluster& cluster) {
    const RandomScope scope(1);
    const torch::nn::BatchNorm1d norm(3);
    const torch::nn::Sequential net(norm, BayesLinear(3, 1));
    const Objective objective(net, NllLoss(GaussianLikelihood()), KlDivergence(), {.rows = 200});
    fit(net, objective, shard(data, cluster, 100), {.epochs = 10, .cluster = cluster});
    return norm->running_mean.clone();
  });
  const Tensor mean = results[0].get();
  CHECK(mean.equal(results[1].get()));
  CHECK(gap(mean, data.x.mean(0)) < 0.3);
}

}  // namespace gvi::test
