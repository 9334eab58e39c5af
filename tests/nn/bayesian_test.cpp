#include "test.hpp"

namespace gvi::test {
namespace {

namespace nn = torch::nn;

/// Not cloneable, and its forward takes two arguments.
struct Mixed : nn::Module {
  Mixed() {
    register_module("lstm", lstm);
    register_module("attention", attention);
    register_module("norm", norm);
    register_module("up", up);
    gain = register_parameter("gain", torch::rand({4}).view({1, 4}) + 0.5);
  }
  Tensor forward(const Tensor& x, double shift = 0) {
    const Tensor h = attention(std::get<0>(lstm(x)).transpose(0, 1)).mean(0);
    return up((norm(h) * gain).unsqueeze(2)).sum(2) + shift;
  }

  nn::LSTM lstm{nn::LSTMOptions(2, 4).batch_first(true)};
  nn::TransformerEncoderLayer attention{
      nn::TransformerEncoderLayerOptions(4, 2).dim_feedforward(6).dropout(0)};
  nn::BatchNorm1d norm{4};
  nn::ConvTranspose1d up{4, 1, 2};
  Tensor gain;
};

/// Its graph saves the parameter itself, and not a view of it.
struct Cubed : nn::Module {
  Tensor forward(const Tensor& x) {
    aside = w.square().sum();
    return x * w * w * w;
  }
  std::tuple<Tensor, std::vector<Tensor>> both(const Tensor& x) { return {x * w, {w.sin()}}; }

  Tensor w = register_parameter("w", values({0.5, -1, 2}));
  Tensor aside;
};

Tensor flat(const std::vector<Tensor>& tensors) {
  return nn::utils::parameters_to_vector(tensors).detach();
}
void widen(ParameterChoice& p) { p.block.initial_scale = 0.2; }

}  // namespace

TEST_CASE("Any module is made Bayesian whole, and equals the original at the mean", "[bayesian]") {
  const auto model = std::make_shared<Mixed>();
  model->eval();
  const Tensor x = torch::randn({5, 3, 2});
  const Tensor expected = model->forward(x);
  const Tensor before = flat(model->parameters());
  auto net = make_bayesian(model, widen);
  CHECK(random_tensors(net).size() == model->parameters().size());
  CHECK(!net->is_training());
  CHECK(gap(forward(net, x, {.estimator = Estimator::mean}).mean[0], expected) < 1e-6);

  const Tensor drawn = net->draw([](Mixed& m) { return flat(m.parameters()); });
  CHECK((drawn != before).all().item<bool>());
  CHECK_THAT(number((drawn - before).std()), WithinRel(0.2, 0.15));
  CHECK(gap(net(x, 1.0), net(x, 1.0)) > 1e-3);
  CHECK(gap(net->draw([&](Mixed& /*m*/) { return net(x, 1.0) - net(x); }), torch::ones({5, 1})) <
        1e-5);

  CHECK_THROWS(net(torch::randn({5, 3, 7})));
  CHECK(flat(model->parameters()).equal(before));
  for (const Tensor& p : model->parameters()) CHECK((p.is_leaf() && p.requires_grad()));
  CHECK(model->forward(x).equal(expected));
}

TEST_CASE("Gradients through several draws of a module match finite differences", "[bayesian]") {
  auto net = make_bayesian(std::make_shared<Mixed>(), widen);
  net->to(f64);
  const Objective objective(net, NllLoss(GaussianLikelihood()), RenyiDivergence(0.5), {.rows = 5});
  const Tensor x = randn({5, 3, 2});
  const Tensor y = randn({5});
  const std::vector<Tensor> parameters = objective->parameters();
  CHECK(parameters.size() == 2 * net->module()->parameters().size() + 1);
  const auto value = [&] {
    const RandomScope scope(1);
    return objective->forward(forward(net, x, {.draws = 3}), y).total;
  };
  const std::vector<Tensor> gradients = torch::autograd::grad({value()}, parameters);
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    const Tensor direction = 1e-6 * randn(parameters[i].sizes());
    parameters[i].detach().add_(direction);
    const double above = number(value());
    parameters[i].detach().sub_(2 * direction);
    const double below = number(value());
    parameters[i].detach().add_(direction);
    CHECK_THAT(1e6 * (above - below) / 2,
               WithinAbs(1e6 * number((gradients[i] * direction).sum()), 1e-4));
  }
}

