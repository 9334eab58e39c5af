#include "test.hpp"

namespace gvi::test {
namespace {

/// A model with no data.
BlackBoxModel prior_alone(const std::function<void(Parameters&)>& declare) {
  return named_model([=](Parameters& p) { declare(p); },
                     [](const Parameters& p, const Data&) { return 0 * p["x"].slice(1, 0, 1); });
}

BlackBoxModel gaussian_mean(double prior_sd, double noise_sd) {
  return {.start = torch::zeros({1}, f64),
          .loss = [=](const Tensor& theta,
                      const Data& b) { return 0.5 * ((b.y - theta) / noise_sd).square(); },
          .prior = GaussianPrior(prior_sd)};
}

struct LogNormalFamily : FamilyModule<LogNormalFamily> {
  LogNormalFamily(const Tensor& mean, double scale)
      : centre(mean.log().requires_grad_()),
        log_sd(torch::full_like(mean, std::log(scale)).requires_grad_()) {
    reset();
  }
  void reset() final {
    own("centre", centre);
    own("log_sd", log_sd);
  }
  Tensor sample(std::int64_t count) const override {
    return Gaussian{centre, log_sd}.sample(count).exp();
  }
  Tensor log_density(const Tensor& x) const override {
    return Gaussian{centre, log_sd}.log_density(x.log()) - x.log();
  }

