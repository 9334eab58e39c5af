#include "test.hpp"

namespace gvi::test {
namespace {

Gaussian correlated(double m1, double m2, double v1, double v2, double c) {
  return Gaussian::from_covariance(values({m1, m2}), values({v1, c, c, v2}).view({2, 2}));
}

RandomTensor block_of(const std::string& family, const Prior& prior, std::int64_t size,
                      double scale = 0.6) {
  RandomTensor block(
      0.4 * randn({size}),
      BlockOptions{.family = make_family(family), .prior = prior, .initial_scale = scale});
  shake(*block, family.starts_with("flow") ? 0.03 : 0.25);
  return block;
}

/// A divergence's definition, summed over a grid of log densities whose cells have this volume.
double by_definition(const std::string& name, const Tensor& log_q, const Tensor& log_p,
                     double volume) {
  const std::string kind = name.substr(name.starts_with("joint-") ? 6 : 0, 4);
  const double a =
      name.find(':') == std::string::npos ? 0 : std::stod(name.substr(name.find(':') + 1));
  const auto mass = [&](double i, double j) {
    return volume * number((i * log_q + j * log_p).exp().sum());
  };
  const double kl = volume * number((log_q.exp() * (log_q - log_p)).sum());
  const double reverse = volume * number((log_p.exp() * (log_p - log_q)).sum());
  if (kind == "reny") return std::log(mass(a, 1 - a)) / (a * (a - 1));
  if (kind == "alph") return (mass(a, 1 - a) - 1) / (a * (a - 1));
  if (kind == "beta") return mass(a, 0) / (a * (a - 1)) + mass(0, a) / a - mass(1, a - 1) / (a - 1);
  if (kind == "gamm")
    return std::log(mass(a, 0) * std::pow(mass(0, a), a - 1) / std::pow(mass(1, a - 1), a)) /
           (a * (a - 1));
  return kind == "kl" ? kl : kind == "jeff" ? kl + reverse : reverse;
}

double on_plane(const std::string& name, const RandomTensor& block) {
  const torch::NoGradGuard no_grad;
  const Tensor axis = torch::linspace(-14, 14, 281, f64);
  const Tensor grid = torch::cartesian_prod({axis, axis}).unsqueeze(1);
  return by_definition(name, block->family()->log_density(grid).sum({1, 2}),
                       block->prior()->log_density(grid).sum({1, 2}), 0.01);
}

Tensor normal_log_density(const Tensor& x, double mean, double variance) {
  return -0.5 * ((x - mean).square() / variance + std::log(2 * M_PI * variance));
}

}  // namespace

TEST_CASE("Divergences match the reference integrals", "[divergence]") {
  const auto [dtype, tolerance] = GENERATE(std::pair(f64, 1e-8), std::pair(f32, 1e-5));
  for (const Names& row : reference("divergences.csv")) {
    CAPTURE(row, tolerance);
    const auto cell = [&, dtype = dtype](int i) { return values({std::stod(row[i])}).to(dtype); };
    const Divergence divergence = make_divergence(row[0] + (row[1].empty() ? "" : ":" + row[1]));
    const double expected = std::stod(row[6]);
    CHECK_THAT(number(divergence->forward({cell(2), cell(3), cell(4), cell(5)})),
               WithinAbs(expected, dtype == f64 ? tolerance : tolerance * std::max(1.0, expected)));
  }
}

TEST_CASE("Correlated closed forms agree with integration in two dimensions", "[divergence]") {
  const std::string family = GENERATE("full", "low-rank:1", "mean-field");
  const Prior prior = GENERATE(Prior(GaussianPrior(1.3, 0.2)),
                               Prior(FittedPrior(correlated(0.1, -0.3, 1.5, 2, 0.6))));
  RandomTensor block = block_of(family, prior, 2);
  for (const std::string name :
       {"kl", "reverse-kl", "jeffreys", "renyi:0.5", "renyi:1.5", "gamma:0.8", "gamma:1.5",
        "joint-beta:0.8", "joint-beta:1.5", "joint-alpha:0.5"}) {
    CAPTURE(family, prior.describe(), name);
    const Divergence divergence = make_divergence(name);
    CHECK_THAT(number(divergence->forward(block)), WithinAbs(on_plane(name, block), 1e-8));
  }
  for (const std::string name : {"kl", "renyi:1.5", "gamma:0.8", "beta:1.5", "joint-beta:1.5",
                                 "alpha:0.5", "fisher", "wasserstein"}) {
    CAPTURE(family, prior.describe(), name);
    CHECK(check_gradient([&] { return make_divergence(name)->forward(block); },
                         block->family().ptr()->parameters())
              .report()
              .empty());
  }
}

TEST_CASE("Per-coordinate beta and alpha integrate the conditionals", "[divergence]") {
  const std::string name = GENERATE("beta:1.5", "beta:0.8", "alpha:0.5");
  const RandomTensor block = block_of(GENERATE("full", "low-rank:1"), GaussianPrior(1.3), 2);
  const Gaussian q = block->family()->gaussian().value_or(Gaussian{});
  const Tensor s = q.covariance()[0];
  const double first = number(s[0][0]);
  const double slope = number(s[0][1]) / first;
  const Tensor t = torch::linspace(-16, 16, 641, f64);
  const auto scalar = [&](double mean, double variance) {
    return by_definition(name, normal_log_density(t, mean, variance),
                         normal_log_density(t, 0, 1.69), 0.05);
  };
  double expected = scalar(number(q.mean[0][0]), first);
  for (int i = -40; i <= 40; ++i) {
    const double z = 0.2 * i;
    expected += 0.2 * std::exp(-0.5 * z * z) / std::sqrt(2 * M_PI) *
                scalar(number(q.mean[0][1]) + slope * std::sqrt(first) * z,
                       number(s[1][1]) - slope * slope * first);
  }
  CHECK_THAT(number(make_divergence(name)->forward(block)), WithinAbs(expected, 1e-8));
}

TEST_CASE("A diagonal covariance gives the mean-field value in every Gaussian family",
          "[divergence]") {
  const RandomTensor diagonal = block_of("mean-field", GaussianPrior(1.2, 0.1), 5);
  const RandomTensor other = block_of(GENERATE("full", "low-rank:2"), GaussianPrior(1.2, 0.1), 5);
  other->family()->assign(diagonal->family()->gaussian().value_or(Gaussian{}));
  for (const std::string name : {"kl", "renyi:1.000001", "renyi:1.5", "gamma:1.5", "beta:1.25",
                                 "beta:1.000001", "alpha:0.5", "fisher", "wasserstein"}) {
    CAPTURE(name);
    CHECK(gap(make_divergence(name)->forward(other), make_divergence(name)->forward(diagonal)) <
          1e-8);
  }
}

TEST_CASE("Fisher and Wasserstein agree with their definitions when correlated", "[divergence]") {
  const Gaussian p = correlated(0.1, -0.3, 1.5, 2, 0.6);
  const RandomTensor block = block_of("full", FittedPrior(p), 2);
  const Gaussian q = block->family()->gaussian().value_or(Gaussian{});
  const Tensor x = q.sample(400'000).detach().requires_grad_();
  const Tensor slope = flat_gradient((q.log_density(x) - p.log_density(x)).sum(), {x});
  CHECK_THAT(number(FisherDivergence()(block)),
             WithinRel(number(slope.square().sum()) / 400'000, 0.01));
  // For 2 by 2 matrices, tr sqrt(M) = sqrt(tr M + 2 sqrt(det M)).
  const Tensor product = q.covariance()[0].mm(p.covariance()[0]);
  const Tensor expected = (q.mean - p.mean).square().sum() + (q.variance() + p.variance()).sum() -
                          2 * (product.trace() + 2 * product.det().sqrt()).sqrt();
  CHECK(gap(WassersteinDivergence()(block), expected) < 1e-10);
}

TEST_CASE("Monte Carlo estimates agree with integration", "[divergence]") {
  const std::string family = GENERATE("mean-field", "full", "flow:2");
  const Prior prior = GENERATE(Prior(LaplacePrior(0.8)), Prior(StudentTPrior(0.8, 9)),
                               Prior(ScaleMixturePrior(1.2, 0.4)), Prior(GaussianPrior()));
  const RandomTensor block = block_of(family, prior, 2, 0.8);
  const torch::NoGradGuard no_grad;
  const Pair pair(*block->family(), *block->prior(), 40'000);
  CHECK((pair.method() == Method::closed_form) ==
        (family != "flow:2" && prior.as<GaussianPriorImpl>() != nullptr));
  for (const std::string name : {"kl", "reverse-kl", "renyi:0.7", "gamma:1.5", "joint-beta:1.5"}) {
    CAPTURE(family, prior.describe(), name);
    const double expected = on_plane(name, block);
    CHECK_THAT(number(make_divergence(name)->forward(pair)),
               WithinAbs(expected, 0.015 + 0.04 * expected));
  }
}

TEST_CASE("Monte Carlo Fisher and Wasserstein agree with the closed forms", "[divergence]") {
  const RandomTensor block = block_of("mean-field", GaussianPrior(1.2), 3);
  const ScaleMixturePrior same(1.2, 1.2);
  for (const std::string name : {"fisher", "wasserstein"}) {
    const Divergence divergence = make_divergence(name);
    CHECK_THAT(number(divergence->forward(Pair(*block->family(), *same, 100'000))),
               WithinRel(number(divergence->forward(block)), 0.02));
  }
}

TEST_CASE("Every built-in divergence passes its check", "[divergence]") {
  for (const std::string name :
       {"kl", "renyi:0.5", "renyi:2.5", "beta:0.5", "beta:1.5", "gamma:0.5", "gamma:2", "alpha:0.5",
        "alpha:1.25", "joint-beta:1.5", "joint-alpha:0.5", "reverse-kl", "jeffreys", "fisher",
        "wasserstein"}) {
    CAPTURE(name);
    CHECK(check_divergence(make_divergence(name)).report().empty());
  }
}

TEST_CASE("Outside its domain a divergence throws, and projection brings it back", "[divergence]") {
  const std::string family = GENERATE("mean-field", "full", "low-rank:2");
  const Divergence divergence = make_divergence(GENERATE("renyi:2", "gamma:0.5"));
  const Prior prior =
      GENERATE(Prior(GaussianPrior()), Prior(FittedPrior(correlated(0, 0, 1, 1, 0.8))));
  const RandomTensor block = block_of(family, prior, 2, 3);
  const Tensor mean = block->mean().clone();
  CHECK_THROWS_WITH(divergence->forward(Pair(*block->family(), *block->prior()), "fc1"),
                    ContainsSubstring("\"fc1\"") && ContainsSubstring("project()"));
  divergence->project(block);
  CHECK(number(divergence->forward(block)) > 0);
  CHECK(gap(block->mean(), mean) == 0);
}

TEST_CASE("The same weights give the same divergence in one tensor or seven",
          "[divergence][pitfall]") {
  const Divergence divergence =
      make_divergence(GENERATE("kl", "renyi:2", "beta:1.5", "gamma:0.8", "alpha:0.5"));
  const Tensor weights = randn({1000});
  double parts = 0;
  for (const Tensor& part : weights.tensor_split(7))
    parts += number(divergence->forward(RandomTensor(part)));
  CHECK_THAT(number(divergence->forward(RandomTensor(weights))), WithinRel(parts, 1e-12));
}

TEST_CASE("A mixture prior does not underflow in float32", "[divergence][pitfall]") {
  const Tensor weight = torch::full({1, 1, 1}, 50.0).requires_grad_();
  const Tensor log_density = ScaleMixturePrior(0.1, 0.01)->log_density(weight).sum();
  CHECK_THAT(number(log_density), WithinRel(-125'000.0, 1e-4));
  CHECK_THAT(number(flat_gradient(log_density, {weight})), WithinRel(-5000.0, 1e-4));
}

}  // namespace gvi::test
