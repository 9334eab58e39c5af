#include <spdlog/stopwatch.h>

#include "contaminate.hpp"
#include "gvi/gvi.hpp"
#include "support/process.hpp"

namespace {

using torch::Tensor;

constexpr int folds = 5;

/// Trains on `seen` and scores on `truth`, in cross-validation.
void print_row(const char* rows, const char* method, const std::string& loss, const Tensor& x,
               const Tensor& seen, const Tensor& truth) {
  gvi::RegressionMetrics mean;
  for (int fold = 0; fold < folds; ++fold) {
    const Tensor test = torch::arange(x.size(0)).remainder(folds) == fold;
    const auto model =
        gvi::Model::fit({.x = x.index({~test}), .y = seen.index({~test})}, {.loss = loss});
    const auto scores =
        gvi::regression_metrics(model.predict(x.index({test})), truth.index({test}));
    for (const auto field :
         {&gvi::RegressionMetrics::rmse, &gvi::RegressionMetrics::nll,
          &gvi::RegressionMetrics::coverage, &gvi::RegressionMetrics::interval_width}) {
      mean.*field += scores.*field / folds;
    }
  }
  fmt::print("{:<15}{:<24}{:>7.1f}{:>7.2f}{:>9.0f}%{:>8.0f}\n", rows, method, mean.rmse, mean.nll,
             100 * mean.coverage, mean.interval_width);
}

int demo(const std::string& path) {
  const spdlog::stopwatch watch;
  const gvi::Table table = gvi::read_table(path);
  const auto encoding = gvi::Encoding::learn(table, {});
  const Tensor x =
      torch::tensor(encoding.inputs(table).values, torch::kFloat64).view({table.rows(), -1});
  const Tensor y = torch::tensor(encoding.targets(table).values, torch::kFloat64);
  const Tensor corrupted = gvi::experiments::contaminate(y, 0.1, 0).y;

  fmt::print(
      "Predicting {} for {} rows with a Bayesian network, scored on clean held-out rows.\n\n",
      encoding.target_names()[0], table.rows());
  fmt::print("{:<15}{:<24}{:>7}{:>7}{:>10}{:>8}\n", "training rows", "method", "RMSE", "NLL",
             "coverage", "width");
  for (const auto& [rows, seen] : {std::pair("clean", y), {"10% corrupted", corrupted}}) {
    print_row(rows, "VI", "nll", x, seen, y);
    print_row(rows, "GVI, --loss gamma:1.5", "gamma:1.5", x, seen, y);
  }
  fmt::print(
      "\nLower RMSE and NLL are better; coverage and width are of the 95% interval.\n"
      "{} fits took {:.1f} s. Next: build/bin/gvi fit --help\n",
      4 * folds, watch.elapsed().count());
  return 0;
}

}  // namespace

int main(int argc, char** argv) {
  return gvi::cli::run_program("gvi-demo",
                               [&] { return demo(argc > 1 ? argv[1] : "data/diabetes.csv"); });
}
