#include "paper/linear.hpp"

namespace gvi::experiments {

// y ~ N(2, 1), under a prior centred on 0.
void conjugate(const Context& context) {
  const auto sizes =
      context.size<Names>({"1", "64", "1024"}, {"1", "4", "16", "64", "256", "1024"});
  const Names priors{"0.25", "5"};
  const Names methods{"exact", "kl", "renyi:0.5", "renyi:2"};
  std::vector<Run> runs;
  for (const auto& prior : priors) {
    for (const auto& rows : sizes) {
      for (const auto& method : methods) {
        for (int seed = 0; seed < context.size(1, 3); ++seed) {
          runs.push_back(
              {{{"prior_sd", prior}, {"rows", rows}, {"method", method}, {"seed", key(seed)}},
               [=]() -> Metrics {
                 const RandomScope scope(seed);
                 const Tensor y = 2 + draws({std::stoi(rows)});
                 const double sd = std::stod(prior);
                 const oracle::GaussianMean exact(
                     y, {.prior_precision = 1 / (sd * sd), .noise_variance = 1});
                 if (method == "exact") {
                   return {{"mean", exact.mean()},
                           {"sd", exact.standard_error()},
                           {"shrinkage", exact.shrinkage()}};
                 }
                 const LinearFit q = fit_linear(context, {torch::ones({y.size(0), 1}), y},
                                                GaussianPrior(sd), {.learn = false}, method);
                 return {
                     {"mean", q.mean.item<double>()},
                     {"sd", q.sd.item<double>()},
                     {"error", std::max(std::abs(q.mean.item<double>() - exact.mean()),
                                        std::abs(q.sd.item<double>() - exact.standard_error())) /
                                   exact.standard_error()}};
               }});
        }
      }
    }
  }
  const auto results = sweep(context, runs);
  if (!results) return;

  std::vector<plot::Panel> panels;
  for (const auto& prior : priors) {
    for (const std::string metric : {"mean", "sd"}) {
      plot::Panel panel{
          .title = fmt::format("{} prior, N(0, {}²)", prior == "5" ? "Weak" : "Strong", prior),
          .x = {"rows", true},
          .y = {"posterior " + metric, metric == "sd"}};
      for (int m = 0; m < std::ssize(methods); ++m) {
        panel.series.push_back(
            results->series(metric, {{"prior_sd", prior}, {"method", methods[m]}}, "rows", sizes,
                            {.label = label_of(methods[m]),
                             .mark = m == 0 ? plot::Mark::dashed : plot::Mark::line_and_points,
                             .colour = m - 1}));
      }
      panels.push_back(panel);
    }
  }
  results->figure(panels, 2);
  const auto at = [&](const char* metric, const char* prior, const char* rows, const char* method) {
    return results->mean(metric, {{"prior_sd", prior}, {"rows", rows}, {"method", method}});
  };
  const double worst = std::ranges::max(results->values("error", {{"method", "kl"}}));
  results->claim(worst < 0.01, "VI in the conjugate family is Bayes' rule",
                 fmt::format("worst error {:.1g} posterior sds", worst));
  const double strong = at("shrinkage", "0.25", "1", "exact");
  const double weak = at("shrinkage", "5", "1", "exact");
  results->claim(
      strong > 0.5 && weak < 0.5 &&
          at("mean", "0.25", "1", "kl") < 0.5 * at("mean", "0.25", "1024", "kl"),
      "A strong prior shrinks the mean until rows outweigh it",
      fmt::format("its weight at one row is {:.2f}, a weak prior's {:.2f}", strong, weak));
  const double slope =
      std::log(at("sd", "5", "1024", "kl") / at("sd", "5", "64", "kl")) / std::log(16.0);
  results->claim(std::abs(slope + 0.5) < 0.02, "The standard error falls as 1/√n",
                 fmt::format("slope {:.3f}", slope));
  const double wide = at("sd", "5", "1024", "renyi:0.5") / at("sd", "5", "1024", "exact");
  const double narrow = at("sd", "5", "1024", "renyi:2") / at("sd", "5", "1024", "exact");
  const double moved =
      std::abs(at("mean", "5", "1024", "renyi:0.5") - at("mean", "5", "1024", "exact"));
  results->claim(
      wide > 1.1 && narrow < 0.9 && moved < 0.003,
      "The divergence changes the spread and leaves the location",
      fmt::format("sd × {:.2f} under Rényi 0.5 and × {:.2f} under Rényi 2; the mean moves {:.1g}",
                  wide, narrow, moved));
}

// 20 coefficients, noise variance 25, prior variance 10.
void consistency(const Context& context) {
  const auto sizes =
      context.size<Names>({"10", "1000"}, {"10", "50", "250", "1000", "5000", "25000"});
  const Names methods{"kl", "reverse-kl", "jeffreys", "fisher", "renyi:0.5"};
  std::vector<Run> runs;
  for (const auto& rows : sizes) {
    for (const auto& method : methods) {
      for (int seed = 0; seed < context.size(1, 3); ++seed) {
        runs.push_back(
            {{{"rows", rows}, {"method", method}, {"seed", key(seed)}}, [=]() -> Metrics {
               const RandomScope scope(seed);
               const Tensor truth = std::sqrt(10) * draws({20});
               const Tensor x = draws({std::stoi(rows), 20});
               const LinearFit q =
                   fit_linear(context, {x, x.mv(truth) + 5 * draws({x.size(0)})},
                              GaussianPrior(std::sqrt(10)), {.scale = 5, .learn = false}, method);
               return {{"error", (q.mean - truth).square().mean().sqrt().item<double>()},
                       {"sd", q.sd.mean().item<double>()}};
             }});
      }
    }
  }
  const auto results = sweep(context, runs);
  if (!results) return;

  std::vector<plot::Panel> panels{
      {.title = "Distance from the truth",
       .x = {"rows", true},
       .y = {"RMS error of the mean", true}},
      {.title = "Spread", .x = {"rows", true}, .y = {"posterior sd", true}}};
  bool contract = true;
  plot::Values slopes;
  std::string evidence = "the sd falls as rows to the power";
  for (int m = 0; m < std::ssize(methods); ++m) {
    const plot::Series style{
        .label = label_of(methods[m]), .mark = plot::Mark::line_and_points, .colour = m};
    const auto error = panels[0].series.emplace_back(
        results->series("error", {{"method", methods[m]}}, "rows", sizes, style));
    const auto sd = panels[1].series.emplace_back(
        results->series("sd", {{"method", methods[m]}}, "rows", sizes, style));
    contract =
        contract && error.y.back() < 0.1 * error.y.front() && sd.y.back() < 0.2 * sd.y.front();
    const std::size_t n = sizes.size() - 1;
    slopes.push_back(std::log(sd.y[n] / sd.y[n - 1]) / std::log(sd.x[n] / sd.x[n - 1]));
    evidence += fmt::format("{} {:.2f} for {}", m > 0 ? "," : "", slopes.back(), methods[m]);
  }
  results->figure(panels, 2);
  results->claim(contract, "Every divergence contracts to the truth",
                 fmt::format("error {:.2g} at {} rows",
                             results->mean("error", {{"rows", sizes.back()}}), sizes.back()));
  results->claim(std::ranges::max(slopes) - std::ranges::min(slopes) > 0.1,
                 "They do so at different rates", evidence);
}

}  // namespace gvi::experiments
