// The fused step against float64 autograd, over generated combinations of pieces and shapes.

#include <random>

#include "cpu/fused.hpp"
#include "layers/nn/route.hpp"

namespace gvi::test {
namespace {

struct OwnFormula : FormulaLoss<OwnFormula> {
  OwnFormula() { reset(); }
  void reset() override { own("width", width); }
  auto formula(const auto& f, const auto& y) const {
    const auto z = (y.values - f) / value_for(f, width);
    return y.sum(z.square().log1p() + z.atan() * z.tanh() + z.sigmoid().pow(1.5));
  }
  Tensor width = torch::full({1}, 1.3).requires_grad_();
};

/// What it reads is computed from its parameter, so it cannot be recorded once.
struct OwnDerived : FormulaLoss<OwnDerived> {
  OwnDerived() { reset(); }
  void reset() override { own("log_width", log_width); }
  auto formula(const auto& f, const auto& y) const {
    return y.sum(((y.values - f) / value_for(f, log_width.exp())).square());
  }
  Tensor log_width = torch::zeros({1}).requires_grad_();
};

struct OwnTensors : LossModule<OwnTensors> {
  Tensor evaluate(const Tensor& f, const Targets& y) const override {
    return y.sum(f.sub_(y.values).square().log1p());
  }
};

struct OwnExpectation : LossModule<OwnExpectation> {
  Tensor evaluate(const Tensor& f, const Targets& y) const override { return y.sum(y.values - f); }
  Tensor expectation(const Latent& f, const Targets& y) const override {
    return LossBase::expectation(f, y).square();
  }
};

struct OwnDivergence : FormulaDivergence<OwnDivergence> {
  auto formula(const auto& x) const { return x.shift.square().log1p() + x.log_ratio.square(); }
};

struct OwnTensorDivergence : DivergenceModule<OwnTensorDivergence> {
  Tensor evaluate(const Pair& pair) const override { return -pair.log_integral(0.5, 0.5); }
};

struct Case {
  std::string likelihood = "gaussian";
  std::string loss = "nll";
  bool predictive = false;
  std::string divergence = "kl";
  std::string prior = "gaussian";
  Estimator estimator = Estimator::automatic;
  std::int64_t draws = 1;
  std::int64_t rows = 32;
  std::int64_t inputs = 13;
  std::vector<std::int64_t> hidden = {50};
  std::int64_t targets = 1;
  std::int64_t activation = 0;  // each layer takes the next kind
  bool bias = true;
  bool weighted = false;
  double scale = 0.15;  // the posterior's
  float wild = 0;       // if not 0, one row's target
};

/// A case of odd sizes, with the default pieces.
Case any_shape(std::mt19937& random) {
  const auto pick = [&]<class T>(std::initializer_list<T> options) {
    return options.begin()[random() % options.size()];
  };
  using Widths = std::vector<std::int64_t>;
  return {.estimator = pick({Estimator::moments, Estimator::local, Estimator::weights}),
          .draws = pick({1, 2, 3}),
          .rows = pick({2, 7, 32, 45, 131}),
          .inputs = pick({1, 5, 16, 19}),
          .hidden = pick({Widths{}, {1}, {17}, {50}, {3, 33}, {9, 2, 16}}),
          .targets = pick({1, 1, 2, 3}),
          .activation = pick({0, 0, 1, 2, 3}),
          .bias = pick({true, true, true, false}),
          .weighted = pick({false, true}),
          .scale = pick({0.005, 0.15, 0.15})};
}

const Names likelihoods{"gaussian", "heteroscedastic",  "student-t:4", "student-t:5",
                        "laplace",  "bernoulli",        "categorical", "poisson",
                        "mixture",  "negative-binomial"};

Likelihood likelihood_of(const Case& c) {
  const NoiseOptions noise{.scale = 0.8, .targets = c.targets};
  if (c.likelihood == "heteroscedastic") return HeteroscedasticLikelihood(c.targets);
  if (c.likelihood.starts_with("student-t"))
    return StudentTLikelihood(c.likelihood.back() - '0', noise);
  if (c.likelihood == "mixture") return MixtureLikelihood(2, c.targets, 0.05);
  if (c.likelihood == "negative-binomial") return NegativeBinomialLikelihood(c.targets);
  if (c.likelihood == "laplace") return LaplaceLikelihood(noise);
  if (c.likelihood == "bernoulli") return BernoulliLikelihood(c.targets);
  if (c.likelihood == "categorical") return CategoricalLikelihood(3);
  return c.likelihood == "poisson" ? Likelihood(PoissonLikelihood(c.targets))
                                   : GaussianLikelihood(noise);
}

Loss loss_of(const Case& c) {
  if (c.loss == "own") return std::make_shared<OwnFormula>();
  if (c.loss == "own-derived") return std::make_shared<OwnDerived>();
  if (c.loss == "own-tensors") return std::make_shared<OwnTensors>();
  if (c.loss == "own-expectation") return std::make_shared<OwnExpectation>();
  const Loss loss = make_loss(c.loss, likelihood_of(c));
  return c.predictive ? Loss(PredictiveLoss(loss)) : loss;
}

Divergence divergence_of(const Case& c) {
  if (c.divergence == "own") return std::make_shared<OwnDivergence>();
  if (c.divergence == "own-tensors") return std::make_shared<OwnTensorDivergence>();
  return make_divergence(c.divergence);
}

torch::nn::Sequential network_of(const Case& c, std::int64_t outputs) {
  using torch::nn::AnyModule;
  const std::array activations{AnyModule(torch::nn::ReLU()), AnyModule(torch::nn::Tanh()),
                               AnyModule(torch::nn::SiLU()), AnyModule(torch::nn::GELU())};
  torch::nn::Sequential net;
  std::int64_t inputs = c.inputs;
  for (std::size_t left = c.hidden.size() + 1; left-- > 0;) {
    const std::int64_t width = left == 0 ? outputs : c.hidden[left - 1];
    const auto shape = torch::nn::LinearOptions(inputs, width).bias(c.bias);
    BlockOptions block{.prior = GaussianPrior(1.5, 0.1), .initial_scale = c.scale};
    if (c.prior == "fitted") {
      const BayesLinear earlier(shape, BlockOptions{.initial_scale = 0.7});
      shake(*earlier, 0.1);
      block.prior = FittedPrior(earlier->block->family());
    } else if (c.prior != "gaussian") {
      block.prior = make_prior(c.prior);
    }
    net->push_back(BayesLinear(shape, block));
    if (left > 0) net->push_back(activations[(c.activation + left - 1) % 4].clone());
    inputs = width;
  }
  return net;
}

/// Twice the batch's rows. The batch is the odd ones, and one of its targets is missing.
Data data_of(const Case& c) {
  Tensor y = torch::randn({2 * c.rows, c.likelihood == "categorical" ? 1 : c.targets});
  if (c.likelihood == "bernoulli") y = y.gt(0).to(f32);
  if (c.likelihood == "categorical") y = (y + 1).round().clamp(0, 2);
  if (c.likelihood == "poisson" || c.likelihood == "negative-binomial") y = y.square().round();
  y[1][0] = NAN;
  if (c.wild != 0) y[3][0] = c.wild;
  return {.x = torch::randn({2 * c.rows, c.inputs}), .y = y};
}

/// Compares the step with autograd on every instruction set. Returns the parts that had a formula.
Parts compare(const Case& c) {
  CAPTURE(c.likelihood, c.loss, c.predictive, c.divergence, c.prior, c.estimator, c.draws, c.rows,
          c.inputs, c.hidden, c.targets, c.activation, c.bias, c.weighted, c.scale, c.wild);
  const Data data = data_of(c);
  const Loss loss = loss_of(c);
  const torch::nn::Sequential net = network_of(c, loss->outputs(data.y.size(1)));
  const Objective objective(net, loss, divergence_of(c),
                            {.rows = 500, .loss_weight = 0.7, .divergence_weight = {1.5}});
  shake(*objective, 0.1);
  const Tensor weights = c.weighted ? torch::rand({2 * c.rows}) + 0.5 : Tensor();
  const Tensor batch = torch::arange(1, 2 * c.rows, 2).flip(0);
  const Tensor expected = by_autograd(objective, {data.x.index({batch}), data.y.index({batch})},
                                      {.estimator = c.estimator, .draws = c.draws},
                                      c.weighted ? weights.index({batch}) : Tensor());

  Parts taken;
  for (const loops::InstructionSet set : loops::instruction_sets()) {
    CAPTURE(set);
    const Recorder recorder(loops::loops_for(set));
    const auto attempt =
        recorder.backend.step(detail::Route(net, c.estimator), *objective, data, weights, c.draws);
    REQUIRE(attempt.index() == 1);
    detail::Step& step = *std::get<1>(attempt);
    const RandomScope scope(5);
    const std::span rows(batch.data_ptr<std::int64_t>(), c.rows);
    std::vector<Tensor> parts{values({step.gradient(rows).total()})};
    for (const Tensor& gradient : step.gradients) parts.push_back(gradient.flatten());
    CHECK(number(((torch::cat(parts) - expected).abs() /
                  (expected.abs() + 0.02 * expected.slice(0, 1).abs().max()))
                     .max()) < 1e-4);
    taken = recorder.taken;
  }
  return taken;
}

bool goes_together(const Case& c) {
  try {
    const Loss loss = loss_of(c);
    return loss->likelihood() || c.likelihood == "gaussian";
  } catch (const std::invalid_argument&) {
    return false;
  }
}

/// Where `moments` leaves the loss to autograd.
bool correlates(const Case& c) {
  return c.estimator == Estimator::moments && !c.hidden.empty() && c.activation == 0 &&
         (c.targets > 1 || c.likelihood == "mixture" || c.likelihood == "heteroscedastic" ||
          c.likelihood == "categorical");
}

constexpr std::array estimators{Estimator::moments, Estimator::local, Estimator::weights,
                                Estimator::mean};

}  // namespace

TEST_CASE("The fused step is autograd's for every loss, likelihood and estimator", "[fused]") {
  const std::string loss =
      GENERATE("nll", "beta:1.25", "gamma:1.25", "gamma:1.000001", "beta:1", "crps", "energy",
               "brier", "spherical", "interval", "hyvarinen", "absolute", "huber:0.7",
               "quantile:0.2", "own", "own-tensors", "own-expectation", "own-derived");
  std::mt19937 random(std::accumulate(loss.begin(), loss.end(), 0U));
  for (const std::string& likelihood : likelihoods) {
    for (const Estimator estimator : estimators) {
      Case c = any_shape(random);
      std::tie(c.loss, c.likelihood, c.estimator) = std::tie(loss, likelihood, estimator);
      if (!goes_together(c)) continue;
      const bool plain = correlates(c) || (loss.starts_with("own-") && loss != "own-tensors") ||
                         (loss == "crps" && likelihood == "poisson") ||
                         (loss == "interval" && likelihood == "mixture") ||
                         (likelihood == "negative-binomial" && loss != "nll" && loss != "beta:1");
      CAPTURE(loss, likelihood, estimator);
      CHECK(compare(c).contains("the loss") != plain);
    }
  }
}

TEST_CASE("The fused step is autograd's for every predictive score", "[fused]") {
  const std::string loss = GENERATE("nll", "crps", "brier", "interval");
  std::mt19937 random(std::accumulate(loss.begin(), loss.end(), 0U));
  for (const std::string& likelihood : likelihoods) {
    for (const Estimator estimator : estimators) {
      Case c = any_shape(random);
      std::tie(c.loss, c.likelihood, c.estimator) = std::tie(loss, likelihood, estimator);
      c.predictive = true;
      if (loss == "brier") c.targets = 1;
      if (!goes_together(c)) continue;
      const bool fused = compare(c).contains("the loss");
      CAPTURE(loss, likelihood, estimator);
      const bool needs_search =
          loss != "nll" && (likelihood == "mixture" || likelihood == "negative-binomial");
      if (loss != "interval" && likelihood != "poisson" && !needs_search)
        CHECK(fused != correlates(c));
    }
  }
}

TEST_CASE("The fused step is autograd's for every divergence and prior", "[fused]") {
  const std::string divergence = GENERATE(
      "kl", "renyi:0.5", "renyi:2.5", "renyi:1.000001", "beta:1.5", "beta:0.75", "gamma:1.5",
      "gamma:0.75", "gamma:1", "alpha:0.5", "alpha:1.5", "joint-beta:1.02", "joint-alpha:0.98",
      "reverse-kl", "jeffreys", "fisher", "wasserstein", "own", "own-tensors");
  std::mt19937 random(std::accumulate(divergence.begin(), divergence.end(), 0U));
  for (const std::string prior : {"gaussian", "fitted", "laplace", "student-t", "mixture"}) {
    const bool gaussian = prior == "gaussian" || prior == "fitted";
    if (!gaussian && divergence != "kl" && divergence != "renyi:0.5") continue;
    for (int trial = 0; trial < 3; ++trial) {
      Case c = any_shape(random);
      std::tie(c.divergence, c.prior) = std::tie(divergence, prior);
      if (divergence.starts_with("joint")) {
        c.inputs = 5;
        c.hidden = {7};
      }
      CAPTURE(divergence, prior);
      CHECK(compare(c).contains("the divergence") ==
            (divergence != "own-tensors" && (gaussian || divergence == "kl")));
    }
  }
}

TEST_CASE("A wild target pulls on a fused robust loss as under autograd", "[fused]") {
  const std::string loss = GENERATE("beta:1.25", "gamma:1.25", "brier", "spherical");
  for (const std::string likelihood : {"gaussian", "heteroscedastic", "student-t:4", "laplace"}) {
    for (const Estimator estimator : {Estimator::automatic, Estimator::local}) {
      for (const float wild : {1e6F, -1e15F, 1e30F})
        compare({.likelihood = likelihood,
                 .loss = loss,
                 .estimator = estimator,
                 .rows = 7,
                 .wild = wild});
    }
  }
}

TEST_CASE("The fused step is autograd's with the BLAS, and on several threads", "[fused]") {
  const Threads threads(GENERATE(1, 3));
  const bool predictive = GENERATE(false, true);
  for (const Estimator estimator : estimators) {
    compare({.predictive = predictive,
             .estimator = estimator,
             .draws = 2,
             .rows = 301,
             .hidden = {147, 141, 143},
             .activation =
                 estimator == Estimator::weights ? 3 : 0,  // 3 puts a ReLU between wide layers
             .weighted = true,
             .scale = 0.02});
  }
}

}  // namespace gvi::test
