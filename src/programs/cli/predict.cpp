#include <spdlog/fmt/fmt.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <memory>

#include "cli/scoring.hpp"
#include "gvi/data/output.hpp"

namespace gvi::cli {
namespace {

std::atomic<const char*> unfinished_file = nullptr;

void remove_unfinished_file(int number) {
  if (const char* path = unfinished_file) unlink(path);
  std::signal(number, SIG_DFL);
  std::raise(number);
}

/// An output file that an interruption does not leave behind.
struct GuardedFile : OutputFile {
  explicit GuardedFile(const std::string& path) : OutputFile(path), name(temporary()) {
    if (name.empty()) return;
    unfinished_file = name.c_str();
    for (const int number : {SIGINT, SIGTERM, SIGHUP}) {
      if (std::signal(number, remove_unfinished_file) == SIG_IGN) std::signal(number, SIG_IGN);
    }
  }
  ~GuardedFile() { unfinished_file = nullptr; }
  GuardedFile(const GuardedFile&) = delete;
  GuardedFile& operator=(const GuardedFile&) = delete;

  std::string name;
};

std::string header_line(const Encoding& encoding, const Table& table) {
  std::vector<std::string> names;
  if (encoding.classes().empty()) {
    for (const std::string& target : encoding.target_names()) {
      const std::string prefix = encoding.target_names().size() > 1 ? target + "_" : "";
      for (const char* name : {"mean", "sd", "model_sd", "noise_sd", "lower", "upper"})
        names.push_back(prefix + name);
    }
  } else {
    names.emplace_back("label");
    for (const std::string& label : encoding.classes()) names.push_back("p_" + label);
    names.insert(names.end(), {"entropy", "mutual_information"});
  }
  std::vector<std::string> kept;  // each gives way to a name that is taken
  for (std::string name : table.kept_names()) {
    while (std::ranges::count(names, name) + std::ranges::count(kept, name) > 0)
      name.insert(0, "input_");
    kept.push_back(name);
  }
  names.insert(names.begin(), kept.begin(), kept.end());
  std::string line;
  for (const std::string& name : names) line += csv_field(name) + ",";
  line.back() = '\n';
  return line;
}

Tensor numeric_columns(const Predictive& p, bool classes, double level) {
  if (classes)
    return torch::cat({p.probabilities(), torch::stack({p.entropy(), p.mutual_information()}, 1)},
                      1);
  const auto [lower, upper] = p.interval(level);
  const Tensor model = p.model_variance();
  const Tensor noise = p.noise_variance();
  return torch::stack({p.mean(), (model + noise).sqrt(), model.sqrt(), noise.sqrt(), lower, upper},
                      2)
      .flatten(1);
}

std::string csv_lines(const Encoding& encoding, const Table& table, const Predictive& p,
                      double level, bool exact) {
  const auto classes = std::ssize(encoding.classes());
  const Tensor numbers = numeric_columns(p, classes > 0, level).contiguous();
  const double* cell = numbers.data_ptr<double>();
  std::string text;
  for (std::int64_t row = 0; row < table.rows(); ++row) {
    for (std::int64_t k = 0; k < std::ssize(table.kept_names()); ++k)
      text += csv_field(table.kept(row, k), !exact) + ",";
    if (classes > 0)
      text += csv_field(encoding.classes()[std::max_element(cell, cell + classes) - cell], !exact) +
              ",";
    for (std::int64_t j = 0; j < numbers.size(1); ++j)
      fmt::format_to(std::back_inserter(text), "{},", *cell++);
    text.back() = '\n';
  }
  return text;
}

}  // namespace

Action predict_command(CLI::App& app) {
  const auto arguments = std::make_shared<ApplyArguments>();
  const auto output = std::make_shared<std::string>("-");
  add_apply_options(app, *arguments);
  app.add_option("-o,--output", *output, "The CSV file to write; standard output by default")
      ->type_name("FILE");
  app.add_option("--keep", arguments->keep, "Columns to carry through to the output")
      ->allow_extra_args(false)
      ->type_name("COLUMNS");
  const CLI::Option* exact = app.add_flag(
      "--exact-text", "Put no apostrophe before text that a spreadsheet would run as a formula");
  app.footer("Example:\n  gvi predict sales.gvi new.csv --keep id --level 0.9 -o forecast.csv");
  return [arguments, output, exact] {
    const Model model = Model::load(arguments->model);
    std::optional<GuardedFile> file;
    if (*output != "-") {
      check_output(*output, arguments->data);
      check_output(*output, arguments->model);
      file.emplace(*output);
    }
    bool first = true;
    for_each_chunk(model, *arguments, [&](const Table& table, const Predictive& predictive) {
      const std::string text =
          (std::exchange(first, false) ? header_line(model.encoding(), table) : "") +
          csv_lines(model.encoding(), table, predictive, arguments->level, exact->as<bool>());
      if (file) {
        file->write(text);
      } else {
        print(text);
      }
    });
    if (file) file->commit();
  };
}

}  // namespace gvi::cli