TEST_CASE("A wrapped network has the gradients of one built from BayesLinear", "[bayesian]") {
  const auto linear = [](int inputs, int outputs) {
    return nn::Linear(nn::LinearOptions(inputs, outputs));
  };
  nn::Sequential plain(linear(3, 4), nn::Tanh(), linear(4, 1));
  plain->to(f64);
  const BlockOptions block{.initial_scale = 0.2};
  const nn::Sequential built = to_bayesian(plain, Convert::all_layers, block);
  auto wrapped = make_bayesian(plain, [&](ParameterChoice& p) { p.block = block; });
  const Data data = toy(7);
  const Loss loss = GammaLoss(GaussianLikelihood(), 1.25);
  const Objective ours(wrapped, loss, RenyiDivergence(2), {.rows = 20});
  const Objective theirs(built, loss, RenyiDivergence(2), {.rows = 20});

  // The two order their coordinates differently, so the built network is handed the wrapped one's
  // noise.
  const auto as_block = [](const Tensor& weight, const Tensor& bias) {
    return torch::cat({weight.view({bias.numel(), -1}).t(), bias.view({1, -1})});
  };
  const std::vector<Tensor> drawn = wrapped->draw([&](nn::SequentialImpl& m) {
    std::vector<Tensor> all{m.forward(data.x)};
    for (const Tensor& p : m.parameters()) all.push_back(p.detach().clone());
    return all;
  });
  Tensor h = data.x;
  for (const std::size_t k : {0, 1}) {
    const RandomTensor layer = random_tensors(built)[k].second;
    const Tensor noise =
        (as_block(drawn[1 + 2 * k], drawn[2 + 2 * k]) - layer->mean().detach()) / 0.2;
    const Tensor w =
        layer->mean() +
        layer->family()->gaussian().value_or(Gaussian()).log_scale.exp().view_as(noise) * noise;
    h = (k == 0 ? h : h.tanh()).mm(w.slice(0, 0, -1)) + w[-1];
  }
  const auto got =
      torch::autograd::grad({ours->forward(drawn[0], data.y).total}, ours->parameters());
  const auto expected =
      torch::autograd::grad({theirs->forward(h, data.y).total}, theirs->parameters());
  for (const std::size_t i : {0, 1, 2, 3}) {  // each layer's mean, then its log variance
    const std::size_t at = 4 * (i / 2) + i % 2;
    CHECK(gap(as_block(got[at], got[at + 2]).flatten(), expected[i].flatten()) < 1e-12);
  }
}

TEST_CASE("A draw stands for first and second derivatives, or the backward pass throws",
          "[bayesian]") {
  auto net = make_bayesian(std::make_shared<Cubed>(), widen);
  const Tensor mean = net->block("w")->family()->mean();
  const Tensor x = torch::ones({3}, f64);
  const Tensor cube = net(x);
  const Tensor w = cube.detach().abs().pow(1.0 / 3) * cube.detach().sign();
  const Tensor aside = net->module()->aside;
  const auto [product, others] = net->draw([&](Cubed& m) { return m.both(x); });
  const Tensor slope =
      torch::autograd::grad({cube.sum()}, {mean}, {}, true, /*create_graph=*/true)[0];
  CHECK(gap(slope, 3 * w.square()) < 1e-12);
  CHECK(gap(torch::autograd::grad({slope.sum()}, {mean}, {}, true)[0], 6 * w) < 1e-12);
  CHECK(gap(torch::autograd::grad({others[0].sum()}, {mean})[0], product.cos()) < 1e-12);
  CHECK_THROWS_WITH(aside.backward(), ContainsSubstring("saved tensor"));
}

