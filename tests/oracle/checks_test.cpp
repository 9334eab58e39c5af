#include "test.hpp"

namespace gvi::test {
namespace {

struct LeakyLoss : LossModule<LeakyLoss> {  // forgets the missing targets, and half of its gradient
  Tensor evaluate(const Tensor& f, const Targets& y) const override {
    return ((y.values - f) * (y.values - f.detach())).sum(2);
  }
};

struct UnsummedLoss : LossModule<UnsummedLoss> {
  Tensor evaluate(const Tensor& f, const Targets& y) const override {
    return (y.values - f).square();
  }
};

struct OffsetDivergence : DivergenceModule<OffsetDivergence> {
  Tensor evaluate(const Pair& pair) const override { return pair.kl() - 1; }
};

struct UnnormalisedFamily : FamilyModule<UnnormalisedFamily> {
  explicit UnnormalisedFamily(const Tensor& mean) : centre(mean.clone().requires_grad_()) {
    reset();
  }
  void reset() final { own("centre", centre); }
  Tensor sample(std::int64_t count) const override {
    return centre + randn({count, centre.size(0), centre.size(1)});
  }
  Tensor log_density(const Tensor& x) const override { return -0.5 * (x - centre).square(); }
  Tensor centre;
};

}  // namespace

TEST_CASE("The gradient checker tells a right gradient from a wrong one", "[checks]") {
  const Tensor x = randn({3}).requires_grad_();
  CHECK(check_gradient([&] { return (x * randn({3})).sin().sum(); }, {x}));
  CHECK_THAT(check_gradient([&] { return (x * x.detach()).sum(); }, {x}).report(),
             ContainsSubstring("entry 0"));
  CHECK_THROWS_WITH(check_gradient([&] { return x.sum(); }, {torch::ones({1})}),
                    ContainsSubstring("float64"));
}

TEST_CASE("The checks name what is wrong with a user's piece", "[checks]") {
  const std::string leaky = check_loss(std::make_shared<LeakyLoss>(), randn({4})).report();
  CHECK_THAT(leaky, ContainsSubstring("by differences") && ContainsSubstring("missing target"));
  CHECK_THAT(check_loss(std::make_shared<UnsummedLoss>(), randn({4})).report(),
             ContainsSubstring("[draws, rows]"));
  CHECK_THAT(check_divergence(std::make_shared<OffsetDivergence>()).report(),
             ContainsSubstring("at the prior it is -1"));
  const auto family = [](const Tensor& mean, double /*scale*/) -> Family {
    return std::make_shared<UnnormalisedFamily>(mean);
  };
  CHECK_THAT(check_family(family).report(), ContainsSubstring("normalised"));
}

TEST_CASE("Every built-in family passes its check", "[checks]") {
  const std::string name = GENERATE("mean-field", "full", "low-rank:2", "flow:2");
  CAPTURE(name);
  CHECK(check_family(make_family(name)).report().empty());
}

}  // namespace gvi::test
