#include <gvi/models/model.hpp>
#include <gvi/random.hpp>
#include <gvi/train/metrics.hpp>

double train_and_score() {
  const auto x = gvi::normal({200, 2});
  const auto y = x.sin().sum(1) + 0.1 * gvi::normal({200});
  return gvi::regression_metrics(gvi::Model::fit({x, y}, {.loss = "gamma:1.1"}).predict(x), y).rmse;
}
