#include "paper/uci.hpp"

#include <fstream>
#include <iterator>
#include <mutex>

namespace gvi::experiments {
namespace {

Tensor read_numbers(const std::filesystem::path& path) {
  std::ifstream file(path);
  std::vector<double> values{std::istream_iterator<double>(file), {}};
  if (!file.eof() || values.empty()) {
    throw std::invalid_argument(
        path.string() + " is missing, or holds more than numbers; run experiments/download-uci.sh");
  }
  return torch::tensor(values, torch::kFloat64);
}

struct Source {
  const char* folder;
  std::int64_t rows;
};

}  // namespace

Split load_split(const Context& context, const std::string& name, int split) {
  static const std::map<std::string, Source> sources{
      {"boston", {"bostonHousing", 506}},
      {"concrete", {"concrete", 1030}},
      {"energy", {"energy", 768}},
      {"kin8nm", {"kin8nm", 8192}},
      {"naval", {"naval-propulsion-plant", 11934}},
      {"power", {"power-plant", 9568}},
      {"protein", {"protein-tertiary-structure", 45730}},
      {"wine", {"wine-quality-red", 1599}},
      {"yacht", {"yacht", 308}}};
  static std::mutex mutex;
  static std::map<std::string, Tensor> tables;
  const std::filesystem::path folder = context.data_dir / sources.at(name).folder / "data";
  const std::scoped_lock lock(mutex);
  Tensor& table = tables[name];
  if (!table.defined()) table = read_numbers(folder / "data.txt").view({sources.at(name).rows, -1});
  const auto index = [&](const std::string& part) {
    return read_numbers(folder / ("index_" + part + ".txt")).to(torch::kLong);
  };
  const auto part = [&](const char* kind) -> Data {
    const Tensor rows = table.index_select(0, index(fmt::format("{}_{}", kind, split)));
    return {.x = rows.index_select(1, index("features")),
            .y = rows.index_select(1, index("target")).squeeze(1)};
  };
  return {.train = part("train"), .test = part("test")};
}

Metrics test_metrics(const Predictive& predictive, const Tensor& y) {
  const RegressionMetrics m = regression_metrics(predictive, y);
  return {{"rmse", m.rmse}, {"log_likelihood", -m.nll}, {"coverage", m.coverage}};
}

Metrics fit_and_test(const Split& split, Settings settings, int seed) {
  settings.seed = seed;
  return test_metrics(Model::fit(split.train, settings).predict(split.test.x), split.test.y);
}

std::vector<plot::Panel> method_panels(const Results& results, const std::string& metric,
                                       const Names& sets, const Names& methods,
                                       const Names& ticks) {
  std::vector<plot::Panel> panels;
  for (const auto& set : sets) {
    plot::Panel panel{.title = set,
                      .x = {.names = ticks},
                      .y = {metric == "rmse" ? "test RMSE" : "test log-likelihood"}};
    for (int m = 0; m < std::ssize(methods); ++m) {
      panel.series.push_back(results.series(metric, {{"set", set}}, "method", {methods[m]},
                                            {.label = label_of(methods[m]),
                                             .x = {1.0 * m},
                                             .mark = plot::Mark::points,
                                             .colour = m}));
    }
    panels.push_back(panel);
  }
  return panels;
}

}  // namespace gvi::experiments
