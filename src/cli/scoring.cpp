#include "scoring.hpp"

#include <spdlog/spdlog.h>

#include <set>

#include "support/process.hpp"

namespace gvi::cli {

Json scores_json(const HeldOutScores& scores) {
  if (const RegressionMetrics& m = scores.numbers; m.rows > 0) {
    if (std::isnan(m.rmse)) return {{"rows", m.rows}, {"nll", m.nll}};
    return {{"rows", m.rows},
            {"rmse", m.rmse},
            {"mae", m.mae},
            {"nll", m.nll},
            {"crps", m.crps},
            {"coverage", m.coverage},
            {"interval_width", m.interval_width}};
  }
  const ClassificationMetrics& m = scores.classes;
  return {{"rows", m.rows},
          {"accuracy", m.accuracy},
          {"nll", m.nll},
          {"brier", m.brier},
          {"ece", m.ece}};
}

void add_apply_options(CLI::App& app, ApplyArguments& arguments) {
  app.add_option("MODEL", arguments.model, "A file from gvi fit or gvi tune")->required();
  app.add_option("DATA", arguments.data, "A CSV or other delimited file, or - for standard input")
      ->required();
  app.add_option("--level", arguments.level, "The central interval's probability")
      ->capture_default_str();
  add_quiet_flag(app);
  add_read_options(app, arguments.read);
}

void check_not_source(const Model& model, const ApplyArguments& arguments,
                      const std::string& output, const std::string& own_column) {
  std::error_code unknown;
  const bool is_piped = arguments.data == "-" || std::filesystem::is_fifo(arguments.data, unknown);
  if (!is_piped || output == "-" || !std::filesystem::is_regular_file(output, unknown)) return;
  try {
    const auto rows = TableReader(output, model.encoding().read_options(arguments.read)).next(1);
    if (!rows || std::ranges::count(rows->names(), own_column) > 0) return;
    model.inputs(*rows);
  } catch (const std::invalid_argument&) {
    return;
  }
  refuse(
      "writing {} would overwrite a table of the model's inputs, which the rows may be coming "
      "from; remove it first",
      output);
}

void for_each_chunk(const Model& model, const ApplyArguments& arguments,
                    const std::function<void(const Table&, const Predictive&)>& use) {
  const Encoding& encoding = model.encoding();
  const auto outputs = std::ssize(encoding.target_names()) + std::ssize(encoding.classes());
  const std::int64_t numbers_per_row =
      PredictOptions().draws * outputs + std::ssize(encoding.input_names());
  // A chunk's draws should fit the cache.
  const auto chunk_rows = std::clamp<std::int64_t>(150'000 / numbers_per_row, 1, 4096);
  if (!(arguments.level > 0 && arguments.level < 1))
    refuse("--level is {}, but must be between 0 and 1", arguments.level);
  TableReader reader(arguments.data, encoding.read_options(arguments.read), arguments.keep);
  // Each kind of message about each column is shown once, however many chunks of rows repeat it.
  std::set<std::pair<std::string, std::string>> shown;
  std::int64_t hidden = 0;
  const OnMessage show = [&](const Message& message) {
    if (shown.emplace(message.code, message.column).second) return log_message(message);
    ++hidden;
  };
  while (const auto chunk = reader.next(chunk_rows)) use(*chunk, model.predict(*chunk, {}, show));
  if (hidden > 0)
    spdlog::warn("those counts are for {} rows at a time; {} such notices followed", chunk_rows,
                 hidden);
}

Scored score_table(const Model& model, const ApplyArguments& arguments, const SeeRows& also) {
  const bool has_classes = !model.encoding().classes().empty();
  RegressionScorer numbers(arguments.level);
  ClassificationScorer classes;
  RowChecksum checksum;
  bool has_target = false;
  std::int64_t skipped = 0;
  for_each_chunk(model, arguments, [&](const Table& table, const Predictive& predictive) {
    const Tensor y = model.targets(table);
    skipped += y.isnan().all(1).sum().item<std::int64_t>();
    if (!y.isfinite().any().item<bool>()) return;
    has_target = true;
    const Tensor x = model.inputs(table);
    checksum.add(x, y);
    if (also) also(predictive, x, y);
    has_classes ? classes.add(predictive.probabilities(), y) : numbers.add(predictive, y);
  });
  if (!has_target) refuse("{} has no row with a target", arguments.data);
  if (skipped > 0) spdlog::warn("skipped {} rows with no target", skipped);
  return {
      .scores = scores_json({.numbers = has_classes ? RegressionMetrics() : numbers.metrics(),
                             .classes = has_classes ? classes.metrics() : ClassificationMetrics()}),
      .are_training_rows = model.was_fitted_to(checksum)};
}

std::string posterior_note(const Json& facts) {
  const bool is_narrow =
      facts["settings"]["family"] == "mean-field" && facts["posterior"].size() > 1;
  const std::map<std::string, std::string> units{{"", "the data's units"},
                                                 {"odds", "log odds"},
                                                 {"rate", "log counts"},
                                                 {"time", "log times"}};
  std::string note = fmt::format("The posterior, in {}, with 95% intervals.",
                                 units.at(facts.value("ratio_of", "")));
  if (facts["settings"].value("intervals", "") == "jackknife")
    note += " The sds are the jackknife's, and posterior_sd is the model's own.";
  if (!facts["settings"].contains("formula") && facts["inputs"].size() >= facts["posterior"].size())
    note += " Levels are measured from their column's first.";
  if (is_narrow)
    note += " A mean field's are too narrow where inputs are correlated; use --family full.";
  return note;
}

std::vector<std::pair<std::string, Json>> group_sections(const Json& facts, std::size_t most) {
  std::vector<Json> effects = facts.value("group_effects", Json::array());
  std::string title = "The groups' effects, with 95% intervals";
  if (effects.size() > most) {
    title = fmt::format(
        "The {} clearest of the groups' {} effects, with 95% intervals; gvi inspect --json lists "
        "them all",
        most, effects.size());
    std::ranges::stable_sort(effects, std::greater(), [](const Json& e) {
      return std::abs(e["mean"].get<double>()) / (e["sd"].get<double>() + 1e-300);
    });
    effects.resize(most);
  }
  std::vector<std::pair<std::string, Json>> all{
      {"The scales", facts.value("scales", Json::array())},
      {title, effects},
      {"Unusual groups, with the share of their rows that was discounted, and their effects' "
       "distance from 0 in sds",
       facts.value("unusual_groups", Json::array())}};
  std::erase_if(all, [](const auto& section) { return section.second.empty(); });
  return all;
}

bool is_table(const std::string& key) {
  static const std::set<std::string> tables{"posterior", "relevance",     "discounted_rows",
                                            "scales",    "group_effects", "unusual_groups"};
  return tables.contains(key);
}

std::string aligned(const Json& values) {
  std::string text;
  for (const auto& item : values.items()) {
    if (item.key() == "settings") {
      text += aligned(item.value());
    } else if (!is_table(item.key())) {
      text += fmt::format("{:<18} {}\n", item.key(), plain_text(item.value()));
    }
  }
  return text;
}

std::string plain_text(const Json& value, int digits) {
  if (value.is_string()) return printable(value.get<std::string>(), "");
  if (value.is_number_float()) {
    const std::string text = fmt::format("{:.{}g}", value.get<double>(), digits);
    const double size = std::abs(value.get<double>());
    return size >= 1 && size < 1e9 ? fmt::format("{:.9g}", std::stod(text))
                                   : text;  // 12300, not 1.23e+04
  }
  if (value.is_null()) return "missing";
  if (!value.is_structured()) return value.dump();
  std::string text;
  for (const auto& item : value.items()) {
    text += (text.empty() ? "" : ", ") + (value.is_object() ? item.key() + " " : "") +
            plain_text(item.value(), digits);
  }
  return text;
}

}  // namespace gvi::cli
