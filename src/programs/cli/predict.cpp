#include <spdlog/fmt/fmt.h>

#include <memory>

#include "cli/scoring.hpp"
#include "gvi/data/output.hpp"

namespace gvi::cli {
namespace {

std::string header_line(const Encoding& encoding, const Table& table) {
  std::vector<std::string> names = table.kept_names();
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
                      double level) {
  const auto classes = std::ssize(encoding.classes());
  const Tensor numbers = numeric_columns(p, classes > 0, level).contiguous();
  const double* cell = numbers.data_ptr<double>();
  std::string text;
  for (std::int64_t row = 0; row < table.rows(); ++row) {
    for (std::int64_t k = 0; k < std::ssize(table.kept_names()); ++k)
      text += csv_field(table.kept(row, k)) + ",";
    if (classes > 0)
      text += csv_field(encoding.classes()[std::max_element(cell, cell + classes) - cell]) + ",";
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
      ->delimiter(',')
      ->allow_extra_args(false)
      ->type_name("COLUMNS");
  app.footer("Example:\n  gvi predict sales.gvi new.csv --keep id --level 0.9 -o forecast.csv");
  return [arguments, output] {
    const Model model = Model::load(arguments->model);
    std::optional<OutputFile> file;
    if (*output != "-") {
      check_output(*output, arguments->data);
      check_output(*output, arguments->model);
      file.emplace(*output);
    }
    bool first = true;
    for_each_chunk(model, *arguments, [&](const Table& table, const Predictive& predictive) {
      const std::string text =
          (std::exchange(first, false) ? header_line(model.encoding(), table) : "") +
          csv_lines(model.encoding(), table, predictive, arguments->level);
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
