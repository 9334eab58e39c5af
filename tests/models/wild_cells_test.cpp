#include "prepare/extent.hpp"
#include "test.hpp"

namespace gvi::test {
namespace {

std::int64_t wild_count(const Tensor& column, detail::Role role) {
  const Tensor columns = column.to(f64).unsqueeze(1);
  return detail::extent_of(columns, role).is_wild(columns).sum().item<std::int64_t>();
}

}  // namespace

TEST_CASE("Slips and codes are wild, and honest tails and groups are not", "[wild]") {
  const auto role = GENERATE(detail::Role::inputs, detail::Role::targets);
  const std::int64_t rows = GENERATE(30, 500, 30'000);
  const double unit = GENERATE(1e-6, 1, 1e5);
  const Tensor column = unit * (3 + randn({rows}));
  CHECK(wild_count(column, role) == 0);
  column[5] = 300 * unit;
  column[9] = -1e6 * unit;
  CHECK(wild_count(column, role) == 2);
  CHECK(wild_count(unit * (randn({rows}) > 1.5), role) == 0);
  CHECK(wild_count(unit * (randn({rows}) + 8 * (randn({rows}) > 0)), role) == 0);
  CHECK(wild_count(unit * (0.7 * randn({rows})).exp(), role) == 0);
  const Tensor coded = randn({rows});
  coded.slice(0, 0, rows / 6).fill_(-999);
  CHECK(wild_count(coded, role) == rows / 6);
}

TEST_CASE("A wild input decides nothing in a robust fit, and is named in any other", "[wild]") {
  const Data data = toy(300);
  const Data test = toy(300);
  data.x[7][0] = GENERATE(9999, -1e12);
  const Table table = table_of(data.x, data.y);
  const auto rmse = [&](const Model& model) {
    return regression_metrics(model.predict(test.x), test.y).rmse;
  };
  CHECK(rmse(Model::fit(table, {}, {.loss = "gamma:1.25"})) < 0.2);

  Heard heard;
  const Model plain =
      Model::fit(table, {}, {.family = "mean-field", .scaling = "standard"}, heard.run());
  CHECK_THAT(heard.text("wild-input"), ContainsSubstring("line 9, column \"a\""));
  CHECK_THAT(number(plain.input_scaling().shift[0]),
             WithinRel(number(data.x.select(1, 0).mean()), 1e-9));
}

TEST_CASE("A wild target sets neither a robust fit's scale nor its noise", "[wild]") {
  const Data data = toy(200);
  const Data test = toy(500);
  data.y[40] = 99'999;
  Settings settings = GENERATE(Settings{.likelihood = "student-t"}, Settings{.loss = "huber:1"},
                               Settings{.loss = "absolute"}, Settings{.loss = "crps"});
  settings.hidden = {10};
  settings.epochs = 120;
  settings.learning_rate = 0.03;
  INFO(settings.loss << " " << settings.likelihood);
  const RegressionMetrics m =
      regression_metrics(Model::fit(data, settings).predict(test.x), test.y);
  CHECK(m.rmse < 0.3);
  CHECK(m.interval_width < 1.5);
}

TEST_CASE("The log loss names a wild target by its line", "[wild]") {
  const Data data = toy(100);
  data.y[40] = 99'999;
  Heard heard;
  const std::string likelihood = GENERATE("auto", "gaussian", "mixture");
  const Model model =
      Model::fit(table_of(data.x, data.y), {}, {.likelihood = likelihood}, heard.run());
  CHECK_THAT(heard.text("wild-target"), ContainsSubstring("line 42, column \"y\": 99999"));
  if (likelihood != "auto") return;
  const Data test = toy(500);
  CHECK(regression_metrics(model.predict(test.x), test.y).rmse < 0.2);
}

TEST_CASE("Prediction warns of far inputs by column, also from a file", "[wild]") {
  const Data data = toy(100);
  const Folder folder;
  Model::fit(table_of(data.x, data.y), {}, {.epochs = 1}).save(folder / "m.gvi");
  const Model model = Model::load(folder / "m.gvi");
  const Data fresh = toy(1000);
  Heard heard;
  model.predict(fresh.x, {}, heard.listener());
  CHECK(heard.all.empty());
  fresh.x[3][1] = -999;
  model.predict(fresh.x, {}, heard.listener());
  REQUIRE(heard.warnings() == Names{"far-input"});
  CHECK(heard.all[0].column == "b");
}

}  // namespace gvi::test
