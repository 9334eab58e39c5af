// The optimiser for plain parameters, and the posterior that it gives.

#include "test.hpp"

namespace gvi::test {
namespace {

namespace nn = torch::nn;

void train(nn::Sequential& model, VariationalAdam& optimiser, const Data& data, int steps) {
  for (int step = 0; step < steps; ++step) {
    (0.5 * (model->forward(data.x).flatten() - data.y).square().mean()).backward();
    optimiser.step();
    optimiser.zero_grad();
  }
}

nn::Sequential fresh_network() {
  torch::manual_seed(0);
  nn::Sequential network(nn::Linear(3, 401), nn::Tanh(), nn::Linear(401, 1));
  return network;
}

Data toy_floats(std::int64_t rows) {
  const Data data = toy(rows);
  return {data.x.to(f32), data.y.to(f32)};
}

}  // namespace

TEST_CASE("The fused pass over weights follows the tensor rule", "[variational_adam]") {
  const Data data = toy_floats(50);
  const std::string name = GENERATE("kl", "renyi:0.5", "beta:1.5", "gamma:1.5", "jeffreys");
  const auto after = [&](bool fused) {
    nn::Sequential model = fresh_network();
    VariationalAdam optimiser(model->parameters(), 1e-3,
                              {.rows = 50,
                               .divergence = make_divergence(name),
                               .divergence_weight = 0.1,
                               .warm_up = 4,
                               .fused = fused});
    train(model, optimiser, data, 8);
    return optimiser.posterior(model->named_parameters().pairs());
  };
  const WeightPosterior fast = after(true);
  const WeightPosterior plain = after(false);
  CAPTURE(name);
  for (std::size_t i = 0; i < 4; ++i) {
    CHECK(number((fast.mean[i].second - plain.mean[i].second).abs().mean()) < 1e-5);
    CHECK(number((fast.sd[i].second / plain.sd[i].second - 1).abs().mean()) < 2e-3);
  }
}

TEST_CASE("A weight that travels far keeps its posterior's width", "[variational_adam]") {
  const Tensor x = randn({3000, 5}).to(f32);
  const Tensor y = 2 * x.select(1, 0) + randn({3000}).to(f32);
  nn::Sequential model(nn::Linear(5, 1));
  VariationalAdam optimiser(model->parameters(), 0.01,
                            {.rows = 3000, .steps = 1500, .divergence_weight = 1});
  for (std::int64_t step = 0; step < 1500; ++step) {
    const Tensor rows = torch::randint(3000, {100}, torch::kLong);
    train(model, optimiser, {x.index({rows}), y.index({rows})}, 1);
  }
  const Tensor sd = optimiser.posterior(model->named_parameters().pairs()).sd[0].second;
  CHECK(number((sd * std::sqrt(3000) - 1).abs().max()) < 0.3);
}

TEST_CASE("At weight 1 a stock loop finds the conjugate posterior", "[variational_adam]") {
  const Data data = toy_floats(60);
  const bool is_gaussian =
      GENERATE(true, false);  // Student's t with 100 degrees of freedom nearly is
  nn::Sequential model(nn::Linear(nn::LinearOptions(3, 1).bias(false)));
  VariationalAdam optimiser(
      model->parameters(), 0.01,
      {.rows = 60,
       .steps = 1500,
       .divergence_weight = 1,
       .prior = is_gaussian ? Prior(GaussianPrior()) : Prior(StudentTPrior(1, 100))});
  train(model, optimiser, data, 1500);
  const Tensor x = data.x.to(f64);
  const WeightPosterior posterior = optimiser.posterior(model->named_parameters().pairs());
  CHECK(gap(posterior.mean[0].second, oracle::LinearRegression(x, data.y.to(f64)).mean()) < 0.03);
  CHECK(gap(posterior.sd[0].second * (x.square().sum(0) + 1).sqrt(), values({1})) < 0.1);
}

TEST_CASE("The optimiser resumes exactly from torch::save", "[variational_adam]") {
  const Data data = toy_floats(20);
  nn::Sequential model = fresh_network();
  VariationalAdam optimiser(model->parameters(), 1e-3, {.rows = 20});
  train(model, optimiser, data, 5);
  std::stringstream saved;
  torch::save(optimiser, saved);
  train(model, optimiser, data, 5);

  nn::Sequential other = fresh_network();
  VariationalAdam resumed(other->parameters(), 1, {.rows = 20});
  torch::load(resumed, saved);
  resumed.train();
  train(other, resumed, data, 5);
  CHECK(other->forward(data.x).equal(model->forward(data.x)));
}

TEST_CASE("A posterior over weights is served with each draw's own statistics",
          "[variational_adam]") {
  const Tensor x = randn({100, 3}).to(f32) + 30;
  nn::Sequential model(nn::Linear(3, 2), nn::BatchNorm1d(2));
  const Tensor weight = model->parameters()[0].clone();
  WeightPosterior posterior{.mean = {{"0.weight", weight}},
                            .sd = {{"0.weight", torch::ones({2, 3})}}};
  const auto run = [&] { return model->forward(x); };
  CHECK_THROWS_WITH(posterior.over_draws(*model, 4, run), ContainsSubstring("keep_statistics"));
  posterior.keep_statistics(*model, 4, run);
  const Folder folder;
  posterior.save(folder / "p.safetensors");
  const Tensor outputs = WeightPosterior::load(folder / "p.safetensors").over_draws(*model, 4, run);
  CHECK(gap(outputs.mean(1), values({0})) < 1e-3);
  CHECK(gap(outputs.std(1), values({1})) < 1e-2);
  CHECK(gap(outputs[0], outputs[2]) > 0.1);
  CHECK(model->parameters()[0].equal(weight));
  CHECK(model->is_training());
}

}  // namespace gvi::test