TEST_CASE("The filter chooses, frozen parameters stay frozen, and tied ones tied", "[bayesian]") {
  const nn::Linear shared(3, 3);
  nn::Sequential model(nn::Linear(3, 3), shared, nn::Tanh(), shared, BayesLinear(3, 3),
                       nn::Linear(3, 1));
  model[0]->parameters()[0].requires_grad_(false);
  auto net = make_bayesian(model, [](ParameterChoice& p) {
    p.random = p.name != "5.bias";
    if (p.name == "5.weight")
      p.block = {.family = full_covariance(),
                 .prior = centred_prior(p.value, 1e-3),
                 .initial_scale = 1e-3};
  });
  for (const char* line :
       {"0.weight (9): left, as it is frozen", "1.weight (9): random",
        "3.weight (9): left, as it is tied to 1.weight", "5.bias (1): left, as the filter left it",
        "4.block.family.mean (12): left, as it belongs to a Bayesian layer"})
    CHECK_THAT(net->describe(), ContainsSubstring(line));
  CHECK(random_tensors(net).size() == 5);
  CHECK_THAT(number(KlDivergence()(net->block("5.weight"))), WithinAbs(0, 1e-5));

  model[0]->parameters()[1].requires_grad_(false);  // freezing works afterwards too
  const Tensor frozen = flat(model[0]->parameters());
  const Tensor tied = flat(shared->parameters());
  const Objective objective(net, NllLoss(GaussianLikelihood()), KlDivergence(), {.rows = 40});
  const FitSummary summary = fit(net, objective, toy(40), {.epochs = 5});
  CHECK(summary.plan.draws == 1);
  CHECK(flat(model[0]->parameters()).equal(frozen));
  CHECK(gap(flat(shared->parameters()), tied) > 0.01);
  CHECK(shared->weight.equal(net->block("1.weight")->mean()));
  CHECK_THROWS_WITH(make_bayesian(nn::ReLU()), ContainsSubstring("it has none"));
}

TEST_CASE("A Bayesian module saves, loads, moves, clones and nests", "[bayesian]") {
  const GaussianLikelihood noise;
  const Tensor x = torch::randn({5, 3, 2});
  auto net = make_bayesian(std::make_shared<Mixed>(), widen);
  net(x);  // moves BatchNorm's statistics
  const Tensor expected = predict(net, noise, x, {.draws = 4}).sd();
  std::stringstream stream;
  torch::save(net, stream);
  auto loaded = make_bayesian(std::make_shared<Mixed>());
  torch::load(loaded, stream);
  CHECK(predict(loaded, noise, x, {.draws = 4}).sd().equal(expected));
  {
    const c10::InferenceMode inference;
    CHECK(predict(loaded, noise, x, {.draws = 4}).sd().equal(expected));
  }
  loaded->to(f64);
  CHECK(gap(predict(loaded, noise, x, {.draws = 4}).sd(), expected) < 1e-5);
  loaded(x.to(f64)).sum().backward();
  loaded->module()->to(f32);
  CHECK_THROWS_WITH(loaded(x), ContainsSubstring("was replaced"));

  const nn::Sequential outer(make_bayesian(nn::Linear(3, 1), widen), nn::Tanh());
  const nn::Sequential copy = std::dynamic_pointer_cast<nn::SequentialImpl>(outer->clone());
  const Tensor rows = torch::randn({4, 3});
  const Tensor mean = predict(copy, noise, rows).mean();
  CHECK(mean.equal(predict(outer, noise, rows).mean()));
  shake(*outer, 1);
  CHECK(mean.equal(predict(copy, noise, rows).mean()));
}

TEST_CASE("Masks, modes, shared memory and calls with no graph leave a module whole",
          "[bayesian]") {
  struct Odd : nn::Module {
    Odd() { second->weight.set_data(first->weight); }
    Tensor forward(const Tensor& x) {
      return (second(norm(first(x))) + mask).softmax(1).slice(1, 0, 1);
    }
    nn::Linear first = register_module("first", nn::Linear(3, 3));
    nn::Linear second = register_module("second", nn::Linear(3, 3));
    nn::BatchNorm1d norm = register_module("norm", nn::BatchNorm1d(3));
    Tensor mask = register_buffer("mask", torch::tensor({0.0F, 0.0F, -INFINITY}));
  };
  const auto model = std::make_shared<Odd>();
  auto net = make_bayesian(model, widen);
  CHECK_THAT(net->describe(),
             ContainsSubstring("second.weight (9): left, as it is tied to first.weight"));
  CHECK(net->draw([](Odd& m) { return m.first->weight.equal(m.second->weight); }));
  model->eval();
  fit(net, Objective(net, AbsoluteLoss(), KlDivergence(), {.rows = 20}), toy(20),
      {.epochs = 3, .validation = toy(5)});
  CHECK(number(model->norm->num_batches_tracked) > 0);
  CHECK((!net->is_training() && model->first->weight.equal(model->second->weight)));

  const Network twice(net, [&](const Tensor& x) {
    const Tensor target = [&] {
      const torch::NoGradGuard no_grad;
      return net(x);
    }();
    return net(x) + target;
  });
  const Tensor mean = net->block("first.weight")->family()->mean();
  CHECK(number(flat_gradient(forward(twice, torch::randn({4, 3})).mean.sum(), {mean}).norm()) > 0);
}

