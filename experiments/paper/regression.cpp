#include "paper/linear.hpp"

// 25 rows, coefficients (2, 3), predictors with correlation 0.9, and a known noise variance of 4.
namespace gvi::experiments {
namespace {

Metrics first_coefficient(const Context& context, const std::string& method, double prior_mean,
                          double prior_sd, int seed) {
  const RandomScope scope(seed);
  const Tensor a = draws({25});
  const Tensor x = torch::stack({a, 0.9 * a + std::sqrt(1 - 0.81) * draws({25})}, 1);
  const Tensor y = x.mv(torch::tensor({2.0, 3.0}, torch::kFloat64)) + 2 * draws({25});
  const Tensor centre = torch::tensor({prior_mean, 0.0}, torch::kFloat64);
  const Tensor sd = torch::tensor({prior_sd, 5.0}, torch::kFloat64);
  if (method == "exact") {
    const oracle::LinearRegression exact(
        x, y, {.noise_variance = 4, .prior_mean = centre, .prior_precision = sd.pow(-2).diag()});
    return {{"mean", exact.mean()[0].item<double>()},
            {"sd", exact.covariance()[0][0].sqrt().item<double>()}};
  }
  const FittedPrior prior(
      Gaussian{.mean = centre.unsqueeze(0), .log_scale = sd.log().unsqueeze(0)});
  const LinearFit q = fit_linear(context, {x, y}, prior, {.scale = 2, .learn = false}, method);
  return {{"mean", q.mean[0].item<double>()}, {"sd", q.sd[0].item<double>()}};
}

}  // namespace

void marginals(const Context& context) {
  const std::vector<std::pair<std::string, Names>> groups{
      {"Rényi divergence", {"renyi:1.25", "renyi:0.5", "renyi:0.025"}},
      {"Gamma divergence", {"gamma:1.5", "gamma:0.75", "gamma:0.15"}},
      {"Beta divergence", {"joint-beta:1.5", "joint-beta:0.75", "joint-beta:0.5"}},
      {"Loss weight", {"weight=2", "weight=0.5", "weight=0.125"}},
      {"Alpha divergence", {"joint-alpha:0.5"}}};
  Names methods{"exact", "kl"};
  for (const auto& group : groups)
    methods.insert(methods.end(), group.second.begin(), group.second.end());
  std::vector<Run> runs;
  for (const auto& method : methods) {
    for (int seed = 0; seed < context.size(1, 5); ++seed) {
      runs.push_back({{{"method", method}, {"seed", key(seed)}},
                      [=] { return first_coefficient(context, method, 0, 5, seed); }});
    }
  }
  const auto results = sweep(context, runs);
  if (!results) return;

  const auto sd = [&](const std::string& method) {
    return results->mean("sd", {{"method", method}});
  };
  const double centre = results->mean("mean", {{"method", "exact"}});
  const auto curve = [&](const std::string& method, const plot::Series& style) {
    return normal_curve(results->mean("mean", {{"method", method}}), sd(method),
                        plot::linspace(centre - 3, centre + 3, 301), style);
  };
  results->claim(sd("kl") < 0.8 * sd("exact"), "Mean-field VI is too narrow",
                 fmt::format("sd {:.2f} against the exact {:.2f}", sd("kl"), sd("exact")));
  std::vector<plot::Panel> panels;
  for (const auto& [title, members] : groups) {
    plot::Panel panel{
        .title = title + ":",
        .x = {"first coefficient"},
        .y = {"posterior density"},
        .series = {
            curve("exact", {.label = "exact", .mark = plot::Mark::dashed, .colour = plot::black}),
            curve("kl", {.label = "VI", .colour = plot::grey})}};
    for (int m = 0; m < std::ssize(members); ++m) {
      panel.title += " " + members[m].substr(members[m].find_first_of(":=") + 1) +
                     (m + 1 < std::ssize(members) ? "," : "");
      panel.series.push_back(
          curve(members[m],
                {.label = Names{"first value", "second value", "third value"}[m], .colour = m}));
    }
    panels.push_back(panel);
    if (members.size() == 1) {
      results->claim(sd(members[0]) < 0.5 * sd("kl"),
                     "The bounded alpha divergence collapses the marginal",
                     fmt::format("sd {:.2f} against VI's {:.2f}", sd(members[0]), sd("kl")));
    } else {
      results->claim(
          sd(members[0]) < sd("kl") && sd("kl") < sd(members[1]) && sd("kl") < sd(members[2]),
          title + ": above 1 it narrows the marginal, and below 1 it widens it",
          fmt::format("sds {:.2f}, {:.2f} and {:.2f} against VI's {:.2f}", sd(members[0]),
                      sd(members[1]), sd(members[2]), sd("kl")));
    }
  }
  results->figure(panels, 3);
}

void wrong_prior(const Context& context) {
  const auto centres = context.size<Names>({"3", "-50"}, {"3", "-5", "-20", "-50"});
  const Names methods{"kl", "renyi:0.5", "weight=0.5"};
  std::vector<Run> runs;
  for (const auto& centre : centres) {
    for (const auto& method : methods) {
      for (int seed = 0; seed < context.size(1, 5); ++seed) {
        runs.push_back({{{"prior_mean", centre}, {"method", method}, {"seed", key(seed)}}, [=] {
                          return first_coefficient(context, method, std::stod(centre), 2, seed);
                        }});
      }
    }
  }
  const auto results = sweep(context, runs);
  if (!results) return;

  std::vector<plot::Panel> panels;
  for (const std::string metric : {"mean", "sd"}) {
    panels.push_back({.title = metric == "mean" ? "Location (the truth is 2)" : "Spread",
                      .x = {"prior mean"},
                      .y = {"posterior " + metric}});
    for (int m = 0; m < std::ssize(methods); ++m) {
      panels.back().series.push_back(results->series(
          metric, {{"method", methods[m]}}, "prior_mean", centres,
          {.label = label_of(methods[m]), .mark = plot::Mark::line_and_points, .colour = m}));
    }
  }
  results->figure(panels, 2);
  const auto pull = [&](int m) {
    return panels[0].series[m].y.front() - panels[0].series[m].y.back();
  };
  const auto sd = [&](int m) { return panels[1].series[m].y.front(); };
  const auto evidence = [&](int m) {
    return fmt::format(
        "a prior mean of -50 moves it by {:.1f}, and VI by {:.1f}; sd {:.2f} against {:.2f}",
        pull(m), pull(0), sd(m), sd(0));
  };
  results->claim(sd(1) > sd(0) && pull(1) < pull(0),
                 "Rényi below 1 is wider and resists a wrong prior", evidence(1));
  results->claim(sd(2) > sd(0) && pull(2) > pull(0),
                 "A loss weight below 1 is wider and more sensitive to it", evidence(2));
}

}  // namespace gvi::experiments
