#include <nlohmann/json.hpp>

#include "test.hpp"

namespace gvi::test {
namespace {

nlohmann::json posterior_of(const Model& model) {
  const Folder folder;
  model.save(folder / "m");
  return nlohmann::json::parse(Model::load(folder / "m").describe()).at("posterior");
}

}  // namespace

TEST_CASE("The mean model is the conjugate posterior, and shows it", "[coefficients]") {
  const Tensor y = 55 + 2 * randn({40});
  Heard heard;
  const Model model = Model::fit(
      {.x = {}, .y = y},
      {.model = "mean", .noise = 2, .prior = "gaussian:0.5", .scaling = "none", .prior_mean = 54},
      heard.run());
  CHECK(heard.warnings().empty());
  const oracle::GaussianMean exact(y,
                                   {.prior_mean = 54, .prior_precision = 4, .noise_variance = 4});
  const auto mean = posterior_of(model).at(0);
  CHECK(mean["name"] == "mean");
  for (const auto& [key, value] :
       std::map<std::string, double>{{"mean", exact.mean()},
                                     {"exact_mean", exact.mean()},
                                     {"sd", exact.standard_error()},
                                     {"exact_sd", exact.standard_error()},
                                     {"upper", exact.credible_interval().second},
                                     {"shrinkage", exact.shrinkage()}}) {
    CAPTURE(key);
    CHECK_THAT(mean[key].get<double>(), WithinAbs(value, 1e-5));
  }
  CHECK_THROWS_WITH(Model::fit(toy(9), {.prior_mean = 1}), ContainsSubstring("prior-mean needs"));
}

TEST_CASE("A linear model's coefficients are those of least squares, in raw units",
          "[coefficients]") {
  const Tensor x = randn({60, 1}) * 800 + 3000;
  const Tensor is_b = (torch::arange(60).remainder(3) == 1).to(f64).unsqueeze(1);
  const Tensor is_c = (torch::arange(60).remainder(3) == 2).to(f64).unsqueeze(1);
  const Tensor design = torch::cat({x, is_b, is_c, torch::ones_like(x)}, 1);
  const Tensor y = design.mv(values({-0.007, 2, -1, 45})) + randn({60});
  std::string csv = "weight,kind,y\n";
  for (int i = 0; i < 60; ++i)
    csv += c10::str(std::to_string(number(x[i])), ",", "abc"[i % 3], ",",
                    std::to_string(number(y[i])), "\n");
  const Tensor covariance = design.t().mm(design).inverse();
  const Tensor best = covariance.mv(design.t().mv(y));

  const std::string scaling = GENERATE("auto", "none");
  const auto posterior = posterior_of(Model::fit(Table::from_text(csv), {},
                                                 {.model = "linear",
                                                  .noise = 1,
                                                  .prior = "gaussian:1000",
                                                  .family = "full",
                                                  .scaling = scaling}));
  const Names names{"weight", "kind=b", "kind=c", "intercept"};
  REQUIRE(posterior.size() == 4);
  for (int j = 0; j < 4; ++j) {
    const double sd = std::sqrt(number(covariance[j][j]));
    CHECK(posterior[j]["name"] == names[j]);
    for (const std::string prefix : {"", "exact_"}) {
      CHECK_THAT(posterior[j][prefix + "mean"].get<double>(),
                 WithinAbs(number(best[j]), 0.01 * sd));
      CHECK_THAT(posterior[j][prefix + "sd"].get<double>(), WithinRel(sd, 0.01));
    }
  }
}

TEST_CASE("A classifier's coefficients are log odds against the first class", "[coefficients]") {
  const Tensor y = (torch::arange(400) < 40).to(f64);
  const auto odds = posterior_of(Model::fit(
      {.x = {}, .y = y},
      {.model = "mean", .likelihood = "categorical", .prior = "gaussian:3", .epochs = 100}));
  REQUIRE(odds.size() == 1);
  CHECK_THAT(odds[0]["mean"].get<double>(), WithinAbs(-std::log(9), 0.1));
  CHECK_THAT(odds[0]["sd"].get<double>(), WithinRel(1 / std::sqrt(400 * 0.1 * 0.9), 0.2));
}

TEST_CASE("An exact fit's noise goes as far as it must", "[coefficients]") {
  const Tensor x = randn({200, 1});
  const Model model = Model::fit(
      {x, 2e4 * (x.flatten() + randn({200}))},
      {.model = "linear", .prior = "gaussian:100000", .family = "full", .scaling = "none"});
  CHECK_THAT(number(model.predict(x).noise_sd().mean()), WithinRel(2e4, 0.15));
}

TEST_CASE("A sampled model's coefficients come from its draws", "[coefficients]") {
  for (const auto& entry : posterior_of(
           Model::fit(toy(50), {.model = "linear", .noise = 0.3, .family = "unrestricted"}))) {
    const double sd = entry["exact_sd"];
    CHECK_THAT(entry["mean"].get<double>(),
               WithinAbs(entry["exact_mean"].get<double>(), 0.35 * sd));
    CHECK_THAT(entry["sd"].get<double>(), WithinRel(sd, 0.25));
  }
}

}  // namespace gvi::test
