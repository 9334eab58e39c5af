// gvi-posteriors DIR NAME SEED|FAMILY: one of six posteriors from posteriordb, by NUTS with that
// seed or by VI with that family. It prints a line of JSON.

#include <ctime>
#include <fstream>
#include <gvi/gvi.hpp>
#include <iostream>
#include <nlohmann/json.hpp>

#include "support/process.hpp"

namespace gvi::experiments {
namespace {

using Json = nlohmann::json;
using Posterior = std::pair<BlackBoxModel, Data>;

Tensor column(const Json& data, const char* name) {
  return torch::tensor(data.at(name).get<std::vector<double>>(), torch::kFloat64);
}

Tensor normal_loss(const Tensor& y, const Tensor& mean, const Tensor& sd) {
  return sd.log().add(((y - mean) / sd).square(), 0.5);
}

Posterior eight_schools(const Json& data) {
  const auto declare = [](Parameters& p) {
    const Tensor mu = p.add("mu", dist::normal(0, 5));
    const Tensor tau = p.add("tau", dist::half_cauchy(5));
    p.derive("theta", mu + tau * p.add("z", dist::normal(0, 1), 8));
  };
  const auto loss = [](const Parameters& p, const Data& schools) {
    return normal_loss(schools.y, p["theta"], schools.x);
  };
  return {named_model(declare, loss), {column(data, "sigma"), column(data, "y")}};
}

Posterior kidiq(const Json& data) {
  const auto declare = [](Parameters& p) {
    p.add("beta", dist::flat(), 2);
    p.add("sigma", dist::half_cauchy(2.5));
  };
  const auto loss = [](const Parameters& p, const Data& rows) {
    return normal_loss(rows.y, p["beta"].mm(rows.x.t()), p["sigma"]);
  };
  const Tensor iq = column(data, "mom_iq");
  return {named_model(declare, loss),
          {torch::stack({torch::ones_like(iq), iq}, 1), column(data, "kid_score")}};
}

Posterior kilpisjarvi(const Json& data) {
  const auto declare =
      [alpha = dist::normal(data.at("pmualpha").get<double>(), data.at("psalpha").get<double>()),
       beta = dist::normal(data.at("pmubeta").get<double>(), data.at("psbeta").get<double>())](
          Parameters& p) {
        p.add("alpha", alpha);
        p.add("beta", beta);
        p.add("sigma", dist::flat().above(0));
      };
  const auto loss = [](const Parameters& p, const Data& rows) {
    return normal_loss(rows.y, p["alpha"] + p["beta"] * rows.x, p["sigma"]);
  };
  return {named_model(declare, loss), {column(data, "x"), column(data, "y")}};
}

Posterior garch(const Json& data) {
  const auto declare = [](Parameters& p) {
    p.add("mu", dist::flat());
    p.add("alpha0", dist::flat().above(0));
    const Tensor alpha1 = p.add("alpha1", dist::uniform(0, 1));
    p.add("beta1", dist::flat().above(0).below(1 - alpha1));
  };
  // The series is one row, as its terms depend on each other.
  const auto loss = [y = column(data, "y"), first = data.at("sigma1").get<double>()](
                        const Parameters& p, const Data& /*rows*/) {
    const Tensor shocks = p["alpha0"] + p["alpha1"] * (y.slice(0, 0, -1) - p["mu"]).square();
    std::vector<Tensor> variances{torch::full_like(p["mu"], first * first)};
    for (const Tensor& shock : shocks.split(1, 1))
      variances.push_back(shock + p["beta1"] * variances.back());
    return normal_loss(y, p["mu"], torch::cat(variances, 1).sqrt()).sum(1, true);
  };
  return {named_model(declare, loss), {}};
}

Posterior low_dim_gauss_mix(const Json& data) {
  const auto declare = [](Parameters& p) {
    p.add("mu", dist::normal(0, 2).ordered(), 2);
    p.add("sigma", dist::half_normal(2), 2);
    p.add("theta", dist::beta(5, 5));
  };
  const auto loss = [](const Parameters& p, const Data& rows) {
    const Tensor shares = torch::cat({p["theta"], 1 - p["theta"]}, 1).unsqueeze(2);
    return -(shares.log() - normal_loss(rows.y, p["mu"].unsqueeze(2), p["sigma"].unsqueeze(2)))
                .logsumexp(1);
  };
  return {named_model(declare, loss), {.x = {}, .y = column(data, "y")}};
}

Posterior gp_pois_regr(const Json& data) {
  const Tensor x = column(data, "x");
  const auto declare = [squares = (x.unsqueeze(1) - x).square()](Parameters& p) {
    const Tensor rho = p.add("rho", dist::gamma(25, 4)).unsqueeze(2);
    const Tensor alpha = p.add("alpha", dist::half_normal(2)).unsqueeze(2);
    const Tensor gram = alpha.square() * (-0.5 * squares / rho.square()).exp() +
                        1e-10 * torch::eye(11, torch::kFloat64);
    p.derive("f", torch::linalg_cholesky(gram)
                      .bmm(p.add("z", dist::normal(0, 1), 11).unsqueeze(2))
                      .squeeze(2));
  };
  const auto loss = [k = column(data, "k")](const Parameters& p, const Data& /*rows*/) {
    return (p["f"].exp() - k * p["f"]).sum(1, true);
  };
  return {named_model(declare, loss), {}};
}

/// The worst errors over the reference's parameters, in its sds.
Json compare(const ParameterDraws& draws, const Json& reference,
             const std::vector<Message>& messages) {
  const DrawSummary summary = summarise(draws.values());
  const std::vector<std::string> names = draws.names();
  double mean_error = 0;
  double sd_error = 0;
  for (const auto& item : reference.items()) {
    const auto j = std::ranges::find(names, item.key()) - names.begin();
    const double sd = item.value().at("sd");
    mean_error = std::max(
        mean_error,
        std::abs(summary.mean[j].item<double>() - item.value().at("mean").get<double>()) / sd);
    sd_error = std::max(sd_error, std::abs(summary.sd[j].item<double>() / sd - 1));
  }
  Json result{{"mean_error", mean_error}, {"sd_error", sd_error}, {"warnings", Json::array()}};
  for (const Message& message : messages) {
    if (message.level == Message::Level::warning) result["warnings"].push_back(message.code);
  }
  return result;
}

Json measure(const Posterior& posterior, const Json& reference, std::uint64_t seed) {
  const auto& [model, data] = posterior;
  const std::clock_t start = std::clock();
  const NutsFit sampled = sample_nuts(model, data, {.seed = seed});
  const std::clock_t end = std::clock();
  Json nuts = compare(sampled.draws, reference, sampled.messages);
  nuts["seconds"] = static_cast<double>(end - start) / CLOCKS_PER_SEC;
  nuts["bulk_size"] = diagnose(sampled.draws.values()).bulk_size.min().item<double>();
  nuts["steps"] = sampled.tensors.at("n_steps").mean().item<double>();
  return nuts;
}

Json measure_fit(const Posterior& posterior, const Json& reference, const std::string& family) {
  const BlackBoxFit q =
      fit(posterior.first, KlDivergence(), posterior.second, {.family = make_family(family)});
  Json found = compare(q.draws, reference, q.summary.messages);
  found["k"] = q.summary.figures.at("pareto_k");
  found["seconds"] = q.summary.seconds;
  return found;
}

int run(const std::vector<std::string>& arguments) {
  if (arguments.size() != 3)
    throw std::invalid_argument("usage: gvi-posteriors DIR NAME SEED|FAMILY");
  torch::set_num_threads(1);
  const std::map<std::string, Posterior (*)(const Json&)> all{
      {"eight_schools", eight_schools},
      {"kidiq", kidiq},
      {"kilpisjarvi", kilpisjarvi},
      {"garch", garch},
      {"low_dim_gauss_mix", low_dim_gauss_mix},
      {"gp_pois_regr", gp_pois_regr}};
  const std::string path = arguments[0] + "/" + arguments[1] + ".json";
  std::ifstream file(path);
  if (!file || !all.contains(arguments[1]))
    throw std::invalid_argument(path + " is not one of the six; see docs/results.md");
  const Json json = Json::parse(file);
  const Posterior posterior = all.at(arguments[1])(json.at("data"));
  std::cout << (std::isdigit(arguments[2][0]) != 0
                    ? measure(posterior, json.at("reference"), std::stoull(arguments[2]))
                    : measure_fit(posterior, json.at("reference"), arguments[2]))
            << '\n';
  return 0;
}

}  // namespace
}  // namespace gvi::experiments

int main(int argc, char** argv) {
  return gvi::cli::run_program("gvi-posteriors",
                               [&] { return gvi::experiments::run({argv + 1, argv + argc}); });
}
