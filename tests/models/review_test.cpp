#include "test.hpp"

namespace gvi::test {
namespace {

Names warnings_of(const Data& data, const Settings& settings) {
  Heard heard;
  Model::fit(data, settings, heard.run());
  return heard.warnings();
}

}  // namespace

TEST_CASE("Sound fits get no warning", "[review]") {
  const Data data = toy(GENERATE(150, 1000));
  CHECK(warnings_of(data, {}).empty());
  CHECK(warnings_of({data.x, data.y + 20 * (randn(data.y.sizes()) > 1.3)}, {.loss = "gamma:1.25"})
            .empty());
  CHECK(warnings_of({data.x, data.y > 0.5}, {.likelihood = "categorical"}).empty());
}

TEST_CASE("A fit that is no better than a constant says so", "[review]") {
  const Data data = toy(500);
  const Tensor noise = randn({500});
  const Names expected{"no-better-than-constant"};
  CHECK(warnings_of({data.x, noise}, {}) == expected);
  CHECK(warnings_of({data.x, noise > 0}, {.likelihood = "categorical"}) == expected);
  CHECK(warnings_of({data.x, noise},
                    {.model = "linear", .loss = "huber", .family = "mean-field", .epochs = 30}) ==
        expected);
}

TEST_CASE("A fit that misses a plain pattern says so", "[review]") {
  const Tensor x = randn({300, 1});
  CHECK(warnings_of({x, (x + x.square()).squeeze(1)}, {.model = "linear", .epochs = 60}) ==
        Names{"underfit"});
}

TEST_CASE("Intervals far from their level get a warning", "[review]") {
  const Data data = toy(1000);
  CHECK(warnings_of(data, {.model = "linear", .noise = 0.1, .epochs = 40}) ==
        Names{"intervals-too-narrow"});
  CHECK(warnings_of({data.x, data.x.sum(1) + 0.01 * randn({1000})},
                    {.model = "linear", .noise = 0.5, .epochs = 40}) ==
        Names{"intervals-too-wide"});
}

TEST_CASE("Counts that vary too much for the likelihood get a warning", "[review]") {
  const Tensor x = randn({400, 1});
  const Settings settings{
      .model = "linear", .likelihood = "poisson", .epochs = 150, .batch_size = 200};
  const auto counts = [&](double extra) {
    return Data{x, torch::poisson(5 * (0.5 * x.squeeze(1) + extra * randn({400})).exp())};
  };
  CHECK(warnings_of(counts(0), settings).empty());
  CHECK(warnings_of(counts(0.6), settings) == Names{"overdispersed"});
}

TEST_CASE("A robust loss that writes off a class or many rows says so", "[review]") {
  const Data data = toy(2000);
  const Tensor rare = data.x.select(1, 0) + 0.8 * randn({2000}) > 2.4;
  CHECK(warnings_of({data.x, rare},
                    {.likelihood = "categorical", .loss = "gamma:1.5", .family = "mean-field"}) ==
        Names{"class-written-off"});
  CHECK(warnings_of({data.x, data.y + 3 * randn({2000}) * (randn({2000}) > 0.3)},
                    {.loss = "gamma:1.5", .family = "mean-field"}) == Names{"rows-written-off"});
}

TEST_CASE("An objective that is still falling gets a warning", "[review]") {
  CHECK(std::ranges::count(
            warnings_of(toy(1000), {.family = "mean-field", .epochs = 20, .learning_rate = 3e-4}),
            "still-falling") == 1);
}

}  // namespace gvi::test