  Tensor centre;
  Tensor log_sd;
};

Names codes(const std::vector<Message>& messages) {
  Names all;
  for (const Message& message : messages) all.push_back(message.code);
  return all;
}

}  // namespace

TEST_CASE("Each prior, with its Jacobian, has mass 1 and the right mean", "[named]") {
  const std::vector<std::pair<Distribution, double>> cases{
      {dist::normal(1, 2), 1},      {dist::student_t(9, 1, 0.5), 1},
      {dist::uniform(-1, 4), 1.5},  {dist::half_normal(2), 2 * std::sqrt(2 / M_PI)},
      {dist::half_cauchy(3), NAN},  {dist::log_normal(0.5, 0.4), std::exp(0.58)},
      {dist::exponential(4), 0.25}, {dist::gamma(25, 4), 6.25},
      {dist::beta(2, 5), 2.0 / 7}};
  const Tensor grid = torch::linspace(-25, 25, 10'001, f64).unsqueeze(1);
  const auto check = [&](const BlackBoxModel& model, double mass, double mean) {
    const Tensor weights = model.prior->log_density(grid.unsqueeze(1)).flatten().exp() * 0.005;
    CHECK_THAT(number(weights.sum()), WithinAbs(mass, 1e-6));
    const Tensor x = ParameterDraws(model, grid)["x"][0].select(1, 0);
    if (!std::isnan(mean)) CHECK_THAT(number(weights.dot(x)) / mass, WithinAbs(mean, 1e-5));
  };
  for (const auto& [prior, mean] : cases)
    check(prior_alone([own = prior](Parameters& p) { p.add("x", own); }), 1, mean);
  check(prior_alone([](Parameters& p) { p.add("x", dist::cauchy(0, 1).below(0)); }), 0.5, NAN);
  check(prior_alone([](Parameters& p) { p.add("x", dist::dirichlet(values({2, 6})), 2); }), 1,
        0.25);
}

TEST_CASE("NUTS respects orders, simplexes, hierarchies and bounds that move", "[named]") {
  const BlackBoxModel model = prior_alone([](Parameters& p) {
    p.add("x", dist::normal(0, 1).ordered(), 2);
    p.add("share", dist::dirichlet(values({1, 2, 3})), 3);
    const Tensor a = p.add("a", dist::uniform(0, 1));
    p.add("b", dist::flat().above(0).below(1 - a));  // uniform on a triangle
    p.derive("twice", 2 * p.add("c", dist::normal(a, 1)));
  });
  const NutsFit fit =
      sample_nuts(model, {}, {.chains = 8, .warmup = 150, .draws = 300, .target_acceptance = 0.8});
  CHECK(fit.draws.names() ==
        Names{"x[1]", "x[2]", "share[1]", "share[2]", "share[3]", "a", "b", "c", "twice"});
  const double half_gap = 1 / std::sqrt(M_PI);
  const Tensor truth =
      values({-half_gap, half_gap, 1.0 / 6, 2.0 / 6, 0.5, 1.0 / 3, 1.0 / 3, 1.0 / 3, 2.0 / 3});
  const Tensor all = fit.draws.values();
  CHECK(number(((summarise(all).mean - truth) / diagnose(all).mean_error).abs().max()) < 4);
  const Table table = Table::from_text(fit.draws.csv());
  CHECK(table.rows() == 2400);
  const Names lines = split(fit.draws.csv(), '\n');
  CHECK(lines.front().starts_with(".chain,.iteration,.draw,x[1],"));
  CHECK(lines.back().starts_with(c10::str(all.size(0), ',', all.size(1), ",2400,")));
  CHECK(Encoding::numeric(11, 1).targets(table).values.back() ==
        number(fit.draws["twice"][-1][-1]));
  CHECK_THAT(fit.draws.describe(), ContainsSubstring("share[3]"));
}

TEST_CASE("Ordered values under a bound are a prior's order statistics", "[named]") {
  const BlackBoxModel model = prior_alone([](Parameters& p) {
    p.add("share", dist::beta(1, 1).ordered(), 3);
    p.add("x", Distribution([](const Tensor& x) { return x; }).below(0).ordered(), 2);
  });
  const Tensor all = sample_nuts(model, {}, {.warmup = 200, .draws = 600}).draws.values();
  const Tensor errors = summarise(all).mean - values({0.25, 0.5, 0.75, -1.5, -0.5});
  CHECK(number((errors / diagnose(all).mean_error).abs().max()) < 4);
}

TEST_CASE("A declaration's mistakes are named", "[named]") {
  const auto refuses = [](const std::function<void(Parameters&)>& declare, const char* text) {
    CHECK_THROWS_WITH(sample_nuts(prior_alone(declare), {}), ContainsSubstring(text));
  };
  refuses([](Parameters& p) { p.add("x", dist::normal(0, -1)); }, "sd is -1");
  refuses([](Parameters& p) { p.add("y", dist::flat()); }, "nothing is named \"x\"");
  refuses([](Parameters& p) { p.derive("x", p.add("x", dist::flat())); }, "must be new");
  refuses([](Parameters& p) { p.add("x", dist::normal(values({1, 2, 3}), 1)); },
          "more values than its count");
}

TEST_CASE("A default fit finds a mean that is far from its start", "[blackbox]") {
  const Data data{.x = {}, .y = 55 + 2 * randn({100})};
  const oracle::GaussianMean exact(data.y, {.prior_precision = 1e-4, .noise_variance = 4});
  const auto options =
      GENERATE(BlackBoxOptions(), BlackBoxOptions{.family = flow(2), .fit = {.epochs = 600}},
               BlackBoxOptions{.gradient = Gradient::score_function});
  const BlackBoxFit q = fit(gaussian_mean(100, 2), KlDivergence(), data, options);
  const DrawSummary summary = summarise(q.posterior->sample(50'000));
  CHECK_THAT(number(summary.mean), WithinAbs(exact.mean(), 0.02));
  CHECK_THAT(number(summary.sd), WithinRel(0.2, 0.05));
  CHECK(q.summary.messages.empty());
}

TEST_CASE("A parameter for each row stays with its row", "[named]") {
  const Data data{.x = {}, .y = values({-6, 0, 4})};
  const BlackBoxModel model = named_model(
      [](Parameters& p) { p.add("x", dist::normal(0, 1), 3); },
      [](const Parameters& p, const Data& rows) { return 0.5 * (rows.y - p["x"]).square(); });
  CHECK(gap(fit(model, KlDivergence(), data, {.fit = {.epochs = 500}}).posterior->mean(),
            data.y / 2) < 0.05);
}

TEST_CASE("A family of one's own keeps its type, and starts at the mode", "[blackbox]") {
  const Data data{.x = {}, .y = 55 + 2 * randn({100})};
  const auto family = [](const Tensor& mean, double scale) -> Family {
    return std::make_shared<LogNormalFamily>(mean, scale);
  };
  BlackBoxModel model = gaussian_mean(100, 2);
  model.start = values({1});
  const BlackBoxFit q =
      fit(model, KlDivergence(), data, {.family = family, .fit = {.epochs = 300}});
  CHECK(q.posterior->family().as<LogNormalFamily>() != nullptr);
  CHECK_THAT(number(q.posterior->mean()), WithinAbs(number(data.y.mean()), 0.5));
}

TEST_CASE("An indicator's missing tail is not taken for poor mixing", "[blackbox]") {
  CHECK(number(diagnose((randn({4, 500, 1}) > 0).to(f64)).tail_size) > 1500);
}

TEST_CASE("A fit that is stopped short says so", "[blackbox]") {
  const Data data{.x = {}, .y = 55 + 2 * randn({100})};
  const BlackBoxFit q =
      fit(gaussian_mean(100, 2), KlDivergence(), data, {.fit = {.epochs = 300}, .locate = false});
  CHECK(codes(q.summary.messages) == Names{"not-converged", "poor-fit"});
}

TEST_CASE("The sampler copes with bad starts and with scales far apart", "[blackbox]") {
  const BlackBoxModel positive{
      .start = values({0.5}),
      .loss = [](const Tensor& theta, const Data&) { return theta - 4 * theta.log(); },
      .prior = GaussianPrior(1e3)};
  const Tensor gamma =
      sample_nuts(positive, {}, {.chains = 20, .warmup = 150, .draws = 200}).draws.theta();
  CHECK_THAT(number(gamma.mean()), WithinAbs(5, 0.25));

  const Tensor sds = values({0.001, 1, 1000});
  const BlackBoxModel spread{
      .start = torch::zeros({3}, f64),
      .loss = [&](const Tensor& theta,
                  const Data&) { return 0.5 * (theta / sds).square().sum(1, true); },
      .prior = GaussianPrior(1e6)};
  CHECK(gap(summarise(sample_nuts(spread, {}).draws.theta()).sd / sds, values({1})) < 0.06);
}

TEST_CASE("Chains that differ only in spread, or sit in different modes, are caught",
          "[blackbox]") {
  const Tensor draws = randn({4, 1000, 1});
  draws[0].div_(20);
  CHECK(number(diagnose(draws).r_hat) > 1.25);
  const BlackBoxModel wells{
      .start = torch::zeros({1}, f64),
      .loss = [](const Tensor& theta, const Data&) { return 50 * (theta.square() - 1).square(); }};
  CHECK(codes(sample_nuts(wells, {}, {.chains = 8, .warmup = 100, .draws = 50}).messages).at(0) ==
        "r-hat");
}

TEST_CASE("Diagnostics agree with ArviZ's", "[blackbox]") {
  // The expected values are ArviZ 1.3's, for this same series.
  const Tensor draws = torch::empty({3, 201, 1}, f64);
  std::uint64_t state = 1;
  double x = 0;
  for (std::int64_t i = 0; i < draws.numel(); ++i) {
    state = state * 48'271 % 2'147'483'647;
    x = 0.7 * x + std::pow(static_cast<double>(state) / 2'147'483'647, 3);
    draws.view(-1)[i] = x;
  }
  const Diagnostics d = diagnose(draws);
  const Tensor ours = torch::cat({d.r_hat, d.bulk_size, d.tail_size, d.mean_error, d.sd_error});
  CHECK(gap(ours / values({1.00686056, 112.8992731, 228.3645421, 0.03907683696, 0.0180333524}),
            values({1})) < 1e-6);
}

TEST_CASE("With no MMD term, particles are the conjugate posterior", "[blackbox][particles]") {
  const Data data{.x = {}, .y = 55 + 2 * randn({100})};
  const double weight = GENERATE(1, 4);
  const oracle::GaussianMean exact(
      data.y, {.prior_precision = 1e-4, .noise_variance = 4, .loss_weight = 1 / weight});
  const DrawSummary summary = summarise(
      sample_particles(gaussian_mean(100, 2), data, {.kl_weight = weight, .particles = 1000})
          .values());
  CHECK_THAT(number(summary.mean), WithinAbs(exact.mean(), 0.04 * exact.standard_error()));
  CHECK_THAT(number(summary.sd), WithinRel(exact.standard_error(), 0.03));
}

TEST_CASE("With an MMD term, particles match a minimisation on a grid", "[blackbox][particles]") {
  const Data data{.x = {}, .y = values({1.5, 2.5, 2, 1})};
  const double b = 20;
  const double h = 0.5;
  const Tensor grid = torch::linspace(-6, 6, 301, f64);
  const Tensor log_prior = (-0.5 * grid.square()).log_softmax(0);
  const Tensor losses = 0.5 * (data.y - grid.unsqueeze(1)).square().sum(1);
  const Tensor kernel = (-0.5 * ((grid - grid.unsqueeze(1)) / h).square()).exp();
  Tensor log_q = log_prior;
  for (int i = 0; i < 2000; ++i)  // mirror descent
    log_q =
        (log_q - 0.02 * (losses + log_q - log_prior + b * kernel.mv(log_q.exp() - log_prior.exp())))
            .log_softmax(0);
  const Tensor bayes = (log_prior - losses).softmax(0);
  CHECK(gap(log_q.exp().cumsum(0), bayes.cumsum(0)) > 0.25);

  const Tensor draws = sample_particles(gaussian_mean(1, 1), data,
                                        {.mmd_weight = b, .bandwidth = h, .particles = 300})
                           .values()
                           .flatten();
  CHECK(gap((draws.unsqueeze(1) <= grid + 0.02).to(f64).mean(0), log_q.exp().cumsum(0)) < 0.025);
}

TEST_CASE("Wasserstein discrepancy VI fits a sampler's draws", "[blackbox]") {
  // For a uniform target, the nearest Gaussian's sd is half its width over sqrt(pi).
  const Tensor draws = 100 + 10 * (torch::linspace(-1, 1, 2000, f64).unsqueeze(1));
  const DrawSummary summary = summarise(
      discrepancy_vi::fit_wasserstein(gaussian_mean(1, 1), draws, {.fit = {.epochs = 500}})
          .posterior->sample(200'000));
  CHECK_THAT(number(summary.mean), WithinAbs(100, 0.15));
  CHECK_THAT(number(summary.sd), WithinRel(10 / std::sqrt(M_PI), 0.015));
}

}  // namespace gvi::test
