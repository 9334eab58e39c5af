// Not in the paper: an ordinary CNN under AdamW, and the same module under GVI.

#include <spdlog/spdlog.h>

#include "paper/experiments.hpp"
#include "paper/images.hpp"

namespace gvi::experiments {
namespace {

struct Images {
  Data train, validation, test;
};

/// A `share` of the labels become another class. They are the same ones in every run.
Data with_wrong_labels(const Data& data, double share) {
  const RandomScope scope(data.y.size(0));
  const std::int64_t rows = data.y.size(0);
  const Tensor wrong = normal({rows}).argsort() < share * static_cast<double>(rows);
  return {data.x, torch::where(wrong, (data.y + 1 + normal({rows, 9}).argmax(1)) % 10, data.y)};
}

/// The chance that a row of `high` is above a row of `low`.
double area_under_roc(const Tensor& high, const Tensor& low) {
  const Tensor below = torch::searchsorted(std::get<0>(low.sort()), high);
  return below.to(torch::kFloat64).mean().item<double>() / static_cast<double>(low.size(0));
}

Metrics train_and_score(const Images& images, const Keys& keys, std::int64_t epochs) {
  const double wrong = std::stod(keys.at("percent")) / 100;
  const Data train = with_wrong_labels(images.train, wrong);
  const Data validation = with_wrong_labels(images.validation, wrong);
  const std::uint64_t seed = std::stoull(keys.at("seed"));
  const std::int64_t steps = epochs * train.x.size(0) / image_batch;
  ImageTrainer trainer({.bayesian = keys.at("method") == "gvi",
                        .loss = keys.at("loss"),
                        .learning_rate = std::stod(keys.at("rate")),
                        .penalty = std::stod(keys.at("penalty")),
                        .rows = train.x.size(0),
                        .steps = steps,
                        .seed = seed});
  const RandomScope scope(seed + 100);
  for (std::int64_t epoch = 0; epoch < epochs; ++epoch) {
    for (const Tensor& rows : normal({train.x.size(0)}).argsort().split(image_batch))
      trainer.step({train.x.index_select(0, rows), train.y.index_select(0, rows)});
  }

  const CategoricalLikelihood classes(10);
  const PredictOptions options{.draws = keys.at("method") == "gvi" ? 16 : 1};
  const auto predicted = [&](const Tensor& x) {
    return predict(trainer.network(), classes, x, options);
  };
  const Predictive on_test = predicted(images.test.x);
  const ClassificationMetrics plain = classification_metrics(on_test, images.test.y);
  // Clothes turned on their side are out of distribution.
  const Tensor turned = images.test.x.slice(0, 0, 1000).rot90(1, {2, 3});
  Metrics metrics{
      {"validation_brier", classification_metrics(predicted(validation.x), validation.y).brier},
      {"accuracy", plain.accuracy},
      {"nll", plain.nll},
      {"ece", plain.ece},
      {"ood_auroc", area_under_roc(predicted(turned).entropy(), on_test.entropy())}};
  if (options.draws > 1) return metrics;
  const Tensor factor = calibrate(trainer.network(), classes, validation, options);
  const ClassificationMetrics scaled =
      classification_metrics((on_test.probabilities().log() * factor).softmax(1), images.test.y);
  metrics.insert({{"scaled_nll", scaled.nll}, {"scaled_ece", scaled.ece}});
  return metrics;
}

/// The settings that validation chooses among, for one row of the table. The penalty is AdamW's
/// weight decay, or the divergence's weight.
std::vector<Keys> candidates(const Context& context, const Keys& row) {
  using Grid = std::vector<std::pair<const char*, const char*>>;
  const Grid grid = row.at("method") == "gvi"
                        ? Grid{{"0.003", "0.1"}, {"0.003", "0.05"}, {"0.001", "0.1"}}
                        : Grid{{"0.003", "0.01"}, {"0.01", "0.5"}, {"0.0003", "0.5"}};
  std::vector<Keys> all;
  for (const auto& [rate, penalty] : grid) {
    all.emplace_back(row).insert({{"rate", rate}, {"penalty", penalty}});
    if (context.quick) break;
  }
  return all;
}

void judge(const Results& results, const std::vector<Keys>& chosen) {
  fmt::print(
      "| Wrong labels | Method | Loss | Rate, penalty | Accuracy | NLL | ECE | OOD AUROC | NLL, "
      "ECE at a fitted temperature |\n|---|---|---|---|--:|--:|--:|--:|--:|\n");
  for (const Keys& row : chosen) {
    const auto mean = [&](const char* metric) { return results.mean(metric, row); };
    fmt::print("| {}% | {} | `{}` | {}, {} | {:.1f}% ± {:.1f} | {:.3f} | {:.3f} | {:.3f} | {} |\n",
               row.at("percent"), row.at("method"), row.at("loss"), row.at("rate"),
               row.at("penalty"), 100 * mean("accuracy"),
               100 * results.estimate("accuracy", row).error, mean("nll"), mean("ece"),
               mean("ood_auroc"),
               row.at("method") == "gvi"
                   ? ""
                   : fmt::format("{:.3f}, {:.3f}", mean("scaled_nll"), mean("scaled_ece")));
  }
  const auto gain = [&](std::size_t gvi, std::size_t adamw) {
    return 100 * (results.mean("accuracy", chosen[gvi]) - results.mean("accuracy", chosen[adamw]));
  };
  const double ratio = results.mean("nll", chosen[1]) / results.mean("nll", chosen[0]);
  const double ece = results.mean("ece", chosen[1]);
  results.claim(gain(1, 0) >= -0.5, "On clean labels, accuracy is at most 0.5 points below AdamW's",
                fmt::format("{:+.1f} points", gain(1, 0)));
  results.claim(ratio <= 0.85, "On clean labels, NLL is at most 0.85 of AdamW's",
                fmt::format("{:.2f}", ratio));
  results.claim(ece < 0.03, "On clean labels, ECE is under 0.03", fmt::format("{:.3f}", ece));
  results.claim(gain(4, 2) >= 4,
                "With 20% wrong labels, accuracy is 4 points above AdamW's with cross-entropy",
                fmt::format("{:+.1f} points", gain(4, 2)));
}

}  // namespace

void images(const Context& context) {
  const std::filesystem::path debian = "/usr/share/datasets/fashion-mnist";
  const std::filesystem::path folder = holds_fashion(context.data_dir) ? context.data_dir : debian;
  if (!holds_fashion(folder)) {
    spdlog::warn(
        "images: skipped, as {} does not hold Fashion-MNIST's four .gz files. Install Debian's "
        "dataset-fashion-mnist, or give --data-dir",
        context.data_dir.string());
    return;
  }
  const std::int64_t rows = context.size(200, 10'000);
  const Data known = read_fashion(folder, "train", rows + context.size(100, 3000));
  const Images images{.train = {known.x.slice(0, 0, rows), known.y.slice(0, 0, rows)},
                      .validation = {known.x.slice(0, rows), known.y.slice(0, rows)},
                      .test = read_fashion(folder, "t10k", context.size(100, 10'000))};
  std::vector<Keys> table;
  for (const auto& [percent, method, loss] :
       std::vector<std::array<const char*, 3>>{{"0", "adamw", "nll"},
                                               {"0", "gvi", "nll"},
                                               {"20", "adamw", "nll"},
                                               {"20", "adamw", "gamma:1.5"},
                                               {"20", "gvi", "gamma:1.5"}})
    table.push_back({{"percent", percent}, {"method", method}, {"loss", loss}});

  std::vector<Run> runs;
  const auto add = [&](Keys keys, int seed) {
    keys["seed"] = key(seed);
    runs.push_back(
        {keys, [&, keys] { return train_and_score(images, keys, context.size(1, 20)); }});
  };
  for (const Keys& row : table) {
    for (const Keys& keys : candidates(context, row)) add(keys, 0);
  }
  const auto first_seed = sweep(context, runs);
  if (!first_seed) return;
  for (Keys& row : table) {
    row = std::ranges::min(candidates(context, row), {}, [&](Keys keys) {
      keys["seed"] = "0";
      return first_seed->mean("validation_brier", keys);
    });
  }
  // For comparison, AdamW at LibTorch's own weight decay, which validation may not have chosen.
  const Keys usual =
      candidates(context, {{"percent", "0"}, {"method", "adamw"}, {"loss", "nll"}}).front();
  if (usual != table.front()) table.push_back(usual);
  for (const Keys& row : table) {
    for (int seed = 1; seed < context.size(1, 3); ++seed) add(row, seed);
  }
  const auto results = sweep(context, runs);
  if (!results) return;
  judge(*results, table);
  judge_image_costs(*results, images.train, context.size(2, 200));
}

}  // namespace gvi::experiments
