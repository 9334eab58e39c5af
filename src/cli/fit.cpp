#include <spdlog/fmt/ranges.h>
#include <spdlog/stopwatch.h>
#include <torch/cuda.h>

#include <atomic>
#include <csignal>

#include "fit_options.hpp"
#include "gvi/models/tune.hpp"
#include "progress.hpp"
#include "support/inherit.hpp"
#include "support/mpi.hpp"
#include "support/process.hpp"
#include "support/threads.hpp"

namespace gvi::cli {
namespace {

std::atomic<int> caught_signal = 0;

/// The first signal asks for a checkpoint. A second one ends the process as usual.
void catch_signal(int number) {
  caught_signal = number;
  std::signal(number, SIG_DFL);
}

std::set<std::string> given_settings(const CLI::App& app) {
  std::set<std::string> given;
  for (const SettingInfo& setting : setting_list()) {
    if (app.count(flag_of(setting)) > 0) given.insert(setting.name);
  }
  return given;
}

/// Joins the other ranks, and takes a GPU of this rank's own among those on its machine.
void go_distributed(RunOptions& run) {
  int local_rank = 0;
  run.cluster = join_cluster(&local_rank);
  if (run.cluster.rank != 0) spdlog::set_level(spdlog::level::err);
  if (run.cluster.size == 1) {
    spdlog::warn(
        "warning: --distributed found only one rank, so any others are each fitting alone; start "
        "gvi with the mpirun of the MPI that it was built with");
  }
  if (run.device == "cuda" && torch::cuda::is_available()) {
    run.device +=
        fmt::format(":{}", local_rank % static_cast<unsigned char>(torch::cuda::device_count()));
  }
}

/// A pipe hides the file that feeds it, and that could be the output.
void check_replaces_only_a_model(const std::string& output) {
  std::error_code absent;
  if (std::filesystem::file_size(output, absent) == 0 || absent) return;
  try {
    Model::load(output);
  } catch (const std::invalid_argument&) {
    refuse(
        "writing {} would overwrite a file that is not a model, and that the rows may be coming "
        "from; remove it first",
        output);
  }
}

/// What `fit` and `tune` do around the fit itself.
void fit_and_save(const CLI::App& app, FitArguments& arguments, bool searches,
                  const std::function<Model()>& fit) {
  RunOptions& run = arguments.run;
  if (arguments.output == "-") refuse("-o: a model is written to a file, not to standard output");
  const std::string config =
      app.count("--config") > 0 ? app.get_config_ptr()->as<std::string>() : "";
  for (const std::string& input : {arguments.data, config}) check_output(arguments.output, input);
  if (std::error_code unknown;
      arguments.data == "-" || std::filesystem::is_fifo(arguments.data, unknown))
    check_replaces_only_a_model(arguments.output);
  if (!run.checkpoint.empty()) {
    for (const std::string& other :
         {arguments.data, arguments.output, arguments.prior_from, config}) {
      check_output(run.checkpoint.string(), other);
    }
  }
  if (!run.checkpoint.empty() && run.cluster.size == 1) {  // ranks could not agree on when to stop
    std::signal(SIGINT, catch_signal);
    std::signal(SIGTERM, catch_signal);
  }
  arguments.settings.fixed = given_settings(app);
  std::optional<Model> prior;
  if (!arguments.prior_from.empty()) {
    run.prior_from = &prior.emplace(Model::load(arguments.prior_from));
    inherit(prior->settings(), arguments.settings);
  }
  refuse_unread_settings(app, arguments.settings);

  const spdlog::stopwatch watch;
  Progress progress;
  run.on_message = [&](const Message& message) {
    progress.clear();
    log_message(message);
  };
  Threads threads(run, arguments.threads, arguments.settings, searches);
  run.on_progress = [&](double share) {
    progress.show(share);
    threads.watch();
    return caught_signal == 0;
  };
  try {
    const Model model = fit();
    progress.clear();
    for (const int number : {SIGINT, SIGTERM, SIGHUP})
      std::signal(number, catch_signal);  // finish the file
    if (run.cluster.rank == 0) model.save(arguments.output);
    if (!model.discounted_rows().empty()) {
      spdlog::info("the loss discounted {} {}; `gvi inspect` has the list",
                   model.discounted_rows().size(),
                   model.discounted_rows().size() == 1 ? "row" : "rows");
    }
    spdlog::info("wrote {} in {:.1f} s", arguments.output, watch.elapsed().count());
  } catch (const Stopped&) {
    progress.clear();
    throw std::runtime_error("interrupted; run the same command with --resume to go on from " +
                             run.checkpoint.string());
  }
}

/// What was scored. A sampler's chains are an ensemble too.
std::string stage_of(const Candidate& candidate) {
  if (!candidate.failure.empty()) return "discarded: " + candidate.failure;
  if (!has_many_fits(candidate.settings)) return "one fit";
  return candidate.finalist                ? "the ensemble"
         : candidate.settings.ensemble > 1 ? "one fit"
                                           : "early folds";
}

std::string ranking_table(const Tuned& tuned) {
  constexpr auto row = "{:>4}  {:<17} {:<11} {:<11} {:>6}  {:>9}  {:<13}  {:<15} {:<9} {:<4}  {}\n";
  const auto listed = [](const auto& values) { return fmt::format("{}", fmt::join(values, ",")); };
  std::string text = fmt::format(row, "rank", "likelihood", "loss", "divergence", "weight",
                                 tuned.model.encoding().classes().empty() ? "CRPS" : "Brier",
                                 "held out, for", "family", "hidden", "bins", "share");
  int rank = 0;
  for (const Candidate& candidate : tuned.ranking) {
    const Settings& s = candidate.settings;
    text += fmt::format(row, ++rank, s.likelihood, s.loss, listed(s.divergence),
                        listed(s.divergence_weight),
                        candidate.failure.empty() ? fmt::format("{:.5g}", candidate.score) : "-",
                        stage_of(candidate), s.family, s.hidden.empty() ? "-" : listed(s.hidden),
                        listed(s.features).find("bins") == std::string::npos ? "no" : "yes",
                        fmt::format("{:g}", candidate.share));
  }
  return text;
}

}  // namespace

void fit_command(CLI::App& app, const Parse& parse) {
  FitArguments arguments;
  add_fit_options(app, arguments);
  RunOptions& run = arguments.run;
  app.option_defaults()->group("Training");
  CLI::Option* checkpoint = app.add_option("--checkpoint", run.checkpoint,
                                           "Saves progress here at intervals, and on Ctrl-C")
                                ->type_name("FILE");
  app.add_option("--checkpoint-seconds", run.checkpoint_seconds, "The interval")
      ->capture_default_str()
      ->check(CLI::NonNegativeNumber.description(""))
      ->needs(checkpoint);
  app.add_flag("--resume", run.resume, "Go on from the checkpoint")->needs(checkpoint);
  const CLI::Option* distributed =
      app.add_flag("--distributed", "Share the rows among the ranks of mpirun");
  app.footer(
      "Examples:\n"
      "  gvi fit sales.csv -o sales.gvi\n"
      "  gvi fit sales.csv -o sales.gvi --target revenue --loss gamma:1.25 --divergence renyi:2\n"
      "  gvi fit sales.csv -o sales.gvi --model dgp --checkpoint sales.checkpoint --resume");
  if (!parse()) return;

  if (distributed->as<bool>()) go_distributed(run);
  fit_and_save(app, arguments, /*searches=*/false, [&] {
    return Model::fit(arguments.data, arguments.read, arguments.columns, arguments.settings, run);
  });
  if (distributed->as<bool>()) leave_cluster();
}

void tune_command(CLI::App& app, const Parse& parse) {
  FitArguments arguments;
  add_fit_options(app, arguments);
  TuneOptions options;
  app.option_defaults()->group("Search");
  app.add_option(
         "--tails", options.tails,
         "What far targets are: real, to be modelled; errors, to be ignored; or auto, to be judged")
      ->capture_default_str();
  app.add_option("--budget", options.budget,
                 "About how long to take. By default the work suits the table's size, and the "
                 "result repeats")
      ->type_name("SECONDS")
      ->check(CLI::PositiveNumber.description(""));
  app.footer(
      "Any option that you give is held fixed.\n\nExamples:\n"
      "  gvi tune sales.csv -o sales.gvi\n"
      "  gvi tune sales.csv -o sales.gvi --tails errors --budget 600\n"
      "  gvi tune sales.csv -o sales.gvi --likelihood gaussian --ensemble 10");
  if (!parse()) return;

  std::string result;
  fit_and_save(app, arguments, true, [&] {
    options.settings = arguments.settings;
    const spdlog::stopwatch reading;
    const Table table = read_table(arguments.data, arguments.read);
    options.budget = std::max(options.budget - reading.elapsed().count(), options.budget / 10);
    const Tuned tuned = tune(table, arguments.columns, options, arguments.run);
    // Side by side, each fit has one thread, and a lone fit must too if it is to be the same.
    const bool lone = !has_many_fits(tuned.model.settings());
    if (lone) app.get_option("--threads")->clear();
    const std::vector<Settings> partners = tuned.model.partners();
    result = ranking_table(tuned) +
             (partners.empty() ? "\n" : "\nThe model mixes the members of these fits:\n") +
             fit_command_line(app, arguments, tuned.model.settings()) +
             (lone ? " --threads 1\n" : "\n");
    for (const Settings& partner : partners)
      result += fit_command_line(app, arguments, partner) + "\n";
    return tuned.model;
  });
  print(result);
}

}  // namespace gvi::cli
