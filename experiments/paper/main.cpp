#include <CLI/CLI.hpp>
#include <array>

#include "paper/experiments.hpp"
#include "support/process.hpp"
#include "support/threads.hpp"

namespace gvi::experiments {
namespace {

struct Experiment {
  const char* name;
  void (*run)(const Context&);
  bool needs_data;
};

constexpr std::array catalogue{Experiment{"conjugate", conjugate, false},
                               Experiment{"label-switching", label_switching, false},
                               Experiment{"marginals", marginals, false},
                               Experiment{"wrong-prior", wrong_prior, false},
                               Experiment{"outliers", outliers, false},
                               Experiment{"consistency", consistency, false},
                               Experiment{"networks", networks, true},
                               Experiment{"network-losses", network_losses, true},
                               Experiment{"baselines", baselines, true},
                               Experiment{"deep-gps", deep_gps, true},
                               Experiment{"deep-gp-protocol", deep_gp_protocol, true},
                               Experiment{"contamination", contamination, true},
                               Experiment{"defaults", defaults, true},
                               Experiment{"tuned", tuned, true},
                               Experiment{"images", images, false}};

void parse_shard(const std::string& text, Context& context) {
  std::istringstream in(text);
  char slash = 0;
  if (!(in >> context.shard >> slash >> context.shards) || slash != '/' || !in.eof() ||
      context.shard < 1 || context.shard > context.shards) {
    throw std::invalid_argument("--shard is " + text + ", but must be I/N with I from 1 to N");
  }
  --context.shard;
}

int reproduce(int argc, char** argv) {
  CLI::App app("Reproduces Knoblauch, Jewson and Damoulas (2022). An interrupted sweep resumes.");
  Context context;
  context.jobs = available_cores();
  Names chosen;
  Names known;
  for (const Experiment& experiment : catalogue) known.emplace_back(experiment.name);
  std::string shard = "1/1";
  app.add_option("NAME", chosen, "Experiments; all by default")->check(CLI::IsMember(known));
  CLI::Option* quick =
      app.add_flag("--quick", context.quick, "A few short runs of each, as a smoke test");
  app.add_flag("--full", context.full, "The paper's whole protocol where ours is reduced")
      ->excludes(quick);
  app.add_option("--data-dir", context.data_dir,
                 "The UCI sets, or Fashion-MNIST's files for images")
      ->capture_default_str();
  app.add_option("--out", context.out, "Where results go")->capture_default_str();
  app.add_option("--shard", shard, "Do only part I of N, counted from 1")->type_name("I/N");
  app.add_option("--jobs", context.jobs, "Runs side by side")
      ->capture_default_str()
      ->check(CLI::PositiveNumber);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }
  parse_shard(shard, context);
  if (context.quick) context.out /= "quick";

  for (const auto& [name, run, needs_data] : catalogue) {
    if (!chosen.empty() && std::ranges::find(chosen, name) == chosen.end()) continue;
    if (needs_data && !std::filesystem::exists(context.data_dir / "yacht")) {
      spdlog::warn(
          "{}: skipped, as {} does not hold the UCI sets. Run experiments/download-uci.sh, or give "
          "--data-dir",
          name, context.data_dir.string());
      continue;
    }
    context.name = name;
    run(context);
    std::fflush(stdout);
  }
  return 0;
}

}  // namespace
}  // namespace gvi::experiments

int main(int argc, char** argv) {
  return gvi::cli::run_program("gvi-paper",
                               [&] { return gvi::experiments::reproduce(argc, argv); });
}
