#include <catch2/reporters/catch_reporter_event_listener.hpp>

#include "test.hpp"

#include <catch2/reporters/catch_reporter_registrars.hpp>

#include "cpu/loops/loops.hpp"

namespace gvi::test {

/// Every run of every test starts from the same seed, on one thread.
class Seeding : public Catch::EventListenerBase {
 public:
  using EventListenerBase::EventListenerBase;
  void testRunStarting(const Catch::TestRunInfo& /*info*/) override { at::set_num_threads(1); }
  void testCasePartialStarting(const Catch::TestCaseInfo& /*info*/,
                               std::uint64_t /*part*/) override {
    torch::manual_seed(0);
  }
};
CATCH_REGISTER_LISTENER(Seeding)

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

TEST_CASE("Every instruction set gives the same draws", "[random]") {
  const Tensor expected = torch::empty({101});
  loops::best().normal(3, expected.data_ptr<float>(), 101);
  for (int rank = 0; loops::available(rank) != nullptr; ++rank) {
    const Tensor draws = torch::full({140}, 9.0);
    loops::available(rank)->normal(3, draws.data_ptr<float>(), 101);
    CHECK(gap(draws.slice(0, 0, 101), expected) < 1e-5);
    CHECK(draws.slice(0, 101).eq(9).all().item<bool>());
  }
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
