#include "paper/uci.hpp"

namespace gvi::experiments {

void deep_gps(const Context& context) {
  const auto sets = context.size<Names>(
      {"energy", "yacht"}, {"boston", "concrete", "energy", "yacht", "kin8nm", "power", "wine"});
  const Names methods{"kl", "loss=gamma:1.01", "loss=gamma:1.05", "weight=2.72"};
  const Names depths{"1", "2", "3"};
  const auto steps = context.size<std::int64_t>(20, 1200, 20'000);
  const auto batch = context.size<std::int64_t>(64, 256, 1000);
  const auto inducing = context.size<std::int64_t>(10, 50, 100);
  const auto draws = context.size<std::int64_t>(1, 1, 5);
  std::vector<Run> runs;
  for (int seed = 0; seed < context.size<int>(1, 2, 20); ++seed) {
    for (const auto& set : sets) {
      for (const auto& depth : depths) {
        for (const auto& method : methods) {
          runs.push_back(
              {{{"set", set},
                {"layers", depth},
                {"method", method},
                {"steps", std::to_string(steps)},
                {"batch", std::to_string(batch)},
                {"inducing", std::to_string(inducing)},
                {"draws", std::to_string(draws)},
                {"seed", key(seed)}},
               [=] {
                 const Split split = load_split(context, set, seed);
                 const std::int64_t per_epoch = (split.train.x.size(0) + batch - 1) / batch;
                 const Settings protocol{.model = "dgp",
                                         .layers = std::stoi(depth),
                                         .inducing = inducing,
                                         .draws = draws,
                                         .epochs = (steps + per_epoch - 1) / per_epoch,
                                         .batch_size = batch,
                                         .learning_rate = context.full ? 0.01 : 0.03,
                                         .schedule = context.full ? "constant" : "cosine",
                                         .optimiser = "adam"};
                 return fit_and_test(split, settings_of(method, protocol), seed);
               }});
        }
      }
    }
  }
  const auto results = sweep(context, runs);
  if (!results) return;

  for (const std::string metric : {"rmse", "log_likelihood"}) {
    std::vector<plot::Panel> panels;
    for (const auto& set : sets) {
      panels.push_back({.title = set,
                        .x = {.label = "layers", .names = depths},
                        .y = {metric == "rmse" ? "test RMSE" : "test log-likelihood"}});
      for (int m = 0; m < std::ssize(methods); ++m) {
        const double dodge = 0.14 * (m - 1.5);
        panels.back().series.push_back(
            results->series(metric, {{"set", set}, {"method", methods[m]}}, "layers", depths,
                            {.label = label_of(methods[m]),
                             .x = {dodge, 1 + dodge, 2 + dodge},
                             .mark = plot::Mark::points,
                             .colour = m}));
      }
    }
    results->figure(panels, 4, metric == "rmse" ? "-rmse" : "-log-likelihood");
  }
  // The geometric mean, over sets, of the RMSE relative to VI's at depth `against`.
  const auto relative = [&](const std::string& method, const char* depth, const char* against) {
    double total = 0;
    for (const auto& set : sets) {
      total +=
          std::log(results->mean("rmse", {{"set", set}, {"method", method}, {"layers", depth}}) /
                   results->mean("rmse", {{"set", set}, {"method", "kl"}, {"layers", against}}));
    }
    return std::exp(total / static_cast<double>(sets.size()));
  };
  const auto deep = [&](const std::string& method) {
    return std::sqrt(relative(method, "2", "2") * relative(method, "3", "3"));
  };
  results->claim(relative("kl", "2", "1") < 1, "Two layers beat one",
                 fmt::format("RMSE × {:.3f}", relative("kl", "2", "1")));
  // The paper's own table has 0.87 for gamma 1.01. Half of that gain is the bar.
  for (std::size_t m = 1; m < methods.size(); ++m) {
    results->claim(
        deep(methods[m]) < 0.935,
        "With two and three layers, " + label_of(methods[m]) +
            " gives half or more of the paper's gain over VI",
        fmt::format("RMSE × {:.3f}; the paper's gamma 1.01 has × 0.87", deep(methods[m])));
  }
  results->claim(
      deep("weight=2.72") < deep("loss=gamma:1.01"),
      "Tempering explains more of that gain than gamma 1.01 does",
      fmt::format("RMSE × {:.3f} against × {:.3f}", deep("weight=2.72"), deep("loss=gamma:1.01")));
}

}  // namespace gvi::experiments
