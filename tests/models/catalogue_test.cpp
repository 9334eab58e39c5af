#include "test.hpp"

namespace gvi::test {
namespace {

/// The log loss, times a factor.
struct TemperedLoss : FormulaLoss<TemperedLoss> {
  TemperedLoss(const Likelihood& likelihood, double factor)
      : FormulaLoss(likelihood), factor(factor) {}
  auto formula(const auto& f, const auto& y) const {
    return -factor * y.sum(likelihood_for(f)->forecast(f)->log_density(y.values));
  }
  double factor;
};

struct OwnKl : DivergenceModule<OwnKl> {
  Tensor evaluate(const Pair& pair) const override { return pair.kl(); }
};

/// Gaussian noise, with a parameter whose name and sign a file must not mistake for a scaling's.
struct OwnNoise : LikelihoodModule<OwnNoise> {
  OwnNoise() { reset(); }
  void reset() override { own("scale", log_sd); }
  ForecastPtr forecast(const Tensor& f) const override {
    return HeteroscedasticLikelihood()->forecast(torch::cat({f, log_sd.expand_as(f)}, -1));
  }
  std::int64_t targets() const override { return 1; }
  Tensor log_sd = torch::zeros({1}).requires_grad_();
};

void register_own_pieces() {
  static std::once_flag once;
  std::call_once(once, [] {
    register_loss({.usage = "own-loss:W",
                   .help = "tempered",
                   .make = [](const Likelihood& likelihood,
                              double w) { return std::make_shared<TemperedLoss>(likelihood, w); },
                   .default_parameter = 2,
                   .traits = {.robust = false}});
    register_divergence({"own-kl", "", [](double) { return std::make_shared<OwnKl>(); }});
    register_likelihood({"own-noise", "", [](const LikelihoodSetup&, double) {
                           return std::make_shared<OwnNoise>();
                         }});
    register_prior({"own-prior:S", "", [](double scale) { return GaussianPrior(scale); }});
    register_kernel(
        {"own-kernel", "", [](std::int64_t inputs, const KernelOptions& options, double) {
           return MaternKernel(inputs, 1.5, options);
         }});
  });
}

}  // namespace

TEST_CASE("Registered pieces fit as their built-in twins do", "[catalogue]") {
  register_own_pieces();
  const Data data = toy(60);
  Settings built_in{.model = GENERATE("bnn", "dgp"),
                    .inducing = 5,
                    .kernel = "matern32",
                    .loss_weight = 2,
                    .prior = "gaussian:2",
                    .estimator = "weights",
                    .epochs = 10};
  if (built_in.model == "bnn") built_in.family = "mean-field";
  Settings own = built_in;
  own.kernel = "own-kernel";
  own.loss = "own-loss";
  own.loss_weight = 1;
  own.divergence = {"own-kl"};
  own.prior = "own-prior:2";
  CHECK(gap(Model::fit(data, own).predict(data.x).mean(),
            Model::fit(data, built_in).predict(data.x).mean()) < 1e-3);

  own.divergence = {"kl"};
  Plan plan;
  Model::fit(data, own, {.on_plan = [&](const Plan& made) { plan = made; }});
  CHECK(plan.fused() == (own.model == "bnn"));
}

TEST_CASE("Registered pieces are tuned and saved, and a program that lacks one names it",
          "[catalogue]") {
  register_own_pieces();
  const Data data = toy(100);
  const Settings settings{.model = "linear",
                          .likelihood = "own-noise",
                          .loss = "own-loss:1",
                          .epochs = 60,
                          .learning_rate = 0.05};
  const Model model =
      tune(data, {.settings = settings, .fixed = {"divergence", "divergence_weight"}}).model;
  CHECK(number(model.likelihood().as<OwnNoise>()->log_sd) < 0);
  const Folder folder;
  model.save(folder / "m.gvi");
  CHECK(Model::load(folder / "m.gvi").predict(data.x).sd().equal(model.predict(data.x).sd()));

  if (std::string_view(GVI_COMMAND).empty()) SKIP("the gvi command is not built");
  const std::string command =
      c10::str("'" GVI_COMMAND "' inspect ", folder / "m.gvi", " 2>", folder / "log");
  CHECK(std::system(command.c_str()) != 0);  // NOLINT(bugprone-command-processor)
  CHECK_THAT(read_text(folder / "log"),
             ContainsSubstring("uses the likelihood \"own-noise\", which this program lacks"));
}

TEST_CASE("A name that is taken or cannot be typed is refused", "[catalogue]") {
  const auto make = [](double) { return KlDivergence(); };
  CHECK_THROWS_WITH(register_divergence({"renyi", "", make}), ContainsSubstring("already"));
  CHECK_THROWS_WITH(register_divergence({"a,b", "", make}), ContainsSubstring("letters"));
  CHECK_THROWS_WITH(register_divergence({"empty", "", {}}), ContainsSubstring("nothing to make"));
}

TEST_CASE("A model's parts reproduce its predictions", "[catalogue]") {
  const Data data = toy(50);
  const Model model =
      Model::fit({10 * data.x + 3, 100 * data.y}, {.family = "mean-field", .epochs = 20});
  const auto [shift, scale] = model.input_scaling();
  const Scaling target = model.target_scaling();
  const Predictive p = predict(model.network(), model.likelihood(), (data.x - shift) / scale)
                           .rescaled(target.shift, target.scale);
  CHECK(gap(p.quantile(0.9), model.predict(data.x).quantile(0.9)) < 1e-9);
}

TEST_CASE("Messages carry a code, a level and a column", "[catalogue]") {
  std::vector<Message> messages;
  std::string sentences;
  Model::fit(Table::from_text("a,b,y\n1,7,2\n,7,4\n3,7,7\n"), {}, {.epochs = 1},
             {.on_message = [&](const Message& m) {
               messages.push_back(m);
               sentences += m.sentence();
             }});
  const auto imputed = std::ranges::find(messages, "imputed", &Message::code);
  REQUIRE(imputed != messages.end());
  CHECK(imputed->column == "a");
  CHECK(imputed->level == Message::Level::info);
  for (const Message& message : messages)
    CHECK_THAT(sentences, ContainsSubstring(message.sentence()));
}

TEST_CASE("Names that only a model can build are refused alone", "[catalogue]") {
  CHECK_THROWS_WITH(make_family("unrestricted"), ContainsSubstring("sample_network"));
  CHECK_THROWS_WITH(make_prior("learned"), ContainsSubstring("layer's shape"));
}

}  // namespace gvi::test
