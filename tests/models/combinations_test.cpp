#include "test.hpp"

namespace gvi::test {
namespace {

/// A yes-or-no table of docs/pieces.md, found by its first cell.
struct DocumentedTable {
  explicit DocumentedTable(const std::string& corner) {
    bool inside = false;
    for (std::string line : split(read_text(source("docs/pieces.md")), '\n')) {
      std::erase_if(line, [](char c) { return c == '`' || c == ' '; });
      const Names cells = split(line, '|');
      if (cells.size() < 3) {
        inside = false;
      } else if (cells[1] == corner) {
        columns.assign(cells.begin() + 2, cells.end());
        inside = true;
      } else if (inside && !cells[1].starts_with("--")) {
        rows.push_back(cells[1]);
        for (std::size_t j = 0; j < columns.size(); ++j)
          works[{cells[1], columns[j]}] = cells[j + 2] == "yes";
      }
    }
    REQUIRE(rows.size() > 10);
  }

  Names rows;
  Names columns;
  std::map<std::pair<std::string, std::string>, bool> works;
};

/// The built-in names for a setting. Other tests register some that start with "own-".
Names built_in(const std::string& setting) {
  Names names;
  for (const Choice& choice : choices(setting)) {
    if (!choice.usage.starts_with("own-")) names.push_back(split(choice.usage, ':')[0]);
  }
  return names;
}

/// Rows whose target follows the first input, and is 0 or 1 if it must be.
Data lesson(std::int64_t rows, bool is_binary = false) {
  const Tensor x = torch::linspace(-1, 1, rows, f64).unsqueeze(1);
  return {.x = x, .y = is_binary ? (x > 0).flatten().to(torch::kLong) : x.flatten()};
}

/// Trials and times have targets of their own.
Data lesson_for(const std::string& likelihood) {
  const auto [x, y] = lesson(8, /*is_binary=*/true);
  if (likelihood == "binomial") return {x, torch::stack({y, torch::ones_like(y)}, 1)};
  return {x, likelihood == "log-normal" || likelihood == "weibull" ? x.flatten().exp() : y};
}

/// Takes a few long steps, in which the loss outweighs the prior. If they are allowed, the fit must
/// learn. A refusal must come before the first, and give a reason.
bool learns(const Data& data, Settings settings) {
  settings.predictive = settings.loss.ends_with("--predictive");
  settings.loss = settings.loss.substr(0, settings.loss.find("--"));
  settings.hidden = {4};
  if (settings.model == "bnn" && settings.family == "auto") settings.family = "mean-field";
  settings.inducing = 3;
  // A row inside an interval has no pull on its centre, so the interval is made narrow.
  if (settings.loss.starts_with("interval") && settings.likelihood == "auto") settings.noise = 0.1;
  settings.draws = settings.loss == "energy" ? 16 : 2;
  settings.loss_weight = 1e8;
  settings.epochs = 5;
  settings.learning_rate = 0.05;
  bool started = false;
  Heard heard;
  try {
    const RunOptions run{.on_progress = [&](double) { return started = true; },
                         .on_message = heard.listener()};
    // A model with no inputs learns from the rows' weights, which favour the largest target.
    const bool is_mean = settings.model == "mean";
    std::vector<double> weights(data.y.size(0), 1);
    weights.back() = 20;
    const bool has_trials = data.y.dim() == 2;
    const Tensor y = has_trials ? data.y.select(1, 0) : data.y;
    const EncodingOptions columns{.target = has_trials ? Names{"y", "a"} : Names(),
                                  .row_weights = weights};
    const Model model = is_mean ? Model::fit(table_of(has_trials ? data.y.slice(1, 1) : data.x, y),
                                             columns, settings, run)
                                : Model::fit(data, settings, run);
    CHECK(heard.text("retry").empty());
    const Tensor x = is_mean ? data.x.slice(1, 0, 0) : data.x;
    const Tensor f = model.predict(x, {.draws = 2}).mean().select(1, -1);
    // With no steps, this is 0 or less. A noise that is learned may move before the mean does, so
    // there a lower loss will do.
    const double rise = number(is_mean ? f[0] - y.to(f64).mean() : f[-1] - f[0]);
    const double fall =
        (model.history().front().loss - model.history().back().loss) / settings.loss_weight;
    const bool may_learn_spread =
        settings.likelihood != "auto" && (is_mean || settings.loss.starts_with("interval"));
    CAPTURE(rise, fall);
    CHECK((rise > 0.005 || (may_learn_spread && fall > 0.005)));
    return true;
  } catch (const std::invalid_argument& error) {
    CHECK_FALSE(started);
    CHECK_THAT(error.what(),
               ContainsSubstring("cannot work with") || ContainsSubstring("no likelihood"));
    return false;
  }
}

}  // namespace

TEST_CASE("The tables of combinations cover the catalogue", "[combinations]") {
  const DocumentedTable losses("Loss\\likelihood");
  const DocumentedTable divergences("Divergence\\family");
  for (const auto& [setting, cells] : {std::pair("loss", losses.rows),
                                       {"likelihood", losses.columns},
                                       {"divergence", divergences.rows},
                                       {"family", divergences.columns}}) {
    for (const std::string& name : built_in(setting)) {
      if (name == "unrestricted") continue;  // it takes only KL, and has its own test below
      CAPTURE(setting, name);
      CHECK(std::ranges::count(cells, name,
                               [](const std::string& cell) { return split(cell, ':')[0]; }) > 0);
    }
  }
}

TEST_CASE("Every kernel trains in every model that has one", "[combinations]") {
  for (const std::string& model :
       std::ranges::find(setting_list(), "kernel", &SettingInfo::name)->models) {
    for (const std::string& kernel : built_in("kernel")) {
      CAPTURE(model, kernel);
      // A function can rise across the rows only if its period is longer than they are.
      CHECK(learns(lesson(8),
                   {.model = model, .kernel = kernel == "periodic" ? "periodic:8" : kernel}));
    }
  }
}

TEST_CASE("Every loss, divergence, family and model combine as the docs say", "[combinations]") {
  const DocumentedTable losses("Loss\\likelihood");
  const DocumentedTable divergences("Divergence\\family");
  const Data data = lesson(8);
  for (const std::string& model : built_in("model")) {
    for (const auto& [pair, works] : divergences.works) {
      if (model == "mean" && pair.second == "flow:2") continue;  // on one coordinate it is Gaussian
      for (const std::string& loss : losses.rows) {
        CAPTURE(model, pair.first, pair.second, loss);
        CHECK(learns(data, {.model = model,
                            .loss = loss,
                            .divergence = {pair.first},
                            .family = pair.second}) == works);
      }
    }
  }
}

TEST_CASE("Every loss that scores one draw can be sampled", "[combinations]") {
  const DocumentedTable losses("Loss\\likelihood");
  for (const std::string& loss : losses.rows) {
    CAPTURE(loss);
    if (loss.ends_with("--predictive")) continue;
    CHECK(learns(lesson(30), {.noise = 1, .loss = loss, .family = "unrestricted:2"}));
  }
}

TEST_CASE("Chains side by side sample a loss's scale, and an update's noise", "[combinations]") {
  const Tensor x = randn({400, 1});
  const Data rows{x, 2 * x + randn({400, 1})};
  const Tensor at = torch::ones({1, 1}, f64);
  const Model upper = Model::fit(rows,
                                 {.model = "linear",
                                  .loss = "quantile:0.9",
                                  .family = "unrestricted:2",
                                  .algorithm = GENERATE("langevin", "nuts")},
                                 {.workers = 2});
  CHECK_THAT(number(upper.predict(at).mean()), WithinAbs(2 + 1.2816, 0.3));
  const Model first = Model::fit(rows, {.model = "linear", .family = "mean-field"});
  const Model next = Model::fit(rows, {.model = "linear", .family = "unrestricted:2"},
                                {.prior_from = &first, .workers = 2});
  CHECK_THAT(number(next.predict(at).noise_sd()), WithinAbs(1, 0.15));
}

TEST_CASE("Every loss and likelihood combine as the docs say", "[combinations]") {
  for (const auto& [pair, works] : DocumentedTable("Loss\\likelihood").works) {
    for (const std::string& model : built_in("model")) {
      CAPTURE(model, pair.first, pair.second);
      CHECK(learns(lesson_for(pair.second),
                   {.model = model, .likelihood = pair.second, .loss = pair.first}) == works);
    }
  }
}

TEST_CASE("Every prior takes the main divergences in every Gaussian family", "[combinations]") {
  const Data data = lesson(8);
  for (const std::string& prior : built_in("prior")) {
    for (const std::string divergence :
         {"kl", "renyi:0.5", "renyi:2", "beta:1.5", "gamma:1.5", "jeffreys", "fisher"}) {
      for (const std::string family : {"mean-field", "full", "low-rank:2"}) {
        CAPTURE(prior, divergence, family);
        CHECK(learns(data, {.divergence = {divergence}, .prior = prior, .family = family}));
      }
    }
  }
}

TEST_CASE("An option that could only be ignored is refused", "[combinations]") {
  CHECK_THROWS_WITH(
      Model::fit(Table::from_text("x,y\n1,0\n2,1\n3,0\n"),
                 {.task = EncodingOptions::Task::classification}, {.likelihood = "gaussian"}),
      ContainsSubstring("does not suit the task"));
  CHECK_THROWS_WITH(Model::fit({randn({4, 1}), torch::arange(4)}),
                    ContainsSubstring("could mean classes"));
  const BlackBoxModel model{
      .start = torch::zeros({1}),
      .loss = [](const Tensor& theta, const Data&) { return theta.square(); }};
  CHECK_THROWS_WITH(fit(model, KlDivergence(), {}, {.fit = {.estimator = Estimator::local}}),
                    ContainsSubstring("no other estimator"));
}

TEST_CASE("A block too large for its family or divergence is refused", "[combinations]") {
  const Data data = toy(6);
  CHECK_THROWS_WITH(Model::fit(data, {.hidden = {2000}, .family = "full"}),
                    ContainsSubstring("at most 4096"));
  CHECK_THROWS_WITH(Model::fit(data, {.hidden = {50}, .divergence = {"joint-beta:1.5"}}),
                    ContainsSubstring("overflows"));
  CHECK_THROWS_WITH(Model::fit(data, {.divergence = {"gamma:1.5"}, .family = "flow"}),
                    ContainsSubstring("up to 100 coordinates"));
  CHECK_THROWS_WITH(Model::fit(data, {.hidden = {100'000, 100'000}}),
                    ContainsSubstring("the limit is"));
}

}  // namespace gvi::test
