#include "inference/predict/outliers.hpp"
#include "prepare/folds.hpp"
#include "test.hpp"

namespace gvi::test {
namespace {

std::vector<detail::Fold> folds_of(const Table& table, const EncodingOptions& columns) {
  return detail::make_folds(detail::make_dataset(table, columns, {}, {}), {});
}

bool overlap(const Tensor& keys, const detail::Fold& fold) {
  return torch::isin(keys.index({fold.held_out}), keys.index({fold.train})).any().item<bool>();
}

}  // namespace

TEST_CASE("Copies of a row stay in one fold", "[validation]") {
  const Data data = toy(40);
  const Tensor y = data.y.repeat({4});
  const auto folds = folds_of(table_of(data.x.repeat({4, 1}), y), {});
  REQUIRE(folds.size() > 1);
  for (const detail::Fold& fold : folds) CHECK(!overlap(y, fold));
}

TEST_CASE("Folds respect groups, and never look into the future", "[validation]") {
  const Data data = toy(200);
  const Tensor key = torch::randperm(200).div(5, "floor").to(f64);
  const Table table = table_of(torch::cat({key.unsqueeze(1), data.x}, 1), data.y);
  const auto grouped = folds_of(table, {.group = "a"});
  REQUIRE(grouped.size() > 1);
  for (const detail::Fold& fold : grouped) CHECK(!overlap(key, fold));
  const auto timed = folds_of(table, {.time = "a"});
  REQUIRE(timed.size() > 1);
  for (const detail::Fold& fold : timed)
    CHECK(number(key.index({fold.train}).max()) < number(key.index({fold.held_out}).min()));
  CHECK_THROWS_WITH(folds_of(table, {.group = "absent"}), ContainsSubstring("absent"));
}

TEST_CASE("Calibrating by groups covers new groups", "[validation]") {
  // Each group has a place of its own among the inputs, and an offset that nothing foretells.
  const auto sites = [](std::int64_t count) {
    const Tensor group = torch::arange(count, f64).repeat_interleave(10);
    const Tensor x = randn({count, 8}).repeat_interleave(10, 0) + 0.01 * randn({10 * count, 8});
    const Tensor y = randn({count}).repeat_interleave(10) + 0.1 * randn({10 * count});
    return table_of(torch::cat({group.unsqueeze(1), x}, 1), y);
  };
  const auto coverage = [&](const std::string& group) {
    const Table train = sites(100);
    const Table test = sites(200);
    const Model model = Model::fit(train, {.ignore = {"a"}, .group = group},
                                   {.family = "mean-field", .calibrate = true});
    return regression_metrics(model.predict(test), model.targets(test)).coverage;
  };
  CHECK(coverage("") < 0.7);
  // With only 100 groups, one table's coverage has an sd of about 0.04.
  double total = 0;
  for (int table = 0; table < 5; ++table) total += coverage("a");
  CHECK(total / 5 > 0.88);
}

TEST_CASE("Calibration spares the rows that are not zero", "[validation]") {
  const auto spending = [](std::int64_t rows) {
    const Tensor x = randn({rows, 2});
    return Data{x, (100 + 30 * x.select(1, 0) + 30 * randn({rows})) * (randn({rows}) > 1.28)};
  };
  const Data train = spending(1500);
  const Data test = spending(2000);
  const auto score = [&](bool calibrate) {
    const Settings settings{
        .hidden = {10}, .family = "mean-field", .calibrate = calibrate, .epochs = 50};
    return regression_metrics(Model::fit(train, settings).predict(test.x), test.y);
  };
  const RegressionMetrics calibrated = score(true);
  CHECK(calibrated.coverage > 0.93);
  CHECK(calibrated.nll < score(false).nll + 0.2);
}

TEST_CASE("Errors that stand apart are outliers, and a tail that thins out is not",
          "[validation]") {
  const Tensor errors = randn({2000}).abs();
  errors.slice(0, 0, 200).add_(12);
  CHECK(detail::outliers_among(errors).equal(torch::arange(2000) < 200));
  CHECK(number(detail::outliers_among((1.5 * randn({2000})).exp()).sum()) == 0);
}

TEST_CASE("Row weights fit as a column of them does", "[validation]") {
  const Table table = Table::from_text("x,w,y\n1,2,2\n2,0,9\n3,1,7\n4,3,8\n");
  const auto mean = [&](const EncodingOptions& columns) {
    return Model::fit(table, columns, {.epochs = 5}).predict(table).mean();
  };
  CHECK(mean({.weight = "w"}).equal(mean({.ignore = {"w"}, .row_weights = {2, 0, 1, 3}})));
  CHECK_THROWS_WITH(mean({.row_weights = {1, 1}}), ContainsSubstring("2 weights for 4 rows"));
}

}  // namespace gvi::test
