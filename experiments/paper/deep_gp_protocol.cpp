#include "paper/uci.hpp"

// The paper's own protocol at two layers, on few enough sets and splits for one machine.
namespace gvi::experiments {

void deep_gp_protocol(const Context& context) {
  const auto sets = context.size<Names>({"yacht"}, {"yacht", "energy", "boston", "concrete"});
  const Names methods{"kl", "loss=gamma:1.01", "weight=2.72"};
  const Settings protocol{.model = "dgp",
                          .layers = 2,
                          .inducing = context.size<std::int64_t>(10, 100),
                          .draws = 5,
                          .epochs = context.size<std::int64_t>(20, 20'000),
                          .batch_size = 1000,  // no set has more rows, so an epoch is a step
                          .schedule = "constant",
                          .optimiser = "adam"};
  std::vector<Run> runs;
  for (int seed = 0; seed < context.size<int>(1, 2, 20); ++seed) {
    for (const auto& set : sets) {
      for (const auto& method : methods) {
        runs.push_back({{{"set", set}, {"method", method}, {"seed", key(seed)}}, [=] {
                          return fit_and_test(load_split(context, set, seed),
                                              settings_of(method, protocol), seed);
                        }});
      }
    }
  }
  const auto results = sweep(context, runs);
  if (!results) return;

  results->figure(method_panels(*results, "rmse", sets, methods, {"VI", "gamma", "2.72"}), 4);
  const auto over_vi = [&](const std::string& method) {
    double total = 0;
    for (const auto& set : sets) {
      total += std::log(results->mean("rmse", {{"set", set}, {"method", method}}) /
                        results->mean("rmse", {{"set", set}, {"method", "kl"}}));
    }
    return std::exp(total / static_cast<double>(sets.size()));
  };
  // On these four sets the paper's table has 0.84 for gamma 1.01. Half of that gain is the bar.
  for (const std::string& method : {methods[1], methods[2]}) {
    results->claim(
        over_vi(method) < 0.92,
        label_of(method) + " gives half or more of the paper's gain over VI",
        fmt::format("RMSE × {:.3f}; the paper's gamma 1.01 has × 0.84", over_vi(method)));
  }
}

}  // namespace gvi::experiments