TEST_CASE("A shift that BatchNorm cancels in training is cancelled in predictions", "[bayesian]") {
  const auto wrapped = [] {
    return make_bayesian(nn::Sequential(nn::Linear(3, 4), nn::BatchNorm1d(4), nn::Linear(4, 1)),
                         [](ParameterChoice& p) {
                           p.random = p.name == "0.bias";
                           p.block.initial_scale = 1;
                         });
  };
  auto net = wrapped();
  const Tensor batch = torch::randn({200, 3});
  for (int step = 0; step < 50; ++step) net(batch);
  net->eval();
  const Tensor x = torch::randn({5, 3});
  const Tensor drawn = net(x);
  const Tensor expected = net->module()->forward(x);
  CHECK(gap(drawn, expected) < 1e-5);
  CHECK(gap(net(x), expected) < 1e-5);
  CHECK(net->module()->forward(x).equal(expected));
  const auto children = net->module()->children();  // the running mean has lost the draws' shifts
  CHECK(gap(children[1]->buffers()[0], children[0]->as<nn::Linear>()->forward(batch).mean(0)) <
        0.02);
  std::stringstream stream;
  torch::save(net, stream);
  auto loaded = wrapped();
  torch::load(loaded, stream);
  CHECK(gap(predict(loaded, GaussianLikelihood(), x).model_sd(), values({0})) < 1e-5);
}

TEST_CASE("Padding is never drawn", "[bayesian]") {
  auto net = make_bayesian(nn::Embedding(nn::EmbeddingOptions(3, 2).padding_idx(1)));
  const Tensor rows = net(torch::arange(3));
  CHECK((rows != net->module()->weight).any(1).equal(torch::tensor({true, false, true})));
}

TEST_CASE("Loading restores the default prior, and refuses another filter or plain weights",
          "[bayesian]") {
  const nn::Linear trained(2, 1);
  trained->weight.detach().fill_(5);
  const auto load = [](const auto& saved, auto into) {
    std::stringstream stream;
    torch::save(saved, stream);
    torch::load(into, stream);
    return into->block("weight")->prior().describe();
  };
  const auto net = make_bayesian(trained);
  CHECK(load(net, make_bayesian(nn::Linear(2, 1))) == "gvi::GaussianPrior(scale=5, mean=0)");
  CHECK_THROWS_WITH(
      load(net, make_bayesian(nn::Linear(2, 1),
                              [](ParameterChoice& p) { p.random = p.name == "weight"; })),
      ContainsSubstring("the same filter"));
  CHECK_THROWS_WITH(load(trained, make_bayesian(nn::Linear(2, 1))),
                    ContainsSubstring("and then call make_bayesian"));
}

TEST_CASE("Training the original by mistake is refused, and a last softmax is named",
          "[bayesian]") {
  nn::Sequential model(nn::Linear(3, 2), nn::Softmax(1));
  auto net = make_bayesian(model);
  const Objective objective(net, NllLoss(CategoricalLikelihood(2)), KlDivergence(), {.rows = 4});
  const Data data{torch::randn({4, 3}), torch::ones({4})};
  NaturalGradient optimiser(objective);
  objective->forward(model->forward(data.x), data.y).total.backward();
  CHECK_THROWS_WITH(optimiser.step(), ContainsSubstring("came from the original module"));
  CHECK(fit(net, objective, data, {.epochs = 1}).messages.at(0).code == "not-logits");
}

TEST_CASE("to_bayesian says what it skipped", "[bayesian]") {
  const nn::Sequential inner(nn::Linear(2, 1), nn::PReLU(),
                             nn::LayerNorm(std::vector<std::int64_t>{1}), nn::PReLU());
  Heard heard;
  const nn::Sequential net = to_bayesian(inner, Convert::all_layers, {}, heard.listener());
  CHECK(heard.warnings() == Names{"layers-skipped"});
  CHECK_THAT(heard.text("layers-skipped"),
             ContainsSubstring("3 of 7 weights") && ContainsSubstring("make_bayesian"));
  const Objective objective(net, AbsoluteLoss(), KlDivergence(), {.rows = 4});
  CHECK(fit(net, objective, {randn({4, 2}), randn({4})}, {.epochs = 1}).messages.at(0).code ==
        "layers-skipped");
}

}  // namespace gvi::test
