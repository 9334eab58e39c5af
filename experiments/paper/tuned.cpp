#include "contaminate.hpp"
#include "paper/uci.hpp"

// Not in the paper: gvi::tune, with one recipe for every set. It sees only training rows.
namespace gvi::experiments {
namespace {

Metrics tune_and_test(const Context& context, const std::string& set, double share, int seed) {
  Split split = load_split(context, set, seed);
  const Settings base{.hidden = {set == "protein" ? 100 : 50},
                      .family = "mean-field",
                      .epochs = context.size(3, 0),
                      .seed = static_cast<std::uint64_t>(seed)};
  const double clean_vi = fit_and_test(split, base, seed).at("rmse");
  const Settings held{.epochs = base.epochs, .seed = base.seed};
  const auto [y, planted] = contaminate(split.train.y, share, seed);
  const Model model = tune({.x = split.train.x, .y = y}, {.settings = held}).model;
  Metrics metrics = test_metrics(model.predict(split.test.x), split.test.y);
  double found = 0;
  for (const DiscountedRow& row : model.discounted_rows())
    found += planted[row.line - 1].item<double>();
  const Settings& s = model.settings();
  metrics.insert({{"clean_vi_rmse", clean_vi},
                  {"test_rows", split.test.y.size(0)},
                  {"planted", planted.sum().item<double>()},
                  {"discounted", model.discounted_rows().size()},
                  {"found", found},
                  {"chose_mixture", model.likelihood().as<MixtureLikelihoodImpl>() != nullptr},
                  {"chose_student_t", model.likelihood().as<StudentTLikelihoodImpl>() != nullptr},
                  {"chose_sampler", s.family != "mean-field"},
                  {"chose_bins", std::ranges::count(s.features, "bins:16")},
                  {"chose_layers", s.hidden.size()},
                  {"chose_width", s.hidden[0]},
                  {"chose_robust", s.loss != "nll"},
                  {"chose_divergence_weight", s.divergence_weight[0]}});
  return metrics;
}

void judge_small_sets(const Results& results, const Names& sets, const std::string& percent,
                      int splits) {
  double log_ratio = 0;
  double covered = 0;
  double rows = 0;
  bool each_covers = true;
  std::string coverages;
  for (const auto& set : sets) {
    const auto total = [&](const char* metric) {
      double sum = 0;
      for (int seed = 0; seed < splits; ++seed)
        sum += results.mean(metric, {{"set", set}, {"percent", percent}, {"seed", key(seed)}});
      return sum;
    };
    const double coverage = total("coverage") / splits;
    log_ratio +=
        std::log(total("rmse") / total("clean_vi_rmse")) / static_cast<double>(sets.size());
    covered += coverage * total("test_rows");
    rows += total("test_rows");
    each_covers =
        each_covers && std::abs(coverage - 0.95) <= 3 * std::sqrt(0.95 * 0.05 / total("test_rows"));
    coverages += fmt::format(", {} {:.1f}%", set, 100 * coverage);
  }
  const double limit = percent == "0" ? 0.97 : 1.1;
  results.claim(std::exp(log_ratio) <= limit,
                fmt::format("{}% contamination: RMSE is at most {} times that of VI on clean rows",
                            percent, limit),
                fmt::format("geometric mean {:.3f}", std::exp(log_ratio)));
  results.claim(each_covers && std::abs(covered / rows - 0.95) <= 0.03,
                percent + "% contamination: the 95% intervals are calibrated",
                fmt::format("pooled {:.1f}%{}", 100 * covered / rows, coverages));
}

}  // namespace

void tuned(const Context& context) {
  struct Rival {
    std::string set;
    int splits;
    double crps;  // the log-likelihood of Kelen et al.'s (2025) CRPS ensemble
    double hmc;   // Bui et al. (2016)
  };
  std::vector<Rival> rivals{{"yacht", 20, 0.16, -1.62},   {"boston", 20, -2.32, -2.27},
                            {"energy", 20, -0.31, -0.93}, {"concrete", 20, -2.95, -2.72},
                            {"kin8nm", 3, 1.38, 1.35},    {"naval", 3, 6.51, 7.31},
                            {"power", 3, -2.57, -2.70},   {"protein", 3, -2.05, -2.77}};
  if (context.quick) rivals.resize(4);
  const Names small{"boston", "concrete", "energy", "yacht"};
  const int dirty_splits = context.size(1, 5);
  std::vector<Run> runs;
  const auto add = [&](const std::string& set, const std::string& percent, int splits) {
    for (int seed = 0; seed < splits; ++seed) {
      runs.push_back({{{"set", set}, {"percent", percent}, {"seed", key(seed)}},
                      [=] { return tune_and_test(context, set, std::stod(percent) / 100, seed); }});
    }
  };
  for (const auto& set : small) add(set, "10", dirty_splits);
  for (const Rival& rival : rivals) add(rival.set, "0", context.size(1, rival.splits));
  const auto results = sweep(context, runs);
  if (!results) return;

  for (const char* percent : {"0", "10"}) judge_small_sets(*results, small, percent, dirty_splits);
  const auto dirty = [&](const char* metric) { return results->mean(metric, {{"percent", "10"}}); };
  const double precision = dirty("found") / dirty("discounted");
  const double recall = dirty("found") / dirty("planted");
  results->claim(precision > 0.9 && recall > 0.9, "The discounted rows are the planted outliers",
                 fmt::format("precision {:.3f}, recall {:.3f}", precision, recall));
  int crps_wins = 0;
  int hmc_wins = 0;
  std::vector<plot::Panel> panels;
  for (const auto& [set, splits, crps, hmc] : rivals) {
    const auto ours = results->series("log_likelihood", {{"set", set}}, "percent", {"0"},
                                      {.mark = plot::Mark::points});
    crps_wins += ours.y[0] > crps ? 1 : 0;
    hmc_wins += ours.y[0] > hmc ? 1 : 0;
    panels.push_back(
        {.title = set,
         .x = {.names = {"gvi tune", "CRPS ensemble", "HMC"}},
         .y = {"test log-likelihood"},
         .series = {
             ours,
             {.x = {1, 2}, .y = {crps, hmc}, .mark = plot::Mark::points, .colour = plot::grey}}});
  }
  for (const auto& [rival, wins] : {std::pair("the CRPS ensemble", crps_wins), {"HMC", hmc_wins}}) {
    results->claim(
        wins >= 6,
        fmt::format("Tuning beats the published log-likelihood of {} on six sets or more", rival),
        fmt::format("{} of {}", wins, rivals.size()));
  }
  results->figure(panels, 4);
}

}  // namespace gvi::experiments
