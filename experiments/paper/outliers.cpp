#include "paper/linear.hpp"

namespace gvi::experiments {

// A normal model with unknown mean and noise. "mixture" has 5% of its rows from N(8, 1). A number
// adds one point there to clean rows, and its influence is how far the posterior mean moves.
void outliers(const Context& context) {
  const Names methods{"kl", "loss=beta:1.05", "loss=beta:1.1", "loss=beta:1.25"};
  const auto places = context.size<Names>(
      {"0", "2", "15"}, {"0", "1", "2", "3", "4", "5", "6", "8", "10", "12", "15"});
  const auto fit_to = [context](const Tensor& y, const std::string& method) {
    return fit_linear(context, {torch::ones({y.size(0), 1}), y}, GaussianPrior(5), {}, method);
  };
  std::vector<Run> runs;
  for (const auto& method : methods) {
    for (int seed = 0; seed < context.size(1, 5); ++seed) {
      runs.push_back(
          {{{"data", "mixture"}, {"method", method}, {"seed", key(seed)}}, [=]() -> Metrics {
             const RandomScope scope(seed);
             const LinearFit q = fit_to(draws({1000}) + 8 * (torch::arange(1000) < 50), method);
             return {{"mean", q.mean.item<double>()}, {"noise", q.noise}};
           }});
    }
    for (const auto& place : places) {
      runs.push_back(
          {{{"data", place}, {"method", method}, {"seed", "0"}}, [=]() -> Metrics {
             const Tensor scores = torch::special_ndtri(
                 (torch::arange(200, torch::kFloat64) + 0.5) / 200);  // their mean is 0
             return {{"influence",
                      fit_to(torch::cat({scores, scores.new_full({1}, std::stod(place))}), method)
                          .mean.item<double>()}};
           }});
    }
  }
  const auto results = sweep(context, runs);
  if (!results) return;

  const plot::Values x = plot::linspace(-5, 11, 321);
  plot::Series truth = normal_curve(0, 1, x,
                                    {.label = "data: 95% N(0, 1), 5% N(8, 1)",
                                     .mark = plot::Mark::dashed,
                                     .colour = plot::black});
  const plot::Series bump = normal_curve(8, 1, x, {});
  for (std::size_t i = 0; i < x.size(); ++i) truth.y[i] = 0.95 * truth.y[i] + 0.05 * bump.y[i];
  plot::Panel fits{
      .title = "Fits to contaminated data", .x = {"y"}, .y = {"density"}, .series = {truth}};
  plot::Panel pulls{.title = "One row's influence",
                    .x = {"its distance from the mean, in sds"},
                    .y = {"shift in the posterior mean"}};
  const auto fitted = [&](const char* metric, int m) {
    return results->mean(metric, {{"method", methods[m]}});
  };
  for (int m = 0; m < std::ssize(methods); ++m) {
    fits.series.push_back(normal_curve(fitted("mean", m), fitted("noise", m), x,
                                       {.label = label_of(methods[m]), .colour = m}));
    pulls.series.push_back(results->series("influence", {{"method", methods[m]}}, "data", places,
                                           {.mark = plot::Mark::line_and_points, .colour = m}));
  }
  results->figure({fits, pulls}, 2);
  const plot::Values& vi = pulls.series[0].y;
  const plot::Values& robust = pulls.series[3].y;
  results->claim(std::ranges::is_sorted(vi), "Under the log loss a point's influence keeps growing",
                 fmt::format("{:.3f} at 15 sds", vi.back()));
  const auto redescends = [](const plot::Series& s) {
    return s.y.back() < 0.5 * std::ranges::max(s.y);
  };
  results->claim(std::all_of(pulls.series.begin() + 1, pulls.series.end(), redescends),
                 "Under the beta loss it peaks, then falls",
                 fmt::format("at 1.25 it peaks at {:.4f}, and is {:.4f} at 15 sds",
                             std::ranges::max(robust), std::abs(robust.back())));
  results->claim(
      std::abs(fitted("mean", 3)) < 0.1 && std::abs(fitted("noise", 3) - 1) < 0.1,
      "Beta 1.25 ignores the outliers",
      fmt::format("it fits N({:.2f}, {:.2f}²), and VI N({:.2f}, {:.2f}²)", fitted("mean", 3),
                  fitted("noise", 3), fitted("mean", 0), fitted("noise", 0)));
}

}  // namespace gvi::experiments
