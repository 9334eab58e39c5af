#include <nlohmann/json.hpp>

#include "model/state.hpp"
#include "test.hpp"

namespace gvi::test {
namespace {

const Table& design_rows() {
  static const Table table = read_table(source("tests/reference/design-rows.csv"));
  return table;
}

std::string refusal_of(const std::string& formula, const Settings& others = {}) {
  Settings settings = others;
  settings.formula = formula;
  try {
    Model::fit(design_rows(), {}, settings);
  } catch (const std::invalid_argument& error) {
    return error.what();
  }
  return "";
}

}  // namespace

TEST_CASE("Design matrices are R's, in names and values", "[formula]") {
  std::map<std::string, std::pair<Names, std::vector<Tensor>>> wanted;
  for (const std::string& line : split(read_text(source("tests/reference/designs.txt")), '\n')) {
    const Names cells = split(line, ';');
    std::vector<double> column;
    for (const std::string& cell : split(cells[2], ' ')) column.push_back(std::stod(cell));
    wanted[cells[0]].first.push_back(cells[1]);
    wanted[cells[0]].second.push_back(values(column));
  }
  REQUIRE(wanted.size() >= 20);
  for (const auto& [formula, matrix] : wanted) {
    CAPTURE(formula);
    const Folder folder;
    Model::fit(design_rows(), {}, {.formula = formula}).save(folder / "m");
    const Model model = Model::load(folder / "m");
    Names names;
    const auto facts = nlohmann::json::parse(model.describe());
    for (const auto& entry : facts["posterior"]) names.push_back(entry["name"]);
    CHECK(names == matrix.first);
    const bool has_intercept = matrix.first[0] == "(Intercept)";
    const Tensor theirs = torch::stack(matrix.second, 1).slice(1, has_intercept ? 1 : 0);
    const Tensor ours = detail::ModelState::of(model).design(model.inputs(design_rows()));
    CHECK(gap(ours.slice(1, 0, theirs.size(1)), theirs) < 1e-7);
  }
}

TEST_CASE("A formula's coefficients are those of least squares", "[formula]") {
  const Tensor x = 3 + randn({50, 2}).tanh();
  const Tensor design = torch::stack({torch::ones({50}, f64), x.select(1, 0).log(), x.prod(1)}, 1);
  const Tensor y = design.mv(values({1, 2, -1})) + x.select(1, 1) + 0.1 * randn({50});
  const auto fitted = [&](const std::string& formula) {
    const Model model = Model::fit(table_of(x, y), {}, {.formula = formula});
    const auto facts = nlohmann::json::parse(model.describe());
    std::vector<double> means;
    for (const auto& entry : facts["posterior"]) means.push_back(entry["mean"]);
    return values(means);
  };
  CHECK(gap(fitted("y ~ log(a) + a:b"), design.pinverse().mv(y)) < 1e-4);
  CHECK(gap(fitted("y ~ log(a) + a:b + offset(b)"), design.pinverse().mv(y - x.select(1, 1))) <
        1e-4);
  CHECK(gap(fitted("y ~ 0 + log(a) + a:b"), design.slice(1, 1).pinverse().mv(y)) < 1e-4);
  CHECK(gap(fitted("I(2 * y) ~ 1"), 2 * y.mean()) < 1e-4);
}

TEST_CASE("An error in a formula points at its place", "[formula]") {
  CHECK(refusal_of("y ~ x + (1 | a") ==
        "formula, character 9: this bracket is never closed\n  y ~ x + (1 | a\n          ^");
  const std::vector<std::pair<std::string, std::string>> faults{
      {"y ~ x + nope", "character 9: "},
      {"y x", "character 3: a sign"},
      {"y + x", "needs a ~"},
      {"y ~ x^2", "write I(x^2)"},
      {"y ~ x + 2", "only 0 or 1"},
      {"y ~ x | a", "in brackets"},
      {"y ~ x:(1 | a)", "only be added"},
      {"y ~ system(x)", "\"system\" is not a function"},
      {"y ~ C(a, ref = 'w')", "character 16: this is not one of the levels"},
      {"y ~ poly(k, 3)", "distinct values"},
      {"y ~ s(x):a", "on its own"},
      {"y ~ log(z)", "log(z) is not a finite number"},
      {"y ~ log(a)", "is not a number"},
      {"y ~ y", "not among the terms"},
      {"y ~ 0", "nothing to fit"},
      {"a ~ x + (1 | b)", "3 outputs"},
      {"ordered(a) ~ x", "no known order"},
      {"ordered(a, c('p', 'q')) ~ x", "\"r\" is not listed"},
      {"Surv(x, k) ~ z", "1 for an event"},
      {"cbind(k, 3 - k) ~ z", "more successes than trials"},
      {"y ~ " + std::string(40, '(') + "x" + std::string(40, ')'), "nested over 32"},
      {"y ~ " + std::string(20'000, ' '), "the limit is 10000"},
      {"y ~ (x + z + a + b + k + t + log(x) + exp(z) + sin(x) + cos(x) + abs(z))^11",
       "over 1000 terms"},
      {"y ~ poly(x, 12):poly(z, 12):poly(y + 0, 12)", "not among the terms"},
      {"y ~ poly(x, 11):poly(z, 11):poly(`my col`, 11)", "past 1000 columns"}};
  for (const auto& [formula, fault] : faults)
    CHECK_THAT(refusal_of(formula), ContainsSubstring(fault));
  CHECK_THAT(refusal_of("y ~ (1 | a)", {.divergence = {"renyi:0.5"}}),
             ContainsSubstring("other than kl"));
  CHECK_THAT(refusal_of("y ~ (1 | a)", {.model = "dgp"}), ContainsSubstring("--model dgp"));
}

TEST_CASE("Rows that lack a term are skipped, as if they were not there", "[formula]") {
  const std::string whole =
      "x,g,y,other\n1,a,2.1,\n2,b,3.9,\n3,a,6.3,\n4,b,7.7,\n5,a,9.9,\n6,b,12.5,\n";
  Heard heard;
  const Settings settings{.formula = "y ~ poly(x, 2) + g"};
  const Model holed =
      Model::fit(Table::from_text(whole + ",a,50,1\n7,,50,1\n8,c,,1\n"), {}, settings, heard.run());
  CHECK_THAT(heard.text("incomplete-rows"), ContainsSubstring("3 rows"));
  const Table table = Table::from_text(whole);
  CHECK(gap(holed.predict(table).mean(), Model::fit(table, {}, settings).predict(table).mean()) <
        1e-9);
}

TEST_CASE("A formula serves networks, updates and folds", "[formula]") {
  const Tensor x = randn({300, 2});
  const Tensor y = x.prod(1) + 0.1 * randn({300});
  const auto rows = [&](std::int64_t first, std::int64_t end) {
    return table_of(x.slice(0, first, end), y.slice(0, first, end));
  };
  const Table table = rows(0, 300);
  const Settings settings{.formula = "y ~ a:b"};
  const Model first = Model::fit(rows(0, 150), {}, settings);
  const Model updated = Model::fit(rows(150, 300), {}, {}, {.prior_from = &first});
  CHECK(gap(updated.predict(table).mean(), Model::fit(table, {}, settings).predict(table).mean()) <
        0.03);
  CHECK_THAT(cross_validate(first, table).model.numbers.rmse, WithinAbs(0.1, 0.015));
  const Model network = Model::fit(table, {}, {.hidden = {8}, .epochs = 100, .formula = "y ~ a:b"});
  CHECK(network.settings().model == "bnn");
  CHECK(regression_metrics(network.predict(table), network.targets(table)).rmse < 0.15);
}

TEST_CASE("A linear model leaves rows out as exact refits do", "[formula]") {
  const Tensor x = randn({30, 2});
  const Tensor y = x.sum(1) + 0.5 * randn({30});
  const Model model = Model::fit(table_of(x, y), {}, {.model = "linear", .noise = 0.5});
  const Tensor design = torch::constant_pad_nd(x, {0, 1}, 1);
  const Tensor hat = design.mm(design.pinverse());
  const Tensor left = 1 - hat.diagonal();
  const Tensor variance = 0.25 / left;
  const Tensor exact =
      -0.5 * ((y - hat.mv(y)) / left).square() / variance - 0.5 * (2 * M_PI * variance).log();
  const LeaveOneOut found = model.leave_one_out(table_of(x, y));
  CHECK(gap(found.rows, exact) < 0.06);
  CHECK_THAT(found.score, WithinAbs(number(exact.sum()), 0.2));
  CHECK_THROWS_WITH(model.leave_one_out(table_of(x, y + 1)), ContainsSubstring("training rows"));
}

}  // namespace gvi::test
