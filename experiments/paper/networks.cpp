#include "paper/uci.hpp"

// The paper's protocol: 50 ReLUs, a N(0, 1) prior, and Adam at a constant 0.001 on batches of 32.
namespace gvi::experiments {
namespace {

Names small_sets() { return {"boston", "concrete", "energy", "yacht"}; }

Metrics fit_baseline(const Split& split, const std::string& method, int epochs, int seed) {
  constexpr std::int64_t hidden = 50;
  const auto standard = [](const Tensor& t, const Tensor& by) {
    return ((t - by.mean(0)) / by.std(0, false)).to(torch::kFloat32);
  };
  const std::int64_t inputs = split.train.x.size(1);
  const auto output = [&](const Tensor& theta, const Tensor& x) {  // [draws, rows]
    const auto parts =
        theta.unsqueeze(1).split_with_sizes({inputs * hidden, hidden, hidden, 1, 1}, 2);
    const Tensor h =
        parts[1]
            .baddbmm(x.expand({theta.size(0), -1, -1}), parts[0].reshape({-1, inputs, hidden}))
            .relu();
    return std::pair(parts[3].baddbmm(parts[2], h.mT()).squeeze(1), 0.5 * parts[4].squeeze(1));
  };
  const RandomScope scope(seed);
  // The last coordinate is the log of the noise's variance, which is what VI steps in too.
  const BlackBoxModel model{.start = 0.1 * normal({(inputs + 2) * hidden + 2}),
                            .loss = [&](const Tensor& theta, const Data& batch) {
                              const auto [f, log_noise] = output(theta, batch.x);
                              return 0.5 * ((batch.y - f) * (-log_noise).exp()).square() +
                                     log_noise;
                            }};
  const Data train{.x = standard(split.train.x, split.train.x),
                   .y = standard(split.train.y, split.train.y)};
  const BlackBoxOptions options{.initial_scale = std::exp(-5.0),
                                .fit = {.epochs = epochs,
                                        .batch_size = 32,
                                        .learning_rate = 1e-3,
                                        .schedule = constant_schedule,
                                        .draws = 10,
                                        .seed = static_cast<std::uint64_t>(seed)}};
  const BlackBoxFit q = method == "renyi-bound:0.5"
                            ? discrepancy_vi::fit_renyi_bound(model, 0.5, train, options)
                        : method == "chi-square-bound"
                            ? discrepancy_vi::fit_chi_square_bound(model, train, options)
                            : discrepancy_vi::fit_black_box_alpha(model, 0.5, train, options);
  const auto [f, log_noise] =
      output(q.posterior->sample(256).detach(), standard(split.test.x, split.train.x));
  const Tensor latent =
      torch::stack({f, log_noise.exp().expm1().log().expand_as(f)}, 2).to(torch::kFloat64);
  const Predictive predictive(*HeteroscedasticLikelihood(1, 1e-9), latent);
  return test_metrics(predictive.rescaled(split.train.y.mean(), split.train.y.std(false)),
                      split.test.y);
}

std::optional<Results> sweep_networks(const Context& context, const Names& sets,
                                      const Names& methods, int splits) {
  const int epochs = context.size(5, 500);
  std::vector<Run> runs;
  for (const auto& set : sets) {
    for (const auto& method : methods) {
      for (int seed = 0; seed < splits; ++seed) {
        runs.push_back(
            {{{"set", set}, {"method", method}, {"epochs", key(epochs)}, {"seed", key(seed)}}, [=] {
               const Split split = load_split(context, set, seed);
               if (method.find("-bound") != std::string::npos || method.starts_with("black-box")) {
                 return fit_baseline(split, method, epochs, seed);
               }
               return fit_and_test(split,
                                   settings_of(method, {.epochs = epochs,
                                                        .batch_size = 32,
                                                        .learning_rate = 1e-3,
                                                        .schedule = "constant"}),
                                   seed);
             }});
      }
    }
  }
  return sweep(context, runs);
}

void draw_methods(const Results& results, const Names& sets, const Names& methods,
                  const Names& ticks) {
  results.figure(method_panels(results, "rmse", sets, methods, ticks), sets.size() > 4 ? 4 : 2,
                 "-rmse");
  results.figure(method_panels(results, "log_likelihood", sets, methods, ticks),
                 sets.size() > 4 ? 4 : 2, "-log-likelihood");
}

/// Claims that `method` has the lower (or else higher) RMSE than VI on most sets.
void claim_against_vi(const Results& results, const Names& sets, const std::string& method,
                      bool lower, const std::string& statement) {
  std::int64_t agree = 0;
  std::string evidence = "RMSE over VI's:";
  for (const auto& set : sets) {
    const double ratio = results.mean("rmse", {{"set", set}, {"method", method}}) /
                         results.mean("rmse", {{"set", set}, {"method", "kl"}});
    agree += (ratio < 1) == lower ? 1 : 0;
    evidence += fmt::format("{} {} {:.3f}", set == sets[0] ? "" : ",", set, ratio);
  }
  results.claim(2 * agree > std::ssize(sets), statement, evidence);
}

}  // namespace

void networks(const Context& context) {
  const Names sets{"boston", "concrete", "energy", "yacht", "kin8nm", "naval", "power", "wine"};
  const Names methods{"renyi:0.5", "kl", "renyi:1.5", "renyi:2", "renyi:2.5"};
  const auto results = sweep_networks(context, sets, methods, context.size(2, 20));
  if (!results) return;
  draw_methods(*results, sets, methods, {"0.5", "VI", "1.5", "2", "2.5"});
  const std::vector<double> li_and_turner{-2.52, -3.11, -0.77, -1.77, 1.12, 6.49, -2.82, -0.96};
  for (std::size_t i = 0; i < sets.size(); ++i) {
    const double ours = results->mean("log_likelihood", {{"set", sets[i]}, {"method", "kl"}});
    results->claim(std::abs(ours - li_and_turner[i]) <= (sets[i] == "naval" ? 0.3 : 0.05),
                   "VI on " + sets[i] + " matches the published log-likelihood",
                   fmt::format("{:.3f} against {}", ours, li_and_turner[i]));
  }
  claim_against_vi(*results, sets, "renyi:2.5", true, "Rényi 2.5 beats VI on most sets");
  claim_against_vi(*results, sets, "renyi:0.5", false, "Rényi 0.5 is worse than VI on most sets");
}

void network_losses(const Context& context) {
  const Names methods{"kl", "loss=gamma:1.01", "loss=gamma:1.1", "loss=beta:1.01", "loss=beta:1.1"};
  const auto results = sweep_networks(context, small_sets(), methods, context.size(2, 20));
  if (!results) return;
  draw_methods(*results, small_sets(), methods, {"VI", "γ 1.01", "γ 1.1", "β 1.01", "β 1.1"});
  for (std::size_t m = 1; m < methods.size(); ++m) {
    claim_against_vi(*results, small_sets(), methods[m], true,
                     "On clean data the " + label_of(methods[m]) + " beats VI on most sets");
  }
}

void baselines(const Context& context) {
  const Names methods{"kl", "renyi:2.5", "renyi-bound:0.5", "chi-square-bound",
                      "black-box-alpha:0.5"};
  const auto results = sweep_networks(context, small_sets(), methods, context.size<int>(1, 10, 20));
  if (!results) return;
  draw_methods(*results, small_sets(), methods, {"VI", "GVI", "Rényi", "χ²", "BB-α"});
  for (std::size_t m = 2; m < methods.size(); ++m) {
    claim_against_vi(*results, small_sets(), methods[m], false,
                     "Discrepancy VI by " + methods[m] + " is worse than VI on most sets");
  }
}

}  // namespace gvi::experiments
