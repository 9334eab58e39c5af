#include "test.hpp"

namespace gvi::test {

TEST_CASE("A scope's draws are standard normal and independent", "[random]") {
  const RandomScope scope(7);
  const Tensor x = randn({1'000'000});
  const Tensor uniform = torch::special_ndtr(std::get<0>(x.sort()));
  CHECK(gap(uniform, torch::linspace(0, 1, x.size(0), f64)) < 1.95e-3);  // Kolmogorov's 0.1% point
  CHECK_THAT(number(x.pow(4).mean()), WithinAbs(3, 0.04));
  for (const std::int64_t lag : {1, 2, 16, 32}) {
    CHECK(std::abs(number((x * x.roll(lag)).mean())) < 4e-3);
    CHECK_THAT(number((x * x.roll(lag)).square().mean()), WithinAbs(1, 0.012));
  }
  CHECK(std::abs(number((x * randn({1'000'000})).mean())) < 4e-3);
}

TEST_CASE("Fitting and predicting leave LibTorch's generator alone", "[random]") {
  const Data data = toy(40);
  const Tensor before = at::detail::getDefaultCPUGenerator().get_state();
  for (const std::string model : {"bnn", "dgp"}) {
    Model::fit(data, {.model = model, .hidden = {4, 4}, .inducing = 5, .epochs = 2})
        .predict(data.x)
        .mean();
  }
  CHECK(at::detail::getDefaultCPUGenerator().get_state().equal(before));
}

}  // namespace gvi::test
