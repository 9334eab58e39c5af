#include "test.hpp"

namespace gvi::test {
namespace {

namespace nn = torch::nn;

Tensor at_mean(const Network& net, const Tensor& x) {
  return forward(net, x, {.estimator = Estimator::mean}).mean[0];
}

/// One of every kind of module.
Objective menagerie() {
  const RandomTensor earlier(torch::randn({5, 2}), BlockOptions{.family = flow(2)});
  const nn::Sequential net(
      BayesEmbedding(6, 5), BayesConv1d(2, 1, 2, BlockOptions{.family = low_rank(1)}),
      nn::Flatten(),
      BayesLinear(
          4, 2, BlockOptions{.family = full_covariance(), .prior = FittedPrior(earlier->family())}),
      nn::Linear(2, 2),
      GpLayer(torch::randn({4, 2}), 1, GpLayerOptions{.mean_weights = torch::randn({2, 1})}));
  return {net, PredictiveLoss(NllLoss(GaussianLikelihood())), RenyiDivergence(0.5), {.rows = 10}};
}

Tensor evaluate_menagerie(const Objective& objective) {
  const RandomScope scope(1);
  const auto net = std::dynamic_pointer_cast<nn::SequentialImpl>(objective->network());
  return objective
      ->forward(forward(net, torch::arange(6).view({3, 2}), {.draws = 2}), torch::ones({3}))
      .total;
}

}  // namespace

TEST_CASE("A converted network equals the original at the posterior mean", "[modules]") {
  nn::Sequential trained(
      nn::Conv2d(
          nn::Conv2dOptions(4, 6, {3, 5}).stride({2, 1}).groups(2).bias(false).padding({1, 2})),
      nn::BatchNorm2d(6), nn::ReLU(), nn::Flatten(), nn::Linear(6 * 4 * 7, 3));
  trained->eval();
  const Tensor x = torch::randn({5, 4, 8, 7});
  const auto [which, blocks] =
      GENERATE(std::tuple(Convert::all_layers, 2U), std::tuple(Convert::last_layer, 1U));
  nn::Sequential bayesian = to_bayesian(trained, which);
  CHECK(random_tensors(bayesian.ptr()).size() == blocks);
  CHECK(gap(at_mean(bayesian, x), trained->forward(x)) < 1e-5);
  CHECK(gap(bayesian->forward(x), bayesian->forward(x)) > 1e-4);  // draws, in eval() too
  CHECK(forward(bayesian, x, {.estimator = Estimator::weights, .draws = 3}).mean.sizes() ==
        at::IntArrayRef{3, 5, 3});
  CHECK_THROWS_WITH(to_bayesian(nn::Sequential(nn::ReLU())), ContainsSubstring("no Linear"));
}

TEST_CASE("Convolutions and embeddings take LibTorch's options", "[modules]") {
  using Mode = nn::Conv1dOptions::padding_mode_t;
  using Padding = nn::Conv1dOptions::padding_t;
  for (const Mode& mode : {Mode(torch::kZeros), Mode(torch::kReflect), Mode(torch::kReplicate),
                           Mode(torch::kCircular)}) {
    for (const Padding& padding :
         {Padding(torch::kSame), Padding(torch::kValid), Padding(torch::ExpandingArray<1>(2))}) {
      nn::Conv1d conv(nn::Conv1dOptions(2, 4, 3).dilation(2).padding(padding).padding_mode(mode));
      const Tensor x = torch::randn({3, 2, 9});
      CHECK(gap(at_mean(BayesConv1d(conv), x), conv(x).flatten(1)) < 1e-5);
    }
  }
  nn::Embedding table(nn::EmbeddingOptions(5, 3).padding_idx(0));
  const Tensor index = torch::tensor({0, 4, 2});
  BayesEmbedding bayesian(table);
  CHECK(gap(at_mean(bayesian, index), table(index)) == 0);
  CHECK(number(bayesian(index)[0].abs().max()) == 0);
}

TEST_CASE("A clone is equal and independent", "[modules]") {
  const Objective original = menagerie();
  const double before = number(evaluate_menagerie(original));
  const Objective copy = std::dynamic_pointer_cast<ObjectiveImpl>(original->clone());
  CHECK(number(evaluate_menagerie(copy)) == before);
  CHECK(copy->parameters().size() == original->parameters().size());
  CHECK(flat_gradient(evaluate_menagerie(copy), copy->parameters())
            .equal(flat_gradient(evaluate_menagerie(original), original->parameters())));
  shake(*copy, 0.1);
  CHECK(number(evaluate_menagerie(copy)) != before);
  CHECK(number(evaluate_menagerie(original)) == before);
}

TEST_CASE("Modules save, load, cast and print", "[modules]") {
  Objective first = menagerie();
  Objective second = menagerie();
  shake(*first, 0.1);
  REQUIRE(number(evaluate_menagerie(second)) != number(evaluate_menagerie(first)));
  std::stringstream stream;
  torch::save(first, stream);
  torch::load(second, stream);
  CHECK(number(evaluate_menagerie(second)) == number(evaluate_menagerie(first)));
  second->to(f64);
  CHECK(evaluate_menagerie(second).scalar_type() == f64);
  CHECK_THAT(number(evaluate_menagerie(second)),
             WithinRel(number(evaluate_menagerie(first)), 1e-3));
  CHECK_THAT(c10::str(*first), ContainsSubstring("gvi::RenyiDivergence(alpha=0.5)") &&
                                   ContainsSubstring("gvi::BayesLinear(inputs=4") &&
                                   ContainsSubstring("gvi::flow(2)"));
}

TEST_CASE("Off the CPU, the output and the divergence read nothing back", "[modules]") {
  // Meta tensors have no values, so any wait for the device, or a tensor left behind, throws.
  const nn::Sequential net(BayesLinear(3, 4), nn::Tanh(), BayesLinear(4, 1));
  Objective objective(net, GammaLoss(GaussianLikelihood(), 1.25), RenyiDivergence(0.5),
                      {.rows = 10});
  const Objective moved = std::dynamic_pointer_cast<ObjectiveImpl>(objective->clone());
  for (Tensor& parameter : moved->parameters()) {
    const Tensor meta = parameter.detach().to(torch::kMeta);
    parameter.unsafeGetTensorImpl()->shallow_copy_from(meta.getIntrusivePtr());
  }
  const Latent output = forward(std::dynamic_pointer_cast<nn::SequentialImpl>(moved->network()),
                                torch::empty({5, 3}, torch::kMeta));
  CHECK(output.covariance.is_meta());
  CHECK(moved->divergence().is_meta());
}

TEST_CASE("Predicting gives each part its own mode back", "[modules]") {
  nn::Sequential net(nn::Dropout(), BayesLinear(3, 1));
  net->ptr(0)->eval();
  predict(net, GaussianLikelihood(), torch::ones({2, 3}));
  CHECK(net->ptr(1)->is_training());
  CHECK_FALSE(net->ptr(0)->is_training());
}

TEST_CASE("Any optimiser and data loader train a posterior", "[modules]") {
  struct Rows : torch::data::Dataset<Rows> {
    Data data = toy(128);
    torch::data::Example<> get(std::size_t i) override {
      return {data.x[static_cast<std::int64_t>(i)].to(f32),
              data.y[static_cast<std::int64_t>(i)].to(f32)};
    }
    std::optional<std::size_t> size() const override { return 128; }
  };
  const Rows rows;
  nn::Sequential net(nn::Linear(3, 8), nn::Tanh(), BayesLinear(8, 1));
  Objective objective(net, NllLoss(GaussianLikelihood()), KlDivergence(), {.rows = 128});
  std::unique_ptr<torch::optim::Optimizer> optimiser;
  if (GENERATE(true, false)) {
    optimiser = std::make_unique<torch::optim::SGD>(objective->parameters(), 0.03);
  } else {
    optimiser = std::make_unique<torch::optim::RMSprop>(objective->parameters());
  }
  const auto loader =
      torch::data::make_data_loader(Rows(rows).map(torch::data::transforms::Stack<>()), 32);
  for (int epoch = 0; epoch < 30; ++epoch) {
    for (const auto& batch : *loader) {
      optimiser->zero_grad();
      objective(net->forward(batch.data), batch.target).total.backward();
      optimiser->step();
    }
  }
  CHECK(regression_metrics(predict(net, objective->loss()->likelihood(), rows.data.x), rows.data.y)
            .rmse < 0.35);
}

TEST_CASE("A converted layer's means have LibTorch's layout", "[modules]") {
  const torch::nn::Linear trained(3, 5);
  const BayesLinear layer(trained);
  CHECK(layer->weight_mean().equal(trained->weight));
  CHECK(layer->bias_mean().equal(trained->bias));
}

TEST_CASE("A Sequential gives gvi's layers back by type", "[modules]") {
  torch::nn::Sequential net(BayesEmbedding(4, 3), BayesConv1d(2, 2, 1), BayesLinear(3, 2),
                            GpLayer(randn({5, 2}), 1));
  CHECK(net->at<BayesEmbeddingImpl>(0).block->mean().size(0) == 4);
  CHECK(net->at<BayesConv1dImpl>(1).block->mean().numel() == 6);
  CHECK(net->at<BayesLinearImpl>(2).outputs() == 2);
  CHECK(net->ptr<GpLayerImpl>(3)->inducing().size(0) == 5);
}

TEST_CASE("Loading refuses a block of another size, family or prior", "[modules]") {
  BayesLinear updated(2, 3);
  updated->block->set_prior(FittedPrior(updated->block->family()));
  const std::vector<std::pair<BayesLinear, std::string>> cases{
      {BayesLinear(2, 4), "shape for block.family.mean"},
      {BayesLinear(2, 3, BlockOptions{.family = full_covariance()}), "holds block.family.mixing"},
      {updated, "holds block.prior.family"}};
  for (const auto& [saved, cause] : cases) {
    std::stringstream stream;
    torch::save(saved, stream);
    BayesLinear fresh(2, 3);
    const Tensor before = fresh->block->mean().clone();
    CHECK_THROWS_WITH(torch::load(fresh, stream), ContainsSubstring(cause));
    CHECK(fresh->block->mean().equal(before));
  }
}

TEST_CASE("Pieces are called, and blocks found, through any holder", "[modules]") {
  const torch::nn::Sequential net = bayesian_network({3, 4, 1});
  const RandomTensor block = random_tensors(net).at(1).second;
  CHECK(make_divergence("kl")(block).equal(KlDivergence()->forward(block)));
  CHECK(number(make_loss("absolute", {})(values({1, 5}), values({2, 2}))) == 2);
  CHECK_THROWS_WITH(forward(net, randn({2, 3}), {.estimator = Estimator::weights}),
                    ContainsSubstring("the input's dtype"));
  CHECK_THROWS_WITH(predict(net, HuberLoss()->likelihood(), randn({2, 3})),
                    ContainsSubstring("the likelihood is empty"));
}

}  // namespace gvi::test
