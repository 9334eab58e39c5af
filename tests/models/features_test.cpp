#include <nlohmann/json.hpp>

#include "test.hpp"

namespace gvi::test {
namespace {

/// `line` writes the cells of a row, given four standard normal draws.
Table generated(const std::string& header, std::int64_t rows,
                const std::function<std::string(std::int64_t, const double*)>& line) {
  const Tensor draws = randn({rows, 4});
  std::string csv = header + "\n";
  for (std::int64_t row = 0; row < rows; ++row)
    csv += line(row, draws.data_ptr<double>() + 4 * row) + "\n";
  return Table::from_text(csv);
}

/// The error on new rows of a linear model with these features, after a trip through its file.
double error_with(const Names& features, const std::function<Table()>& table) {
  const Folder folder;
  const Model fitted = Model::fit(table(), {}, {.model = "linear", .features = features});
  fitted.save(folder / "m.gvi");
  const Model model = Model::load(folder / "m.gvi");
  const Table test = table();
  CHECK(model.predict(test).mean().equal(fitted.predict(test).mean()));
  return regression_metrics(model.predict(test), model.targets(test)).rmse;
}

}  // namespace

TEST_CASE("Each treatment lets a linear model see what it could not", "[features]") {
  const auto helps = [](const std::string& word, const std::string& header, const auto& line) {
    CAPTURE(word);
    const auto table = [&] { return generated(header, 1000, line); };
    CHECK(error_with({word}, table) < 0.13);  // the noise is 0.1
    CHECK(error_with({"none"}, table) > 0.3);
  };
  helps("bins:32", "x,y", [](std::int64_t, const double* z) {
    return c10::str(std::tanh(z[0]), ',', std::abs(2 * std::tanh(z[0])) + 0.1 * z[1]);
  });
  helps("missing", "x,y", [](std::int64_t, const double* z) {
    return z[2] > 0.5 ? c10::str(',', 2 + 0.1 * z[1]) : c10::str(z[0], ',', z[0] + 0.1 * z[1]);
  });
  helps("dates", "day,y", [](std::int64_t row, const double* z) {  // 5 June 2021 was a Saturday
    const std::int64_t day = 1 + row % 28;
    return c10::str("2021-06-", day < 10 ? "0" : "", day, ',', (day % 7 >= 5 ? 1 : 0) + 0.1 * z[1]);
  });
}

TEST_CASE("Soft clipping bounds what a wild input can do", "[features]") {
  const Data data = toy(200);
  const Model model = Model::fit(data, {.model = "linear", .features = {"clip"}});
  const Tensor far = model.predict(values({0, 1e9, 0, 0, 1e300, 0}).view({2, 3})).mean();
  CHECK(gap(far[0], far[1]) < 1e-6);
  CHECK_THAT(number(far[0]), WithinAbs(1.7, 0.5));  // three sds, at a slope of over 0.5
  const Tensor x = data.x.slice(0, 0, 1).clone().requires_grad_();
  const Tensor slope = flat_gradient(model.predict(x, {.differentiable = true}).mean().sum(), {x});
  const Tensor step = values({0, 0.01, 0});
  CHECK_THAT(
      number(slope[1]),
      WithinAbs(number(model.predict(x + step).mean() - model.predict(x - step).mean()) / 0.02,
                1e-3));
}

TEST_CASE("Many levels become a few inputs, which do not leak the target", "[features]") {
  const double effect = GENERATE(0, 1);
  const auto table = [&] {
    return generated("shop,y", 3000, [&](std::int64_t row, const double* z) {
      return c10::str("s", row % 300, ',',
                      effect * std::sin(static_cast<double>(row % 300)) + 0.3 * z[0]);
    });
  };
  const Model model = Model::fit(table(), {}, {.model = "linear", .features = {"clip", "levels"}});
  CHECK(model.network()->at<BayesLinearImpl>(0).inputs() < 40);
  const Table test = table();
  const RegressionMetrics metrics = regression_metrics(model.predict(test), model.targets(test));
  CHECK(metrics.rmse < (effect > 0 ? 0.36 : 0.312));
  CHECK(metrics.coverage > 0.93);
}

TEST_CASE("Learned scales find the columns that matter, in any family", "[features]") {
  const Tensor x = randn({200, 6});
  const Tensor y = x.select(1, 1).sin() + x.select(1, 4).abs() + 0.1 * randn({200});
  const std::string family = GENERATE("unrestricted:2", "mean-field");
  const Model model = Model::fit(table_of(x, y), {},
                                 {.hidden = {8},
                                  .prior = "learned",
                                  .family = family,
                                  .epochs = family == "mean-field" ? 150 : 1500,
                                  .activation = "relu",
                                  .features = {"none"}});
  const Folder folder;
  model.save(folder / "m.gvi");
  const Model loaded = Model::load(folder / "m.gvi");
  CHECK(loaded.describe() == model.describe());
  CHECK(loaded.predict(x).sd().equal(model.predict(x).sd()));
  const auto columns = nlohmann::json::parse(loaded.describe())["relevance"];
  CAPTURE(family, columns.dump());
  CHECK(std::set<std::string>{columns[0]["column"], columns[1]["column"]} ==
        std::set<std::string>{"b", "e"});
  CHECK(columns[2]["share"] < 0.03);

  const Tensor row = x.slice(0, 0, 1).clone().requires_grad_();
  const Tensor slope =
      flat_gradient(model.predict(row, {.differentiable = true}).mean().sum(), {row});
  CHECK_THAT(number(slope[1]), WithinAbs(std::cos(number(row[0][1])), 0.35));
}

TEST_CASE("An update keeps the features, and unknown ones are refused", "[features]") {
  const Data data = toy(100);
  const Model first = Model::fit(data, {.model = "linear", .features = {"clip", "bins:4"}});
  const Model next = Model::fit(toy(10), {.model = "linear"}, {.prior_from = &first});
  CHECK(next.settings().features == first.settings().features);
  CHECK(gap(next.predict(data.x).mean(), first.predict(data.x).mean()) < 0.2);
  CHECK_THROWS_WITH(Model::fit(data, {.features = {"clips"}}), ContainsSubstring("clips"));
  CHECK_THROWS_WITH(Model::fit(data, {.features = {"bins:1"}}), ContainsSubstring("from 2 to 256"));
}

}  // namespace gvi::test
