#include "gvi/cores.hpp"
#include "progress.hpp"
#include "scoring.hpp"
#include "support/process.hpp"

namespace gvi::cli {
namespace {

std::string side_by_side(const Json& scores) {
  std::string text =
      fmt::format("{:<18} {:>12} {:>12}\n", fmt::format("{} folds", plain_text(scores["folds"])),
                  "model", "linear");
  for (const auto& item : scores["linear"].items())
    text += fmt::format("{:<18} {:>12} {:>12}\n", item.key(), plain_text(scores[item.key()]),
                        plain_text(item.value()));
  return text;
}

Json cross_validated(const Model& model, const ApplyArguments& arguments,
                     const CrossValidationOptions& options, int threads) {
  Progress progress;
  const auto result = cross_validate(
      model, read_table(arguments.data, model.encoding().read_options(arguments.read)), options,
      {.on_progress =
           [&](double share) {
             progress.show(share);
             return true;
           },
       .workers = threads,
       .on_message = log_message});
  progress.clear();
  Json scores = scores_json(result.model);
  scores["folds"] = result.folds;
  scores["linear"] = scores_json(result.linear);
  return scores;
}

std::string left_out(const Model& model, const ApplyArguments& arguments, bool as_json) {
  const LeaveOneOut found = model.leave_one_out(
      read_table(arguments.data, model.encoding().read_options(arguments.read)));
  std::ranges::for_each(found.messages, log_message);
  Json scores{{"rows", found.rows.numel()},
              {"score", found.score},
              {"standard_error", found.standard_error},
              {"parameters", found.parameters},
              {"largest_k", found.k.max().item<double>()}};
  if (!as_json) return aligned(scores);
  for (const auto& [key, values] : {std::pair("row_scores", found.rows), {"k", found.k}})
    scores[key] =
        std::vector(values.data_ptr<double>(), values.data_ptr<double>() + values.numel());
  return scores.dump() + "\n";
}

}  // namespace

void evaluate_command(CLI::App& app, const Parse& parse) {
  ApplyArguments arguments;
  add_apply_options(app, arguments);
  const CLI::Option* as_json = app.add_flag("--json", "Print one JSON object");
  CrossValidationOptions options;
  CLI::Option* folds = app.add_option("--folds", options.folds,
                                      "Fit the model's settings again without each of this many "
                                      "folds, and score those beside a linear model")
                           ->check(CLI::Range(2, 1000));
  const auto column = [&](const char* flag, std::string& name, const char* help) {
    app.add_option(flag, name, fmt::format("{}; by default, as in the fit", help))
        ->type_name("COLUMN")
        ->needs(folds);
  };
  column("--group", options.columns.group, "Rows that share its value stay in one fold");
  column("--time", options.columns.time, "Each fold is predicted from earlier rows");
  column("--weight", options.columns.weight, "How much each row counts");
  const CLI::Option* leaves_out = app.add_flag("--leave-one-out",
                                               "Score a linear model's training rows as if each "
                                               "had been left out, with no further fit")
                                      ->excludes(folds);
  int threads = available_cores();
  app.add_option("--threads", threads, "By default, every core")
      ->check(CLI::Range(1, 4096))
      ->needs(folds);
  app.footer(
      "Examples:\n  gvi evaluate sales.gvi test.csv --json\n  gvi evaluate sales.gvi sales.csv "
      "--folds 5 --group shop");
  if (!parse()) return;

  const Model model = Model::load(arguments.model);
  if (folds->count() > 0) {
    options.level = arguments.level;
    const Json scores = cross_validated(model, arguments, options, threads);
    return print(as_json->as<bool>() ? scores.dump() + "\n" : side_by_side(scores));
  }
  if (leaves_out->as<bool>()) return print(left_out(model, arguments, as_json->as<bool>()));
  const auto [scores, are_training_rows] = score_table(model, arguments);
  if (are_training_rows)
    spdlog::info(
        "these are the training rows, so the scores flatter the model; --folds 5 gives fair ones");
  print(as_json->as<bool>() ? scores.dump() + "\n" : aligned(scores));
}

}  // namespace gvi::cli
