// Times the step of `gvi fit` with one change at a time, against the default step, and prints
// Markdown tables.

#include <spdlog/stopwatch.h>

#include <CLI/CLI.hpp>

#include "gvi/gvi.hpp"
#include "support/process.hpp"

namespace {

using torch::Tensor;

struct CauchyFormula : gvi::FormulaLoss<CauchyFormula> {
  auto formula(const auto& f, const auto& y) const {
    return y.sum((y.values - f).square().log1p());
  }
};

struct CauchyTensors : gvi::LossModule<CauchyTensors> {
  Tensor evaluate(const Tensor& f, const gvi::Targets& y) const override {
    return y.sum((y.values - f).square().log1p());
  }
};

template <class Loss>
void register_own(const std::string& name) {
  gvi::register_loss(
      {.usage = name,
       .help = "a user's own",
       .make = [](const gvi::Likelihood& /*unused*/, double) { return std::make_shared<Loss>(); },
       .traits = {.learns_scale = false}});
}

struct Change {
  std::string name;
  gvi::Settings settings;
  std::int64_t targets = 1;
};

/// The sizes of `bnn-paper`, with targets that suit the likelihood.
gvi::Data data_for(const Change& change) {
  const gvi::RandomScope scope(0);
  const Tensor x = gvi::normal({455, 13});
  const Tensor y = x.slice(1, 0, change.targets) + gvi::normal({455, change.targets});
  const std::string& likelihood = change.settings.likelihood;
  if (likelihood == "bernoulli") return {x, y.gt(0).to(y.dtype())};
  if (likelihood == "categorical") return {x, y.add(1).round().clamp(0, 2)};
  return {x, likelihood == "poisson" || likelihood == "negative-binomial" ? y.abs().round() : y};
}

/// A step's time over a short fit, after its first epoch. `plan` gets the fit's.
double time_step(const Change& change, gvi::Plan& plan) {
  const gvi::Data data = data_for(change);
  gvi::Settings settings = change.settings;
  if (settings.model == "bnn" && settings.family == "auto") settings.family = "mean-field";
  settings.epochs = 1'000'000;
  spdlog::stopwatch watch;
  double seconds = 0;
  std::int64_t epochs = -1;
  const auto count = [&](double /*share*/) {
    if (++epochs == 0) watch.reset();
    seconds = watch.elapsed().count();
    return seconds < 0.04;
  };
  try {
    gvi::Model::fit(data, settings,
                    {.on_progress = count, .on_plan = [&](const gvi::Plan& made) { plan = made; }});
  } catch (const gvi::Stopped&) {
    seconds /= static_cast<double>(epochs * data.x.size(0)) / static_cast<double>(plan.batch_size);
  }
  return seconds;
}

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

/// Each change takes turns with the default, so that a drift in the machine's speed cancels.
void print_table(const std::string& title, const std::vector<Change>& changes) {
  fmt::print("\n| {} | Step (µs) | Times the default's | Under autograd |\n|---|--:|--:|---|\n",
             title);
  std::vector<double> all;
  for (const Change& change : changes) {
    gvi::Plan plan;
    std::vector<double> times;
    std::vector<double> ratios;
    try {
      for (int round = 0; round < 3; ++round) {
        const double usual = time_step({}, plan);
        times.push_back(time_step(change, plan));
        ratios.push_back(times.back() / usual);
      }
    } catch (const std::invalid_argument&) {
      continue;  // these pieces do not go together
    }
    const auto plain = std::ranges::find_if_not(plan.decisions, &gvi::Decision::fused);
    fmt::print("| {} | {:.1f} | {:.2f} | {} |\n", change.name, 1e6 * median(times), median(ratios),
               plain == plan.decisions.end() ? "" : plain->part + ": " + plain->reason);
    all.push_back(median(ratios));
  }
  fmt::print("\nThe median of these {} is {:.2f} times the default's.\n", all.size(), median(all));
}

/// Every entry for a setting. One that has no default parameter gets 0.9.
std::vector<std::string> names_for(std::string_view setting) {
  std::vector<std::string> names;
  for (const gvi::Choice& choice : gvi::choices(setting)) {
    const std::size_t colon = choice.usage.find(':');
    const bool needs_one = colon != std::string::npos && !choice.default_parameter;
    names.push_back(choice.usage.substr(0, colon) + (needs_one ? ":0.9" : ""));
  }
  return names;
}

std::vector<Change> pieces() {
  std::vector<Change> changes;
  for (const std::string& name : names_for("loss"))
    changes.push_back({"loss " + name, {.loss = name}});
  for (const std::string& name : names_for("likelihood"))
    changes.push_back({"likelihood " + name, {.likelihood = name}});
  for (const std::string& name : names_for("divergence"))
    changes.push_back({"divergence " + name, {.divergence = {name}}});
  return changes;
}

std::vector<Change> pairs(bool predictive) {
  std::vector<Change> changes;
  for (const std::string& likelihood : names_for("likelihood")) {
    for (const std::string& loss : names_for("loss")) {
      changes.push_back({fmt::format("{}, {}", loss, likelihood),
                         {.likelihood = likelihood, .loss = loss, .predictive = predictive}});
    }
  }
  return changes;
}

std::vector<Change> others() {
  std::vector<Change> changes{{"model linear", {.model = "linear"}},
                              {"hidden 50,50", {.hidden = {50, 50}}},
                              {"three targets", {}, 3},
                              {"estimator local", {.estimator = "local"}},
                              {"estimator weights", {.estimator = "weights"}},
                              {"predictive", {.predictive = true}}};
  for (const char* name : {"tanh", "silu", "gelu"})
    changes.push_back({fmt::format("activation {}", name), {.activation = name}});
  for (const char* name : {"laplace", "student-t", "mixture"})
    changes.push_back({fmt::format("prior {}", name), {.prior = name}});
  register_own<CauchyFormula>("cauchy-formula");
  register_own<CauchyTensors>("cauchy-tensors");
  for (const char* name : {"gamma", "cauchy-formula", "cauchy-tensors"})
    changes.push_back({fmt::format("loss {}", name), {.loss = name}});
  return changes;
}

}  // namespace

int main(int argc, char** argv) {
  return gvi::cli::run_program("gvi-sweep", [&] {
    CLI::App app("Times a step with one change at a time.");
    const CLI::Option* paired =
        app.add_flag("--pairs", "Time every loss with every likelihood instead");
    CLI11_PARSE(app, argc, argv);
    at::set_num_threads(1);
    if (*paired) {
      print_table("Loss and likelihood", pairs(false));
      print_table("With `--predictive`", pairs(true));
    } else {
      print_table("Piece", pieces());
      print_table("Other change", others());
    }
    return 0;
  });
}
