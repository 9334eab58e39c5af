#include "test.hpp"

namespace gvi::test {
namespace {

std::string said(const std::vector<Message>& messages, const std::string& code) {
  return Heard{messages}.text(code);
}

BlackBoxModel of_one(const std::function<Tensor(const Tensor&)>& loss, double prior_sd) {
  return named_model([=](Parameters& p) { p.add("x", dist::normal(0, prior_sd)); },
                     [=](const Parameters& p, const Data&) { return loss(p["x"]); });
}

/// The mean and the sd of a model of one free parameter, by quadrature.
Tensor moments_of(const BlackBoxModel& model) {
  const Tensor grid = torch::linspace(-12, 12, 4801, f64).view({-1, 1});
  Tensor logs = model.prior->log_density(grid.unsqueeze(1)).flatten();
  for (std::int64_t k = 0; k < 4801; ++k) logs[k] -= model.loss(grid.narrow(0, k, 1), {}).sum();
  const Tensor mean = logs.softmax(0).dot(grid.flatten());
  return torch::stack({mean, logs.softmax(0).dot((grid.flatten() - mean).square()).sqrt()});
}

Tensor moments_of(const Tensor& draws) { return torch::stack({draws.mean(), draws.std()}); }

}  // namespace

TEST_CASE("A model that branches on a parameter gives the right answer", "[blackbox]") {
  const int way = GENERATE(0, 1, 2);
  const auto loss = [&](const Tensor& all) {
    std::vector<Tensor> each;
    for (const Tensor& x : all.split(1)) {
      const bool is_high = way == 0   ? (x > 0.5).item<bool>()
                           : way == 1 ? x.item<double>() > 0.5
                                      : x.data_ptr<double>()[0] > 4.5;  // which no trace can see
      each.push_back(way < 2 ? (x - 0.5).square() * (is_high ? 4 : 0.25)
                             : (x - 6).square() * 2 + (is_high ? x - 4.5 : 0 * x));
    }
    return torch::cat(each);
  };
  const BlackBoxModel model = of_one(loss, 3);
  const NutsFit fit = sample_nuts(model, {}, {.warmup = 150, .draws = 600});
  CHECK(gap(moments_of(fit.draws["x"]), moments_of(model)) < 0.1);
  CHECK(said(fit.messages, "wrong-gradient").empty());
  if (way > 0)
    CHECK_THAT(said(fit.messages, "autograd"),
               ContainsSubstring(way == 1 ? "out of its tensor" : "memory"));
}

TEST_CASE("A broken gradient and a random loss are reported", "[blackbox]") {
  const auto broken = [](const Tensor& x) { return x.square() * x[0].item<double>() + x.pow(4); };
  const BlackBoxModel by_draw = one_draw_model([&](Parameters& p) {
    return RowTerms{broken(1 + p.add("x", dist::normal(0, 1))).flatten()};
  });
  CHECK_THAT(said(fit(by_draw, KlDivergence(), {}, {.fit = {.epochs = 4}}).summary.messages,
                  "wrong-gradient"),
             ContainsSubstring("gradient in x"));
  const BlackBoxModel noisy = of_one([](const Tensor& x) { return x * torch::randn_like(x); }, 1);
  const NutsOptions few{.chains = 1, .warmup = 100, .draws = 8, .max_depth = 2};
  CHECK(!said(sample_nuts(noisy, {}, few).messages, "random-loss").empty());
}

TEST_CASE("Points that fail an assertion are rejected without the model's code", "[blackbox]") {
  int calls = 0;
  const BlackBoxModel half = one_draw_model([&](Parameters& p) {
    const Tensor x = p.add("x", dist::normal(0, 1));
    ++calls;
    if (!at::_is_all_true(x > -1).item<bool>()) throw NumericalError("out of range");
    return RowTerms{0 * x.flatten()};
  });
  const NutsFit fit = sample_nuts(half, {}, {.draws = 2000});
  const double mean = std::exp(-0.5) / std::sqrt(2 * M_PI) / (0.5 * std::erfc(-M_SQRT1_2));
  CHECK(std::abs(number(fit.draws["x"].mean()) - mean) < 0.06);
  CHECK(calls < 100);
}

TEST_CASE("Chains give the same draws on any number of threads, and by either route",
          "[blackbox]") {
  BlackBoxModel model = of_one([](const Tensor& x) { return x.exp() - 3 * x; }, 2);
  const NutsOptions options{.warmup = 100, .draws = 500};
  const NutsFit alone = sample_nuts(model, {}, options);
  CHECK(alone.plan.fused());
  CHECK(sample_nuts(model, {}, options, {.workers = 3}).draws.theta().equal(alone.draws.theta()));
  CHECK(gap(moments_of(alone.draws["x"]), moments_of(model)) < 0.06);
  model.record = false;
  const NutsFit plain = sample_nuts(model, {}, options);
  CHECK(!plain.plan.fused());
  CHECK(gap(moments_of(plain.draws["x"]), moments_of(model)) < 0.06);
}

TEST_CASE("A large model's metric finds its few strong directions", "[blackbox]") {
  const std::int64_t size = 150;
  const Tensor axes = std::get<0>(torch::linalg_qr(randn({size, 3})));
  const Tensor tight = 100 * axes.t();
  const BlackBoxModel model{.start = torch::zeros({size}, f64),
                            .loss = [&](const Tensor& theta, const Data&) {
                              return 0.5 * theta.mm(tight.t()).square().sum(1, true);
                            }};
  const NutsFit fit = sample_nuts(model, {}, {.chains = 2});
  CHECK(number(fit.tensors.at("n_steps").mean()) < 64);  // a diagonal one would need hundreds
  const Tensor theta = fit.draws.theta().flatten(0, 1);
  CHECK(gap(theta.mm(axes).std(0) * 100, values({1})) < 0.1);
  CHECK(gap(theta.var(0).mean(), values({147.0 / 150})) < 0.02);
}

TEST_CASE("A prior that piles up at both ends keeps its moments", "[blackbox]") {
  const BlackBoxModel model =
      named_model([](Parameters& p) { p.add("x", dist::beta(0.05, 0.05)); },
                  [](const Parameters& p, const Data&) { return 0 * p["x"]; });
  CHECK(gap(moments_of(sample_nuts(model, {}).draws["x"]), values({0.5, std::sqrt(0.25 / 1.1)})) <
        0.05);
}

TEST_CASE("A mode that the draws miss is reported, unless it is negligible", "[blackbox]") {
  const auto wells = [](double handicap) {
    return of_one(
        [=](const Tensor& x) {
          return -torch::logaddexp(-8 * (x - 1).square(), 1.1 - handicap - 8 * (x - 15).square());
        },
        10);
  };
  CHECK_THAT(said(sample_nuts(wells(0), {}).messages, "several-modes"), ContainsSubstring("in x"));
  CHECK(sample_nuts(wells(12), {}).messages.empty());
  const BlackBoxFit q = fit(wells(0), RenyiDivergence(0.5), {}, {.fit = {.epochs = 300}});
  CHECK_THAT(said(q.summary.messages, "several-modes"), ContainsSubstring("in x"));
}

TEST_CASE("Importance sampling corrects a fit that is near, and warns of one that is far",
          "[blackbox]") {
  const BlackBoxModel skewed = of_one([](const Tensor& x) { return x.exp() - 2 * x; }, 3);
  const BlackBoxFit near = fit(skewed, KlDivergence(), {}, {.fit = {.epochs = 500}});
  CHECK(gap(moments_of(near.draws["x"]), moments_of(skewed)) < 0.02);
  CHECK(gap(moments_of(near.posterior->sample(100'000)), moments_of(skewed)) > 0.04);
  CHECK(Heard{near.summary.messages}.warnings().empty());

  const BlackBoxModel ridge = named_model(
      [](Parameters& p) {
        p.add("free", dist::normal(0, 1));
        p.add("second", dist::normal(p.add("first", dist::normal(0, 1)), 0.02));
      },
      [](const Parameters& p, const Data&) { return 0 * p["free"]; });
  const std::string text =
      said(fit(ridge, KlDivergence(), {}, {.fit = {.epochs = 500}}).summary.messages, "poor-fit");
  CHECK_THAT(text, ContainsSubstring("first") && ContainsSubstring("second") &&
                       !ContainsSubstring("free"));
}

TEST_CASE("A centred hierarchy keeps its scale, or says that it collapsed", "[blackbox]") {
  const Tensor effects = 250 + 25 * randn({12});
  const Data data{.x = {}, .y = effects + 10 * randn({12})};
  BlackBoxModel model = named_model(
      [](Parameters& p) {
        const Tensor mean = p.add("mean", dist::normal(0, 500));
        p.add("effect", dist::normal(mean, p.add("spread", dist::half_normal(50))), 12);
      },
      [](const Parameters& p, const Data& rows) {
        return 0.5 * ((rows.y - p["effect"]) / 10).square();
      });
  const BlackBoxFit q = fit(model, KlDivergence(), data, {.family = full_covariance()});
  CHECK_THAT(number(q.draws["spread"].mean()),
             WithinRel(number(sample_nuts(model, data).draws["spread"].mean()), 0.1));

  model.start[1] = -30;
  const BlackBoxFit stuck =
      fit(model, RenyiDivergence(0.5), data, {.fit = {.epochs = 20}, .locate = false});
  CHECK_THAT(said(stuck.summary.messages, "collapsed"), ContainsSubstring("spread"));
}

TEST_CASE("A named prior takes a divergence that needs its draws", "[blackbox]") {
  const auto loss = [](const Tensor& x) { return 10 * (x - 1).square(); };
  const BlackBoxModel plain{.start = values({0}),
                            .loss = [&](const Tensor& x, const Data&) { return loss(x); }};
  const auto moments = [](const BlackBoxModel& model, const Divergence& divergence) {
    return moments_of(fit(model, divergence, {}, {.fit = {.epochs = 800}}).draws.theta());
  };
  for (const Divergence& divergence :
       {Divergence(JeffreysDivergence()), Divergence(FisherDivergence())})
    CHECK(gap(moments(of_one(loss, 1), divergence), moments(plain, divergence)) < 0.05);
}

TEST_CASE("Named parameters take the joint form of a divergence that sums", "[blackbox]") {
  const auto loss = [](const Tensor& x) { return 10 * (x - 1).square().sum(1, true); };
  const BlackBoxModel plain{.start = values({0, 0}),
                            .loss = [&](const Tensor& x, const Data&) { return loss(x); }};
  const BlackBoxModel named =
      named_model([](Parameters& p) { p.add("x", dist::normal(0, 1), 2); },
                  [&](const Parameters& p, const Data&) { return loss(p["x"]); });
  const auto moments = [](const BlackBoxModel& model, const Divergence& divergence) {
    return moments_of(fit(model, divergence, {}, {.fit = {.epochs = 800}}).draws.theta());
  };
  CHECK(gap(moments(named, BetaDivergence(1.5)), moments(plain, BetaDivergence(1.5, Form::joint))) <
        0.02);
  CHECK(gap(moments(named, AlphaDivergence(0.5)),
            moments(plain, AlphaDivergence(0.5, Form::joint))) < 0.02);
}

TEST_CASE("Leave-one-out matches exact refits of a conjugate regression", "[blackbox]") {
  const Tensor x = randn({40, 3});
  const Tensor y = x.mv(values({1, -1, 0.5})) + randn({40});
  const BlackBoxModel model{
      .start = torch::zeros({3}, f64), .loss = [](const Tensor& theta, const Data& b) {
        return 0.5 * ((b.y - theta.mm(b.x.t())).square() + std::log(2 * M_PI));
      }};
  const Tensor exact = torch::empty({40}, f64);
  for (std::int64_t i = 0; i < 40; ++i) {
    const Tensor others = torch::arange(40) != i;
    const oracle::LinearRegression refit(x.index({others}), y.index({others}));
    const Tensor variance = 1 + x[i].dot(refit.covariance().mv(x[i]));
    exact[i] =
        -0.5 * ((y[i] - x[i].dot(refit.mean())).square() / variance + (2 * M_PI * variance).log());
  }
  const LeaveOneOut found =
      leave_one_out(model, {x, y}, sample_nuts(model, {x, y}, {.draws = 10'000}).draws);
  CHECK(gap(found.rows, exact) < 0.02);
  CHECK_THAT(found.score, WithinAbs(number(exact.sum()), 0.05));
  CHECK_THAT(found.standard_error, WithinRel(number(exact.std(false)) * std::sqrt(40), 0.01));
  CHECK(found.messages.empty());
  CHECK(compare(found, found) == std::pair(0.0, 0.0));
}

TEST_CASE("Pareto k is the shape of the ratios' tail", "[blackbox]") {
  const Tensor shapes = values({0.2, 0.5, 1});
  const Tensor levels = (torch::arange(20'000, f64).unsqueeze(1) + 0.5) / 20'000;
  CHECK(gap(smooth_importance(-shapes * levels.log()).k, shapes) < 0.02);
  CHECK_THAT(said(leave_one_out(shapes * levels.log()).messages, "influential-rows"),
             ContainsSubstring("row 2"));
}

TEST_CASE("Quadrature gives a robust loss of any distribution, in any units", "[blackbox]") {
  using Shape = Observed::Shape;
  const auto losses = [](const Observed& given, const Tensor& y) {
    return ObservedLoss([](const Likelihood& l) { return GammaLoss(l, 1.5); })(given, y);
  };
  const Tensor y = values({1, 4, 2, 30});
  const Tensor mean = values({2, 3, 0.5, 9});
  const Tensor sd = values({1, 2, 0.5, 3});
  const Tensor exact = losses({Shape::normal, mean, sd}, y);
  CHECK(gap(losses({Shape::normal, 1e3 * mean, 1e3 * sd}, 1e3 * y), exact) < 1e-12);
  const auto normal = [&](const Tensor& t) {
    return -0.5 * ((t - mean) / sd).square() - (sd * std::sqrt(2 * M_PI)).log();
  };
  CHECK(gap(losses({Shape::continuous, mean, sd, 0, normal}, y), exact) < 1e-6);
  const auto poisson = [&](const Tensor& t) { return t * mean.log() - mean - (t + 1).lgamma(); };
  CHECK(gap(losses({Shape::counts, mean, mean.sqrt(), 0, poisson, 0 * y}, y),
            losses({Shape::poisson, mean}, y)) < 1e-9);
  // For an exponential, the integral of p^g is mean^(1-g) / g. The robust spread of y is 1.4826.
  const auto exponential = [&](const Tensor& t) { return -t / mean - mean.log(); };
  const Tensor own = mean / 1.4826;
  const Tensor ratio = ((-y / mean).exp() / own).sqrt() / (own.rsqrt() / 1.5).pow(1.0 / 3);
  CHECK(gap(losses({Shape::continuous, mean, mean, 0, exponential, 0 * y}, y), -3 * (ratio - 1)) <
        1e-4);
}

}  // namespace gvi::test
