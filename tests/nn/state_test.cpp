// What belongs to the user stays as the user left it.

#include "test.hpp"

namespace gvi::test {
namespace {

template <class Saved, class Loaded>
void reload(const Saved& from, Loaded& into) {
  std::stringstream stream;
  torch::save(from, stream);
  torch::load(into, stream);
}

Objective objective_for(const torch::nn::Sequential& net) {
  return {net, NllLoss(GaussianLikelihood()), KlDivergence(), {.rows = 40}};
}

}  // namespace

TEST_CASE("Frozen parameters and each part's mode survive conversion and a fit", "[state]") {
  const torch::nn::Linear first(3, 4);
  for (const Tensor& p : first->parameters()) p.requires_grad_(false);
  torch::nn::BatchNorm1d norm(4);
  norm->eval();
  const torch::nn::Sequential net =
      to_bayesian(torch::nn::Sequential(first, norm, torch::nn::Linear(4, 1)),
                  GENERATE(Convert::last_layer, Convert::all_layers));
  fit(net, objective_for(net), toy(40), {.epochs = 5});
  CHECK(net->named_parameters()["0.weight"].equal(first->weight));
  CHECK(net->named_buffers()["1.running_mean"].equal(norm->running_mean));
  CHECK(net->is_training());
  CHECK_FALSE(net->ptr(1)->is_training());
}

TEST_CASE("Prediction switches parts that were added after eval()", "[state]") {
  torch::nn::Sequential net(BayesLinear(3, 4));
  net->eval();
  net->extend(
      *torch::nn::Sequential(torch::nn::Dropout(), torch::nn::BatchNorm1d(4), BayesLinear(4, 1)));
  const Tensor x = randn({9, 3});
  CHECK(predict(net, GaussianLikelihood(), x)
            .mean()
            .equal(predict(net, GaussianLikelihood(), x).mean()));
  CHECK(net->named_buffers()["2.running_mean"].eq(0).all().item<bool>());
  CHECK(net->ptr(1)->is_training());
}

TEST_CASE("A cloned objective keeps its ties and what is frozen", "[state]") {
  const BayesLinear twice(3, 3);
  const torch::nn::Linear frozen(3, 3);
  frozen->weight.requires_grad_(false);
  const Objective objective =
      objective_for(torch::nn::Sequential(twice, frozen, twice, frozen, BayesLinear(3, 1)));
  const Objective copy = std::dynamic_pointer_cast<ObjectiveImpl>(objective->clone());
  CHECK(copy->blocks().size() == 2);
  CHECK(copy->divergence().equal(objective->divergence()));
  CHECK(copy->parameters().size() == objective->parameters().size());
  CHECK_FALSE(copy->parameters()[0].is_same(objective->parameters()[0]));
}

TEST_CASE("Loading converts a dtype", "[state]") {
  torch::nn::Sequential wide = bayesian_network({3, 4, 1});
  wide->to(f64);
  torch::nn::Sequential narrow = bayesian_network({3, 4, 1});
  reload(wide, narrow);
  CHECK(narrow->parameters()[0].scalar_type() == f32);
  CHECK(gap(narrow->parameters()[0], wide->parameters()[0]) < 1e-7);

  GaussianLikelihood fitted(NoiseOptions{.scale = 0.25});
  fitted->to(f32);
  GaussianLikelihood fresh;
  reload(fitted, fresh);
  CHECK(gap(fresh->scale(), values({0.25})) < 1e-7);

  const auto mixed = [] {
    return objective_for(torch::nn::Sequential(torch::nn::Linear(3, 3), BayesLinear(3, 1)));
  };
  Objective saved = mixed();
  saved->to(f64);
  Objective loaded = mixed();
  CHECK_THROWS_WITH(reload(saved, loaded), ContainsSubstring("dtype for network.0.weight"));
}

TEST_CASE("Loading refuses another shape", "[state]") {
  const auto refused = [](const auto& saved, auto loaded) {
    CHECK_THROWS_WITH(reload(saved, loaded), ContainsSubstring("the archive"));
  };
  refused(BayesLinear(3, 4), BayesLinear(7, 2));
  refused(BayesConv1d(2, 4, 3), BayesConv1d(3, 4, 2));
  refused(BayesEmbedding(3, 4), BayesEmbedding(4, 3));
  refused(GpLayer(randn({5, 3}), 1), GpLayer(randn({5, 4}), 1));
  refused(GaussianLikelihood(NoiseOptions{.targets = 2}), GaussianLikelihood());
  refused(BayesLinear(2, 1), BayesLinear(2, 1, BlockOptions{.family = full_covariance()}));
}

TEST_CASE("A saved module with BatchNorm holds no batch, and predicts as it did", "[bayesian]") {
  const auto wrapped = [] {
    namespace nn = torch::nn;
    return make_bayesian(
        nn::Sequential(nn::Linear(3, 4), nn::BatchNorm1d(4), nn::Dropout(0.1), nn::Linear(4, 1)),
        [](ParameterChoice& p) { p.block.initial_scale = 0.3; });
  };
  auto net = wrapped();
  const Data data{.x = torch::rand({40, 3}) + 1, .y = torch::rand({40}) + 1};
  const GaussianLikelihood noise;
  const Objective objective(net, NllLoss(noise), KlDivergence(), {.rows = 40});
  fit(net, objective, data, {.epochs = 5});
  std::stringstream of_net;
  std::stringstream of_objective;
  torch::save(net, of_net);
  torch::save(objective, of_objective);
  const std::string bytes = of_net.str() + of_objective.str();
  const Tensor cells = torch::cat({data.x.flatten(), data.y});
  for (std::int64_t i = 0; i < cells.numel(); ++i)
    CHECK(bytes.find(static_cast<const char*>(cells[i].data_ptr()), 0, sizeof(float)) ==
          std::string::npos);
  auto loaded = wrapped();
  torch::load(loaded, of_net);
  const Predictive before = predict(net, noise, data.x);
  const Predictive after = predict(loaded, noise, data.x);
  CHECK(gap(after.mean(), before.mean()) < 1e-4);
  CHECK(gap(after.model_sd(), before.model_sd()) < 1e-4);
}

TEST_CASE("An archive of release 0.2 opens, and is saved again without its batch", "[bayesian]") {
  const auto wrapped = [] {
    namespace nn = torch::nn;
    return make_bayesian(nn::Sequential(nn::Linear(3, 4), nn::BatchNorm1d(4), nn::Linear(4, 1)),
                         [](ParameterChoice& p) { p.random = p.name == "0.bias"; });
  };
  auto old = wrapped();
  torch::load(old, source("tests/fixtures/release-0.2/batch_norm.pt").string());
  std::stringstream stream;
  torch::save(old, stream);
  auto again = wrapped();
  torch::load(again, stream);
  for (const auto& net : {old, again}) {
    net.ptr()->eval();
    CHECK_THAT(number(net(torch::ones({1, 3}))), WithinAbs(-0.2841396, 1e-5));
  }
}

}  // namespace gvi::test
