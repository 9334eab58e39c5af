#include <nlohmann/json.hpp>

#include "test.hpp"

namespace gvi::test {
namespace {

Data plane(std::int64_t rows) {
  const Tensor x = randn({rows, 3});
  return {x, 3 * x.select(1, 0) - x.select(1, 1) + randn({rows})};
}

Data part_of(const Data& data, std::int64_t from, std::int64_t to) {
  return {data.x.slice(0, from, to), data.y.slice(0, from, to)};
}

RegressionMetrics scores_on(const Model& model, const Data& test) {
  return regression_metrics(model.predict(test.x), test.y);
}

}  // namespace

TEST_CASE("With few rows, any objective gives about the linear model", "[first_model]") {
  const Data data = plane(30);
  const Data test = plane(2000);
  const Settings settings = GENERATE(Settings{}, Settings{.loss = "gamma:1.25"},
                                     Settings{.loss = "crps"}, Settings{.divergence = {"renyi:2"}});
  CAPTURE(settings.loss, settings.divergence);
  const RegressionMetrics m = scores_on(Model::fit(data, settings), test);
  CHECK(m.crps < 1.2 * scores_on(Model::fit(data, {.model = "linear"}), test).crps);
  CHECK(m.coverage > 0.85);
}

TEST_CASE("A trend goes on beyond the training dates", "[first_model]") {
  const auto months = [](int first, int end) {
    std::string csv = "month,y\n";
    for (int i = first; i < end; ++i)
      csv += c10::str(2000 + i / 12, i % 12 < 9 ? "-0" : "-", 1 + i % 12, "-15,",
                      i + 2 * number(randn({})), "\n");
    return Table::from_text(csv);
  };
  const Model model = Model::fit(months(0, 120), {}, {});
  const Table later = months(120, 240);
  CHECK(regression_metrics(model.predict(later), model.targets(later)).rmse <
        3.5);  // the noise is 2
}

TEST_CASE("What is given stands, and mean-field gives the paper's network", "[first_model]") {
  const Data data = toy(100);
  const Settings given = Model::fit(data, {.hidden = {5},
                                           .loss = "gamma:1.1",
                                           .epochs = 60,
                                           .activation = "tanh",
                                           .fixed = {"loss_weight"}})
                             .settings();
  CHECK(given.hidden == std::vector<std::int64_t>{5});
  CHECK(std::tuple(given.epochs, given.activation, given.loss_weight) == std::tuple(60, "tanh", 1));
  const Settings paper = Model::fit(data, {.family = "mean-field", .epochs = 1}).settings();
  CHECK(paper.hidden == std::vector<std::int64_t>{50});
  CHECK(Names{paper.activation, paper.prior, paper.likelihood, paper.features.at(0)} ==
        Names{"relu", "gaussian:1", "gaussian", "none"});
}

TEST_CASE("Noise that is skewed or uneven gets a mixture", "[first_model]") {
  const Data data = plane(300);
  const auto chosen = [&](const Tensor& y) {
    return Model::fit({data.x, y}, {.epochs = 1}).settings().likelihood;
  };
  CHECK(chosen(data.y) == "gaussian");
  CHECK(chosen(data.y + randn({300}).exp()) == "mixture:3");
  CHECK(chosen(randn({300}) * (1 + 2 * (data.x.select(1, 0) > 0))) == "mixture:3");
}

TEST_CASE("A quantile of a skewed target is not overfitted", "[first_model]") {
  const auto rows = [](std::int64_t count) {
    const Tensor x = randn({count, 4});
    return Data{x, (x.select(1, 0) + randn({count})).exp()};
  };
  const Data test = rows(3000);
  const Tensor quantile = Model::fit(rows(600), {.loss = "quantile:0.9"}).predict(test.x).mean();
  CHECK_THAT(number((test.y <= quantile.squeeze(1)).to(f64).mean()), WithinAbs(0.9, 0.04));
}

TEST_CASE("Repeated rows do not collapse a robust fit's noise", "[first_model]") {
  const Data some = toy(150);
  const Data data{torch::cat({some.x, some.x.slice(0, 0, 30)}),
                  torch::cat({some.y, some.y.slice(0, 0, 30)})};
  const RegressionMetrics m = scores_on(Model::fit(data, {.loss = "gamma:1.25"}), toy(2000));
  CHECK(m.rmse < 0.2);
  CHECK(m.coverage > 0.85);
}

TEST_CASE("Weights that are not whole are only relative", "[first_model]") {
  const Data data = toy(150);
  const Model model =
      Model::fit(table_of(data.x, data.y), {.row_weights = std::vector(150, 1000.5)}, {});
  CHECK(scores_on(model, toy(1000)).coverage > 0.9);
}

TEST_CASE("An update follows its rows into a new range, and warns of new categories",
          "[first_model][update]") {
  const auto rows = [](double centre) {
    const Tensor x = centre + randn({200, 1});
    return Data{x, (2 * x.squeeze(1)).sin() + 0.2 * randn({200})};
  };
  const Model first = Model::fit(rows(0));
  const Model next = Model::fit(rows(6), {}, {.prior_from = &first});
  for (const double centre : {0, 6})
    CHECK(scores_on(next, rows(centre)).crps < 0.15);  // at best 0.11

  const auto shops = [](char name) {
    std::string csv = "shop,y\n";
    for (int i = 0; i < 40; ++i) csv += c10::str(name, "x", i % 2, ",", i % 7, "\n");
    return Table::from_text(csv);
  };
  const Model known = Model::fit(shops('a'), {}, {.epochs = 1});
  for (const char name : {'a', 'b'}) {
    Heard heard;
    Model::fit(shops(name), {}, {.epochs = 1}, heard.run(&known));
    CHECK(heard.text("new-categories").empty() == (name == 'a'));
  }
}

TEST_CASE("Thousands of levels are one input, and keep their effects in a file", "[first_model]") {
  const auto shops = [](std::int64_t rows) {
    const Tensor noise = randn({rows});
    std::string csv = "shop,y\n";
    for (std::int64_t row = 0; row < rows; ++row)
      csv += c10::str("s", row % 2000, ',',
                      3 * std::sin(row % 2000) + noise.data_ptr<double>()[row], '\n');
    return Table::from_text(csv);
  };
  const Folder folder;
  Model::fit(shops(16'000), {}, {.hidden = {4}, .epochs = 20}).save(folder / "m.gvi");
  const Model model = Model::load(folder / "m.gvi");
  CHECK(model.encoding().input_names() == Names{"shop"});
  const Table test = shops(4000);
  CHECK(regression_metrics(model.predict(test), model.targets(test)).rmse < 1.1);  // at best 1.06
  CHECK(std::abs(number(model.predict(Table::from_text("shop\nnew\n", {.header = true})).mean())) <
        0.5);
}

TEST_CASE("An update of a sampled model forgets nothing, and learns", "[first_model][update]") {
  const Data all = toy(400);
  const Data test = toy(2000);
  const std::int64_t split = GENERATE(50, 200, 395);
  const Folder folder;
  Model::fit(part_of(all, 0, split)).save(folder / "m.gvi");
  const Model first = Model::load(folder / "m.gvi");
  Model::fit(part_of(all, split, 400), {}, {.prior_from = &first}).save(folder / "m.gvi");
  const RegressionMetrics m = scores_on(Model::load(folder / "m.gvi"), test);
  CAPTURE(split);
  CHECK(m.rmse < 1.2 * scores_on(Model::fit(all), test).rmse);
  CHECK_THAT(m.coverage, WithinAbs(0.95, 0.03));
}

TEST_CASE("The vector loops predict as the tensors do", "[first_model][fused]") {
  const Data data = toy(200);
  const Model model =
      Model::fit(data, {.likelihood = GENERATE("gaussian", "mixture:2"), .epochs = 100});
  const Predictive fused = model.predict(data.x);
  const Predictive plain = model.predict(data.x.clone().requires_grad_(), {.differentiable = true});
  CHECK(gap(fused.mean(), plain.mean()) < 1e-5);
  for (const double level : {1e-4, 0.3, 0.975}) {
    CHECK(gap(fused.quantile(level), plain.quantile(level)) < 1e-3);
    CHECK(gap(fused.cdf(fused.quantile(level)), values({level})) < 1e-9);
  }
}

TEST_CASE("Sampled models of any noise can be mixed", "[first_model]") {
  const Data data = toy(50);
  std::vector<Predictive> all;
  Tensor cdf = torch::zeros({}, f64);
  for (const char* likelihood : {"gaussian", "mixture:2", "student-t"}) {
    all.push_back(Model::fit(data, {.likelihood = likelihood, .scaling = "standard", .epochs = 50})
                      .predict(data.x));
    cdf = cdf + all.back().cdf(data.y);
    const Predictive mix = Predictive::mixture(all);
    CHECK(gap(mix.cdf(data.y), cdf / std::ssize(all)) < 1e-12);
    CHECK(gap(mix.cdf(mix.quantile(0.9)), values({0.9})) < 1e-9);
    const Tensor grid = torch::linspace(-6, 6, 601, f64);
    Tensor integral = torch::zeros({}, f64);
    for (const Tensor& t : grid.unbind())
      integral = integral + 0.02 * (mix.cdf(t.expand({50})).squeeze(1) -
                                    ((t - data.y) / 0.02 + 0.5).clamp(0, 1))
                                       .square();
    CHECK_THAT(number(mix.crps(data.y).mean()), WithinAbs(number(integral.mean()), 0.006));
  }
}

TEST_CASE("Effects and importances are those of the function", "[first_model][effects]") {
  const Tensor x = randn({600, 3});
  const Tensor y = 2 * x.select(1, 2) + x.select(1, 0).sin() + 0.1 * randn({600});
  const std::vector<Effect> found = effects(Model::fit(table_of(x, y), {}, {}), x, {.columns = 2});
  REQUIRE(found.size() == 3);
  CHECK(Names{found[0].column, found[1].column, found[2].column} == Names{"c", "a", "b"});
  const double sine = (1 - std::exp(-2)) / 2;  // the variance of sin(x)
  CHECK_THAT(found[0].importance, WithinAbs(4 / (4 + sine), 0.08));
  CHECK_THAT(found[1].importance, WithinAbs(sine / (4 + sine), 0.02));
  CHECK(found[2].importance < 0.001);
  const auto centred = [](const Tensor& t) { return t.flatten() - t.mean(); };
  CHECK(gap(centred(found[0].mean), centred(2 * found[0].values)) < 0.08);
  CHECK(gap(centred(found[1].mean), centred(found[1].values.sin())) < 0.08);
  CHECK(number((found[1].upper - found[1].lower).min()) > 0);
  CHECK_FALSE(found[2].mean.defined());
}

TEST_CASE("Leaving one row out at a time gives least squares' own residuals",
          "[first_model][folds]") {
  const Data data = plane(25);
  const Table table = table_of(data.x, data.y);
  const CrossValidation found =
      cross_validate(Model::fit(table, {}, {.model = "linear"}), table, {.folds = 25});
  const Tensor design = torch::constant_pad_nd(data.x, {0, 1}, 1);
  const Tensor hat = design.mm(design.pinverse());
  const double rmse = number(((data.y - hat.mv(data.y)) / (1 - hat.diag())).square().mean().sqrt());
  CHECK(found.folds == 25);
  CHECK_THAT(found.model.numbers.rmse, WithinRel(rmse, 1e-3));
  CHECK_THAT(found.linear.numbers.rmse, WithinRel(rmse, 0.01));  // its prior shrinks it a little
}

TEST_CASE("Cross-validation keeps to the fit's groups and time", "[first_model][folds]") {
  const Tensor group = torch::arange(30, f64).repeat_interleave(6);
  const Tensor x = randn({30, 8}).repeat_interleave(6, 0) + 0.01 * randn({180, 8});
  const Table table = table_of(torch::cat({group.unsqueeze(1), x}, 1),
                               randn({30}).repeat_interleave(6) + 0.1 * randn({180}));
  const auto scores = [&](EncodingOptions columns) {
    columns.ignore = {"a"};
    const Model model = Model::fit(table, columns, {.likelihood = "gaussian", .epochs = 500});
    return cross_validate(model, table, {.folds = 3}).model.numbers;
  };
  CHECK(scores({}).rmse < 0.4);
  CHECK(scores({.group = "a"}).rmse > 0.7);
  const RegressionMetrics forward = scores({.time = "a"});
  CHECK(forward.rmse > 0.7);
  CHECK(forward.rows == 90);
}

TEST_CASE("Calibration divides a table of counts by its observations",
          "[first_model][validation]") {
  std::string csv = "dose,count,outcome\n";
  for (int k = 0; k < 30; ++k) {
    const double dose = 5.0 * k / 29;
    const long events = std::lround(200 / (1 + std::exp(3 - 0.6 * dose)));
    csv += c10::str(dose, ',', events, ",yes\n", dose, ',', 200 - events, ",no\n");
  }
  const Model model = Model::fit(Table::from_text(csv), {.weight = "count"},
                                 {.model = "linear", .calibrate = true});
  CHECK_THAT(number(model.predict(torch::zeros({1, 1})).probabilities()[0][1]),
             WithinAbs(1 / (1 + std::exp(3)), 0.01));
}

TEST_CASE("A right model of a rare event gets no warning", "[first_model][review]") {
  const Tensor x = randn({20'000, 1});
  const Tensor y = torch::special_ndtr(randn({20'000})) < (0.8 * x.squeeze(1) - 5.5).sigmoid();
  Heard heard;
  Model::fit({x, y}, {.hidden = {4}, .likelihood = "categorical", .epochs = 30}, heard.run());
  CHECK(heard.warnings().empty());
}

}  // namespace gvi::test
