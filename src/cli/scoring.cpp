#include "scoring.hpp"

#include <spdlog/spdlog.h>

#include <set>

#include "gvi/train/metrics.hpp"
#include "support/process.hpp"

namespace gvi::cli {
namespace {

Json pooled(const std::vector<std::pair<RegressionMetrics, double>>& chunks) {
  double cells = 0;
  std::int64_t rows = 0;
  for (const auto& [metrics, count] : chunks) {
    cells += count;
    rows += metrics.rows;
  }
  const auto mean = [&](double RegressionMetrics::* field, int power = 1) {
    double total = 0;
    for (const auto& [metrics, count] : chunks) {
      total += std::pow(metrics.*field, power) *
               (field == &RegressionMetrics::nll
                    ? static_cast<double>(metrics.rows) / static_cast<double>(rows)
                    : count / cells);
    }
    return total;
  };
  return {{"rows", rows},
          {"rmse", std::sqrt(mean(&RegressionMetrics::rmse, 2))},
          {"mae", mean(&RegressionMetrics::mae)},
          {"nll", mean(&RegressionMetrics::nll)},
          {"crps", mean(&RegressionMetrics::crps)},
          {"coverage", mean(&RegressionMetrics::coverage)},
          {"interval_width", mean(&RegressionMetrics::interval_width)}};
}

}  // namespace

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

Json score_table(const Model& model, const ApplyArguments& arguments,
                 const std::function<void(const Predictive&, const Tensor&)>& also) {
  std::vector<std::pair<RegressionMetrics, double>> chunks;
  ClassificationScorer classes;
  bool has_target = false;
  std::int64_t skipped = 0;
  for_each_chunk(model, arguments, [&](const Table& table, const Predictive& predictive) {
    const Tensor y = model.targets(table);
    skipped += y.isnan().all(1).sum().item<std::int64_t>();
    const auto cells = y.isfinite().sum().item<double>();
    if (cells == 0) return;
    has_target = true;
    if (also) also(predictive, y);
    if (model.encoding().classes().empty()) {
      chunks.emplace_back(regression_metrics(predictive, y, arguments.level), cells);
    } else {
      classes.add(predictive.probabilities(), y);
    }
  });
  if (!has_target) refuse("{} has no row with a target", arguments.data);
  if (skipped > 0) spdlog::warn("skipped {} rows with no target", skipped);
  if (!chunks.empty()) return pooled(chunks);
  const ClassificationMetrics m = classes.metrics();
  return {{"rows", m.rows},
          {"accuracy", m.accuracy},
          {"nll", m.nll},
          {"brier", m.brier},
          {"ece", m.ece}};
}

std::string posterior_note(const Json& facts) {
  const bool is_narrow =
      facts["settings"]["family"] == "mean-field" && facts["posterior"].size() > 1;
  std::string note = fmt::format("The posterior, in {}, with 95% intervals.",
                                 facts.contains("classes")                 ? "log odds"
                                 : facts["posterior"][0].contains("ratio") ? "log counts"
                                                                           : "the data's units");
  if (facts["settings"].value("intervals", "") == "jackknife")
    note += " The sds are the jackknife's, and posterior_sd is the model's own.";
  if (facts["inputs"].size() >= facts["posterior"].size())
    note += " Levels are measured from their column's first.";
  if (is_narrow)
    note += " A mean field's are too narrow where inputs are correlated; use --family full.";
  return note;
}

std::string plain_text(const Json& value) {
  if (value.is_string()) return printable(value.get<std::string>(), "");
  if (value.is_number_float()) return fmt::format("{:.6g}", value.get<double>());
  if (value.is_null()) return "missing";
  if (!value.is_structured()) return value.dump();
  std::string text;
  for (const auto& item : value.items()) {
    text += (text.empty() ? "" : ", ") + (value.is_object() ? item.key() + " " : "") +
            plain_text(item.value());
  }
  return text;
}

}  // namespace gvi::cli
