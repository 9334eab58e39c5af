#include "paper/linear.hpp"

// 100 draws from an equal mixture of N(0, 0.65²) and N(gap, 0.65²). Swapping the two means leaves
// the likelihood unchanged, so the posterior has two modes.
namespace gvi::experiments {
namespace {

constexpr double component_sd = 0.65;

/// [draws, rows]
Tensor mixture_nll(const Tensor& theta, const Data& batch) {
  const Tensor z = (batch.y.view({1, -1, 1}) - theta.unsqueeze(1)) / component_sd;
  return std::log(2 * 2.5066282746 * component_sd) - (-0.5 * z.square()).logsumexp(2);
}

Data mixture_rows(double gap, std::int64_t count) {
  return {.x = {}, .y = component_sd * draws({count}) + gap * torch::arange(count).remainder(2)};
}

Metrics fit_mixture(const Context& context, double gap, const std::string& method, int seed) {
  const RandomScope scope(seed);
  const Data train = mixture_rows(gap, 100);
  const Data test = mixture_rows(gap, 2000);
  const BlackBoxModel model{.start = draws({2}), .loss = mixture_nll, .prior = GaussianPrior(2)};
  const auto stream = static_cast<std::uint64_t>(seed);
  const BlackBoxOptions options{.initial_scale = 1,
                                .fit = {.epochs = context.size(100, 1500),
                                        .learning_rate = 0.03,
                                        .draws = 64,
                                        .seed = stream},
                                .locate = false};
  Tensor theta;
  if (method == "exact" || method == "wasserstein") {
    theta = sample_nuts(model, train,
                        {.chains = 16,
                         .warmup = context.size(100, 200),
                         .draws = context.size(20, 125),
                         .seed = stream})
                .draws.theta()
                .flatten(0, 1);
    theta = torch::cat({theta, theta.flip(1)});  // a chain seldom crosses between the mirror images
    if (method == "wasserstein")
      theta = discrepancy_vi::fit_wasserstein(
                  model, theta, {.fit = {.epochs = context.size(20, 500), .seed = stream}})
                  .posterior->sample(4000)
                  .detach();
  } else if (method == "particles") {
    theta = sample_particles(model, train,
                             {.mmd_weight = 5, .steps = context.size(20, 1000), .seed = stream})
                .theta()
                .flatten(0, 1);
  } else {
    const BlackBoxFit q = method == "renyi-bound:0.5"
                              ? discrepancy_vi::fit_renyi_bound(model, 0.5, train, options)
                              : fit(model, make_divergence(method), train, options);
    theta = q.posterior->sample(4000).detach();
  }
  const Tensor mean = theta.mean(0);
  const Tensor log_predictive = (-mixture_nll(theta, test)).logsumexp(0) - std::log(theta.size(0));
  const auto upper = mean.argmax().item<std::int64_t>();
  return {{"upper_mean", mean[upper].item<double>()},
          {"lower_mean", mean[1 - upper].item<double>()},
          {"upper_sd", theta.std(0)[upper].item<double>()},
          {"lower_sd", theta.std(0)[1 - upper].item<double>()},
          {"separation", (mean[0] - mean[1]).abs().item<double>()},
          {"swapped", (theta.select(1, upper) < theta.select(1, 1 - upper))
                          .to(torch::kFloat64)
                          .mean()
                          .item<double>()},
          {"log_likelihood", log_predictive.mean().item<double>()}};
}

/// The posterior density of either mean for seed 0, by integration on a grid.
plot::Series exact_marginal(double gap, const plot::Values& x) {
  const RandomScope scope(0);
  const Tensor axis = torch::tensor(x, torch::kFloat64);
  const Tensor grid = torch::cartesian_prod({axis, axis});
  const Tensor mass =
      (-mixture_nll(grid, mixture_rows(gap, 100)).sum(1) - grid.square().sum(1) / 8).softmax(0);
  const Tensor density = mass.view({axis.size(0), -1}).sum(1) / (x[1] - x[0]);
  return {.label = "exact",
          .x = x,
          .y = {density.data_ptr<double>(), density.data_ptr<double>() + x.size()},
          .mark = plot::Mark::dashed,
          .colour = plot::black};
}

}  // namespace

void label_switching(const Context& context) {
  const Names gaps{"0.75", "2"};
  const Names methods{"kl", "renyi:0.25", "renyi-bound:0.5", "wasserstein", "particles", "exact"};
  std::vector<Run> runs;
  for (const auto& gap : gaps) {
    for (const auto& method : methods) {
      for (int seed = 0; seed < context.size(1, 5); ++seed) {
        runs.push_back({{{"gap", gap}, {"method", method}, {"seed", key(seed)}},
                        [=] { return fit_mixture(context, std::stod(gap), method, seed); }});
      }
    }
  }
  const auto results = sweep(context, runs);
  if (!results) return;

  const Names labels{"VI", "GVI, Rényi 0.25", "discrepancy VI, Rényi bound 0.5",
                     "discrepancy VI, Wasserstein"};
  std::vector<plot::Panel> panels;
  for (const auto& gap : gaps) {
    const plot::Values x = plot::linspace(-1, std::stod(gap) + 1, 161);
    panels.push_back({.title = "Component means 0 and " + gap,
                      .x = {"the upper component's mean"},
                      .y = {"posterior density"},
                      .series = {exact_marginal(std::stod(gap), x)}});
    for (int m = 0; m < 4; ++m) {
      const Keys first{{"gap", gap}, {"method", methods[m]}, {"seed", "0"}};
      panels.back().series.push_back(normal_curve(results->mean("upper_mean", first),
                                                  results->mean("upper_sd", first), x,
                                                  {.label = labels[m], .colour = m}));
    }
    const auto at = [&](const char* metric, int m) {
      return results->mean(metric, {{"gap", gap}, {"method", methods[m]}});
    };
    const double half = std::stod(gap) / 2;
    results->claim(
        at("separation", 0) > half && at("separation", 1) > half &&
            at("upper_sd", 1) > at("upper_sd", 0),
        "Gap " + gap + ": VI and GVI settle on one mode, and GVI is wider",
        fmt::format("means {:.2f} and {:.2f} apart; sds {:.2f} and {:.2f}", at("separation", 0),
                    at("separation", 1), at("upper_sd", 0), at("upper_sd", 1)));
    results->claim(at("separation", 2) < half && at("log_likelihood", 2) < at("log_likelihood", 0),
                   "Gap " + gap + ": discrepancy VI centres between the modes, and predicts worse",
                   fmt::format("means {:.2f} apart; test log-likelihood {:.3f}, against {:.3f} for "
                               "VI and {:.3f} for HMC",
                               at("separation", 2), at("log_likelihood", 2),
                               at("log_likelihood", 0), at("log_likelihood", 5)));
    results->claim(at("separation", 3) < half && at("log_likelihood", 3) < at("log_likelihood", 0),
                   "Gap " + gap + ": Wasserstein discrepancy VI does so too",
                   fmt::format("means {:.2f} apart; test log-likelihood {:.3f}",
                               at("separation", 3), at("log_likelihood", 3)));
    results->claim(
        at("swapped", 4) > 0.35 && at("log_likelihood", 4) > at("log_likelihood", 5) - 0.01,
        "Gap " + gap +
            ": particles under KL plus MMD keep both modes, and predict as well as the sampler",
        fmt::format("{:.0f}% in the smaller; test log-likelihood {:.3f}", 100 * at("swapped", 4),
                    at("log_likelihood", 4)));
  }
  results->figure(panels, 2);
}

}  // namespace gvi::experiments
