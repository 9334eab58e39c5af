#include <nlohmann/json.hpp>

#include "inference/mixed/sparse_gaussian.hpp"
#include "test.hpp"

namespace gvi::test {
namespace {

/// A model's figures, after a trip through its file.
struct Figures {
  explicit Figures(const Model& model) {
    const Folder folder;
    model.save(folder / "m");
    facts = nlohmann::json::parse(Model::load(folder / "m").describe());
  }

  double coefficient(const std::string& name, const char* key = "mean") const {
    return find("posterior", [&](const auto& e) { return e["name"] == name; })[key];
  }
  double scale(const std::string& group, const std::string& name = "sd (Intercept)") const {
    return find("scales",
                [&](const auto& e) { return e["group"] == group && e["name"] == name; })["mean"];
  }
  Tensor column(const char* list, const char* key) const {
    std::vector<double> all;
    for (const auto& entry : facts[list]) all.push_back(entry[key]);
    return values(all);
  }
  nlohmann::json find(const char* list,
                      const std::function<bool(const nlohmann::json&)>& matches) const {
    const auto found = std::ranges::find_if(facts[list], matches);
    REQUIRE(found != facts[list].end());
    return *found;
  }

  nlohmann::json facts;
};

Tensor indicators(const Tensor& levels) { return torch::one_hot(levels.to(torch::kLong)).to(f64); }

/// Like sleepstudy: `a` is the day and `b` the subject, and the slope is 1.
Data subjects(std::int64_t count, double noise = 1) {
  const Tensor day = torch::arange(10 * count).remainder(10).to(f64);
  const Tensor subject = torch::arange(10 * count).floor_divide(10);
  const Tensor y = 20 + 2 * randn({count}).take(subject) +
                   (1 + 0.5 * randn({count}).take(subject)) * day + noise * randn({10 * count});
  return {torch::stack({day, subject.to(f64)}, 1), y};
}

}  // namespace

TEST_CASE("A sparse Gaussian agrees with the dense one, on and off its pattern", "[mixed]") {
  const std::int64_t size = GENERATE(5, 200);
  const double fill = GENERATE(0.005, 0.04, 1.0);
  const Tensor links = (randn({size, size}) * (torch::rand({size, size}) < fill)).tril(-1);
  const Tensor precision = links + links.t() + ((links + links.t()).abs().sum(1) + 0.1).diag();
  const Tensor keys = precision.tril().flatten().nonzero().flatten();
  detail::SparseGaussian sparse(size, keys);
  sparse.factor(precision.take(keys));
  const Tensor identity = torch::eye(size, f64);
  const Tensor covariance = precision.inverse();
  const Tensor all = torch::arange(size);
  CHECK(gap(sparse.covariance(detail::SparseGaussian::key(all.unsqueeze(1), all, size)),
            covariance) < 1e-10);
  CHECK(gap(sparse.solve(identity), covariance) < 1e-10);
  CHECK(gap(sparse.draw(identity).mm(sparse.draw(identity).t()), covariance) < 1e-10);
  CHECK_THAT(sparse.log_det_precision(), WithinAbs(number(precision.logdet()), 1e-8));
  CHECK_THROWS_AS(sparse.factor(-precision.take(keys)), NumericalError);
}

TEST_CASE("Crossed effects are the conjugate posterior at the scales that REML prefers",
          "[mixed]") {
  const Tensor first = torch::arange(240).remainder(60);
  const Tensor second =
      torch::randint(40, {240}, torch::kLong).index_put_({torch::arange(40)}, torch::arange(40));
  const Tensor x = torch::stack({torch::ones({240}, f64), randn({240})}, 1);
  const Tensor y = x.mv(values({5, 2})) + 1.5 * randn({60}).take(first) +
                   0.7 * randn({40}).take(second) + 0.5 * randn({240});
  const Tensor inputs = torch::stack({x.select(1, 1), first.to(f64), second.to(f64)}, 1);
  const Model model = Model::fit(table_of(inputs, y), {}, {.formula = "y ~ a + (1 | b) + (1 | c)"});
  const Figures fitted(model);
  const Tensor scales =
      values({fitted.scale("b"), fitted.scale("c"), fitted.scale("Residual", "sd")});

  const auto design_of = [&](const Tensor& rows) {
    return torch::cat({x, indicators(rows.select(1, 1)), indicators(rows.select(1, 2))}, 1);
  };
  const Tensor design = design_of(inputs);
  const auto precision_at = [&](const Tensor& sds) {
    const Tensor prior = torch::cat(
        {torch::zeros({2}, f64), sds[0].pow(-2).expand({60}), sds[1].pow(-2).expand({40})});
    return design.t().mm(design) / sds[2].square() + prior.diag();
  };
  const Tensor covariance = precision_at(scales).inverse();
  const Tensor mean = covariance.mv(design.t().mv(y)) / scales[2].square();
  for (const auto& [key, exact] : {std::pair("mean", mean), {"sd", covariance.diagonal().sqrt()}})
    CHECK(gap(torch::cat({fitted.column("posterior", key), fitted.column("group_effects", key)}),
              exact) < 0.005);

  // Most of these pairs of levels were never seen together.
  const Tensor others = inputs.clone();
  others.select(1, 2).copy_(second.roll(7));
  const Table table = table_of(others, y);
  const Tensor wanted = design_of(others).mm(covariance).mm(design_of(others).t());
  CHECK(gap(model.predict(table).model_sd().flatten(), wanted.diagonal().sqrt()) < 0.005);
  CHECK(gap(model.predict_joint({.draws = 4000}).covariance(model.inputs(table))[0], wanted) <
        0.04);

  const Tensor logs = scales.log().requires_grad_();
  const Tensor pull = design.t().mv(y) / logs[2].exp().square();
  const Tensor evidence =
      -values({60, 40, 240}).dot(logs) - precision_at(logs.exp()).logdet() / 2 -
      (y.dot(y) / logs[2].exp().square() - pull.dot(precision_at(logs.exp()).inverse().mv(pull))) /
          2;
  CHECK(gap(flat_gradient(evidence, {logs}), values({-0.5, -0.5, 0})) < 0.3);  // the prior's slopes
}

TEST_CASE("A new group has the population's spread, and a draw of its own", "[mixed]") {
  const auto [x, y] = subjects(30);
  const Model model = Model::fit(table_of(x, y), {}, {.formula = "y ~ a + (a | b)"});
  const Figures fitted(model);
  Heard heard;
  const Tensor rows =
      model.inputs(Table::from_text("a,b\n0,3\n0,new\n0,new\n0,other\n"), heard.listener());
  CHECK_THAT(heard.text("new-group"), ContainsSubstring("3 rows"));
  const Predictive p = model.predict(rows);
  CHECK_THAT(number(p.mean()[1]), WithinAbs(fitted.coefficient("(Intercept)"), 1e-8));
  CHECK_THAT(
      number(p.model_sd()[1]),
      WithinRel(std::hypot(fitted.scale("b"), fitted.coefficient("(Intercept)", "sd")), 1e-6));
  CHECK(number(p.model_sd()[0]) < 0.7);
  const Tensor correlation =
      model.predict_joint({.draws = 2000}).function(rows).squeeze(2).t().corrcoef();
  CHECK(number(correlation[1][2]) > 0.999);
  CHECK(number(correlation[1][3].abs()) < 0.15);
}

TEST_CASE("Scales stay off 0, and correlations off 1", "[mixed]") {
  const Tensor x = subjects(12).x;
  const Tensor y = x.select(1, 0) + randn({10}).repeat({12});  // every group is the same
  Heard heard;
  const Figures fitted(Model::fit(table_of(x, y), {}, {.formula = "y ~ a + (a | b)"}, heard.run()));
  CHECK(heard.warnings().empty());
  CHECK((fitted.scale("b") > 0.01 && fitted.scale("b") < 0.3));
  CHECK(std::abs(fitted.scale("b", "cor (Intercept), a")) < 0.99);
}

TEST_CASE("A robust mixed model ignores wild rows, and names them and their group", "[mixed]") {
  const auto [x, clean] = subjects(20);
  const Tensor wild = torch::tensor({7, 28, 59, 88, 109});
  const Tensor y = clean.index_add(0, wild, torch::full({5}, 300, f64));
  y.slice(0, 190) += 500 * randn({10});
  const Settings plain{.formula = "y ~ a + (a | b)"};
  const Figures wanted(Model::fit(table_of(x.slice(0, 0, 190), clean.slice(0, 0, 190)), {}, plain));
  const Model model =
      Model::fit(table_of(x, y), {}, {.loss = "gamma:1.25", .formula = plain.formula});
  const Figures robust(model);
  CHECK_THAT(robust.coefficient("a"), WithinAbs(wanted.coefficient("a"), 0.05));
  CHECK_THAT(robust.coefficient("a", "sd"), WithinRel(wanted.coefficient("a", "sd"), 0.15));
  for (const Tensor& row : wild.unbind())
    CHECK(std::ranges::count(model.discounted_rows(), row.item<std::int64_t>() + 2,
                             &DiscountedRow::line) == 1);
  REQUIRE(robust.facts["unusual_groups"].size() == 1);
  CHECK(robust.facts["unusual_groups"][0]["level"] == "19");
}

TEST_CASE("Group effects take any loss of one output", "[mixed]") {
  const auto [x, y] = subjects(25);
  const Table table = table_of(x, y);
  const Figures wanted(Model::fit(table, {}, {.formula = "y ~ a + (a || b)"}));
  const auto [loss, likelihood] =
      GENERATE(std::pair("beta:1.25", "gaussian"), std::pair("crps", "gaussian"),
               std::pair("brier", "gaussian"), std::pair("spherical", "gaussian"),
               std::pair("hyvarinen", "gaussian"), std::pair("interval:0.2", "gaussian"),
               std::pair("absolute", "gaussian"), std::pair("huber:1", "gaussian"),
               std::pair("quantile:0.7", "gaussian"), std::pair("nll", "student-t:4"),
               std::pair("nll", "laplace"));
  CAPTURE(loss, likelihood);
  Heard heard;
  const Figures fitted(
      Model::fit(table, {}, {.likelihood = likelihood, .loss = loss, .formula = "y ~ a + (a || b)"},
                 heard.run()));
  CHECK(heard.text("not-converged").empty());
  CHECK_THAT(fitted.coefficient("a"), WithinAbs(wanted.coefficient("a"), 0.06));
  CHECK_THAT(fitted.coefficient("a", "sd"), WithinRel(wanted.coefficient("a", "sd"), 0.15));
  CHECK_THAT(fitted.scale("b"), WithinRel(wanted.scale("b"), 0.15));
}

TEST_CASE("The sampler agrees with the exact algorithm", "[mixed]") {
  const auto [x, y] = subjects(25);
  const std::string formula =
      GENERATE("y ~ a + (a | b)", "cbind(y > 24, y <= 24) ~ (1 | b) + sin(a)");
  const Table table = table_of(x, y);
  const Model exact = Model::fit(table, {}, {.formula = formula});
  Heard heard;
  const Model model = Model::fit(
      table, {}, {.family = "unrestricted:2", .draws = 250, .epochs = 200, .formula = formula},
      heard.run());
  CAPTURE(formula, heard.text("autograd"));
  CHECK(heard.text("autograd").empty());
  const Figures wanted(exact);
  const Figures sampled(model);
  CHECK_THAT(
      sampled.coefficient("(Intercept)"),
      WithinAbs(wanted.coefficient("(Intercept)"), 0.3 * wanted.coefficient("(Intercept)", "sd")));
  CHECK_THAT(sampled.scale("b"), WithinRel(wanted.scale("b"), 0.25));
  const Predictive p = exact.predict(table);
  CHECK(number(((model.predict(table).mean() - p.mean()) / p.model_sd()).abs().mean()) < 0.25);
}

TEST_CASE("A plain formula is sampled under the weak prior if its loss has a likelihood",
          "[mixed]") {
  const Tensor x = randn({200, 1});
  const Tensor y = 2 * x + randn({200, 1});
  const std::string loss = GENERATE("nll", "gamma:1.25", "huber");
  const Model model = Model::fit(
      table_of(x, y.flatten()), {},
      {.loss = loss, .family = "unrestricted:2", .draws = 100, .epochs = 200, .formula = "y ~ a"});
  CHECK((model.settings().prior == "weak") == (loss != "huber"));
  CHECK_THAT(Figures(model).coefficient("a"),
             WithinAbs(number((x * y).sum() / (x * x).sum()), 0.1));
}

TEST_CASE("A group term that the data cannot see is named", "[mixed]") {
  const auto [x, y] = subjects(8);
  Heard heard;
  Model::fit(table_of(x, y), {}, {.formula = "y ~ a + C(b) + (1 | b)"}, heard.run());
  CHECK_THAT(heard.text("collinear"), ContainsSubstring("group term b"));
  CHECK_THROWS_WITH(Model::fit(table_of(x, y), {}, {.formula = "y ~ (1 | b) + (a | b)"}),
                    ContainsSubstring("already have the effect (Intercept)"));
}

TEST_CASE("Folds split rows that only a formula makes equal", "[mixed]") {
  const Tensor x = torch::stack({randn({240}), torch::arange(240).floor_divide(4).to(f64)}, 1);
  const Table table =
      table_of(x, (2 * randn({60}).repeat_interleave(4) + randn({240}) > 0).to(f64));
  const Model model =
      Model::fit(table, {}, {.likelihood = "bernoulli", .formula = "y ~ I(a > 0) + (1 | b)"});
  CHECK_THAT(cross_validate(model, table).model.classes.nll,
             WithinAbs(-model.leave_one_out(table).score / 240, 0.07));
}

TEST_CASE("A smooth follows a curve, and straightens where there is none", "[mixed]") {
  const Tensor x = torch::linspace(0, 6, 200, f64).unsqueeze(1);
  const Tensor noise = 0.2 * randn({200});
  const Table table = table_of(x, (2 * x.flatten()).sin() + noise);
  const Predictive p = Model::fit(table, {}, {.formula = "y ~ s(a)"}).predict(table);
  CHECK(number((p.mean() - (2 * x).sin()).square().mean().sqrt()) < 0.08);
  CHECK(number(((p.mean() - (2 * x).sin()).abs() < 2 * p.model_sd()).to(f64).mean()) > 0.8);
  CHECK(Figures(Model::fit(table_of(x, x.flatten() + noise), {}, {.formula = "y ~ s(a)"}))
            .scale("s(a)", "effective parameters") < 5);
}

TEST_CASE("A stopped mixed fit resumes to the same model", "[mixed]") {
  const auto [x, y] = subjects(10);
  const Table table = table_of(x, y);
  const Settings settings{.loss = "gamma:1.25", .formula = "y ~ a + (a | b)"};
  const Folder folder;
  int calls = 0;
  CHECK_THROWS_AS(
      Model::fit(table, {}, settings,
                 {.on_progress = [&](double) { return ++calls < 3; }, .checkpoint = folder / "c"}),
      Stopped);
  CHECK(Model::fit(table, {}, settings, {.checkpoint = folder / "c", .resume = true}).describe() ==
        Model::fit(table, {}, settings).describe());
}

// The references are those of lme4, MASS and survival.
TEST_CASE("Textbook formulas give R's answers", "[mixed]") {
  const fs::path folder = source("../shared/data/small");
  if (!fs::exists(folder)) SKIP("the textbook tables are not beside the checkout");
  struct Reference {
    std::string file;
    Settings settings;
    std::vector<std::tuple<std::string, double, double>> coefficients;
    std::vector<std::tuple<std::string, std::string, double, double>> scales = {};
  };
  const std::vector<Reference> all{
      {"sleepstudy",
       {.formula = "Reaction ~ Days + (Days | Subject)"},
       {{"Days", 10.47, 1.546}},
       {{"Subject", "sd (Intercept)", 24.7, 0.2},
        {"Subject", "sd Days", 5.92, 0.2},
        {"Residual", "sd", 25.6, 0.2}}},
      {"penicillin",
       {.formula = "diameter ~ 1 + (1 | plate) + (1 | sample)"},
       {{"(Intercept)", 22.97, 0.809}},
       {{"plate", "sd (Intercept)", 0.847, 0.2},
        {"sample", "sd (Intercept)", 1.93, 0.3},
        {"Residual", "sd", 0.55, 0.2}}},
      {"cbpp",
       {.formula = "cbind(incidence, size - incidence) ~ C(period) + (1 | herd)"},
       {{"(Intercept)", -1.398, 0.231},
        {"C(period)2", -0.992, 0.303},
        {"C(period)3", -1.128, 0.323},
        {"C(period)4", -1.58, 0.422}},
       {{"herd", "sd (Intercept)", 0.642, 0.2}}},
      {"insurance",
       {.likelihood = "poisson",
        .formula = "Claims ~ C(District) + Group + Age + offset(log(Holders))"},
       {{"C(District)4", 0.234, 0.062}}},
      {"housing",
       {.formula = "ordered(Sat, c('Low', 'Medium', 'High')) ~ Infl + Type + Cont"},
       {{"InflLow", -1.289, 0.127}}},
      {"lung",
       {.formula = "Surv(time, status) ~ age + sex"},
       {{"age", -0.0234, 0.0084}, {"sex", 0.519, 0.155}}}};
  for (const auto& [file, settings, coefficients, scales] : all) {
    Heard heard;
    const Figures fitted(Model::fit(read_table(folder / (file + ".csv")),
                                    {.weight = file == "housing" ? "Freq" : ""}, settings,
                                    heard.run()));
    CAPTURE(file);
    CHECK(heard.warnings().empty());
    for (const auto& [name, mean, error] : coefficients) {
      CAPTURE(name);
      CHECK_THAT(fitted.coefficient(name), WithinAbs(mean, 0.15 * error));
      CHECK_THAT(fitted.coefficient(name, fitted.facts.contains("scales") ? "sd" : "posterior_sd"),
                 WithinAbs(error, 0.15 * error));
    }
    for (const auto& [group, name, sd, share] : scales)
      CHECK_THAT(fitted.scale(group, name), WithinAbs(sd, share * sd));
  }
}

}  // namespace gvi::test
