#include "contaminate.hpp"
#include "paper/uci.hpp"

// Not in the paper. Training targets are corrupted, and test rows stay clean.
namespace gvi::experiments {
namespace {

Metrics fit_contaminated(const Context& context, const std::string& set, const Settings& settings,
                         double share, bool heavy, int seed) {
  Split split = load_split(context, set, seed);
  split.train.y = contaminate(split.train.y, share, seed, heavy).y;
  return fit_and_test(split, settings, seed);
}

}  // namespace

void contamination(const Context& context) {
  const Names methods{"kl", "loss=gamma:1.25", "loss=gamma:1.5", "likelihood=student-t"};
  const auto shares = context.size<Names>({"0", "10"}, {"0", "10", "20", "30"});
  const Names kinds{"one-sided", "heavy-tailed"};
  std::vector<Run> runs;
  for (const auto& [model, gp] : {std::pair("bnn", false), {"dgp", true}}) {
    const Settings base{.model = model,
                        .inducing = context.size<int>(10, 50, 100),
                        .epochs = context.size(3, 400),
                        .learning_rate = gp ? 0.03 : 0.01};
    for (const auto& kind : kinds) {
      for (const auto& share : shares) {
        for (const auto& method : methods) {
          for (int seed = 0; seed < context.size<int>(1, gp ? 2 : 3, 20); ++seed) {
            runs.push_back({{{"model", model},
                             {"set", "energy"},
                             {"kind", kind},
                             {"percent", share},
                             {"method", method},
                             {"epochs", std::to_string(base.epochs)},
                             {"inducing", gp ? std::to_string(base.inducing) : ""},
                             {"seed", key(seed)}},
                            [=] {
                              return fit_contaminated(context, "energy", settings_of(method, base),
                                                      std::stod(share) / 100, kind != kinds[0],
                                                      seed);
                            }});
          }
        }
      }
    }
  }
  const auto results = sweep(context, runs);
  if (!results) return;

  for (const auto& [model, name] :
       {std::pair<std::string, std::string>("bnn", "Network"), {"dgp", "Deep GP"}}) {
    std::vector<plot::Panel> panels;
    for (const auto& kind : kinds) {
      for (const auto& [metric, label] : {std::pair("rmse", "test RMSE"),
                                          {"log_likelihood", "test log-likelihood (−NLL)"},
                                          {"coverage", "coverage of the 95% interval"}}) {
        panels.push_back({.title = fmt::format("{}, {} outliers", name, kind),
                          .x = {"corrupted training rows (%)"},
                          .y = {label, metric == std::string("rmse")}});
        for (int m = 0; m < std::ssize(methods); ++m) {
          panels.back().series.push_back(results->series(
              metric, {{"model", model}, {"kind", kind}, {"method", methods[m]}}, "percent", shares,
              {.label = label_of(methods[m]), .mark = plot::Mark::line_and_points, .colour = m}));
        }
      }
      const auto rmse = [&](int m, const std::string& share) {
        return results->mean(
            "rmse", {{"model", model}, {"kind", kind}, {"method", methods[m]}, {"percent", share}});
      };
      results->claim(rmse(1, "10") < 0.5 * rmse(0, "10"),
                     fmt::format("{}, 10% {}: gamma 1.25 at least halves VI's RMSE", name, kind),
                     fmt::format("{:.2f} against {:.2f}; Student-t has {:.2f}", rmse(1, "10"),
                                 rmse(0, "10"), rmse(3, "10")));
      results->claim(
          rmse(2, shares.back()) < rmse(3, shares.back()),
          fmt::format("{}, {}% {}: gamma 1.5 beats Student-t", name, shares.back(), kind),
          fmt::format("{:.2f} against {:.2f}", rmse(2, shares.back()), rmse(3, shares.back())));
    }
    results->figure(panels, 3, "-" + model);
  }
}

// What a user gets from `gvi fit` with nothing else set.
void defaults(const Context& context) {
  struct Case {
    std::string model, set, method, percent;
    int splits;
  };
  const std::vector<Case> cases{{"bnn", "energy", "kl", "0", 5},
                                {"bnn", "energy", "renyi:2.5", "0", 5},
                                {"bnn", "energy", "beta:1.5", "0", 5},
                                {"bnn", "energy", "kl", "10", 5},
                                {"bnn", "energy", "loss=gamma:1.25", "10", 5},
                                {"dgp", "energy", "kl", "0", 3},
                                {"dgp", "concrete", "kl", "0", 3},
                                {"dgp", "kin8nm", "kl", "0", 3},
                                {"dgp", "energy", "renyi:0.5", "0", 1},
                                {"dgp", "energy", "renyi:2", "0", 1},
                                {"dgp", "energy", "beta:1.25", "0", 1},
                                {"dgp", "energy", "kl", "10", 1},
                                {"dgp", "energy", "loss=gamma:1.25", "10", 1}};
  std::vector<Run> runs;
  for (const Case& c : cases) {
    for (int seed = 0; seed < context.size(1, c.splits); ++seed) {
      runs.push_back({{{"model", c.model},
                       {"set", c.set},
                       {"method", c.method},
                       {"percent", c.percent},
                       {"seed", key(seed)}},
                      [=] {
                        return fit_contaminated(
                            context, c.set,
                            settings_of(c.method, {.model = c.model, .epochs = context.size(1, 0)}),
                            std::stod(c.percent) / 100, false, seed);
                      }});
    }
  }
  const auto results = sweep(context, runs);
  if (!results) return;

  std::vector<plot::Panel> panels;
  for (const std::string model : {"bnn", "dgp"}) {
    const auto rmse = [&](const char* method) {
      return results->mean("rmse", {{"model", model}, {"method", method}, {"percent", "10"}});
    };
    results->claim(rmse("loss=gamma:1.25") < rmse("kl") / 5,
                   model + ", 10% contamination: gamma 1.25 has under a fifth of VI's RMSE",
                   fmt::format("{:.2f} against {:.2f}", rmse("loss=gamma:1.25"), rmse("kl")));
    plot::Panel panel{.title = model + " on energy; * is contaminated", .y = {"test RMSE", true}};
    for (const Case& c : cases) {
      if (c.model != model || c.set != "energy") continue;
      panel.series.push_back(results->series(
          "rmse", {{"model", model}, {"set", c.set}, {"percent", c.percent}}, "method", {c.method},
          {.x = {static_cast<double>(panel.x.names.size())}, .mark = plot::Mark::points}));
      panel.x.names.push_back((c.method.starts_with("loss") ? "γ loss" : label_of(c.method)) +
                              (c.percent == "0" ? "" : "*"));
    }
    panels.push_back(panel);
  }
  results->figure(panels, 2);
}

}  // namespace gvi::experiments
