#include "gvi/data/output.hpp"
#include "row_output.hpp"

namespace gvi::cli {
namespace {

std::vector<std::string> prediction_names(const Model& model) {
  const Encoding& encoding = model.encoding();
  const std::vector<std::string> targets = model.predicted_names();
  std::vector<std::string> names;
  if (encoding.classes().empty()) {
    for (const std::string& target : targets) {
      const std::string prefix = targets.size() > 1 ? target + "_" : "";
      for (const char* name : {"mean", "sd", "model_sd", "noise_sd", "lower", "upper"})
        names.push_back(prefix + name);
    }
  } else {
    names.emplace_back("label");
    for (const std::string& label : encoding.classes()) names.push_back("p_" + label);
    names.insert(names.end(), {"entropy", "mutual_information"});
  }
  return names;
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

}  // namespace

void predict_command(CLI::App& app, const Parse& parse) {
  ApplyArguments arguments;
  RowOutput output;
  add_apply_options(app, arguments);
  add_row_output_options(app, arguments, output);
  app.footer("Example:\n  gvi predict sales.gvi new.csv --keep id --level 0.9 -o forecast.csv");
  if (!parse()) return;

  const Model model = Model::load(arguments.model);
  const std::vector<std::string>& labels = model.encoding().classes();
  const auto cells_of = [&](const Table& /*table*/, const Predictive& predictive) -> Cells {
    const Tensor numbers =
        numeric_columns(predictive, !labels.empty(), arguments.level).contiguous();
    return [&, numbers](std::int64_t row, std::string& line) {
      const double* cells = numbers.data_ptr<double>() + row * numbers.size(1);
      if (!labels.empty())
        line += csv_field(labels[std::max_element(cells, cells + labels.size()) - cells],
                          !output.exact_text) +
                ",";
      for (std::int64_t j = 0; j < numbers.size(1); ++j)
        fmt::format_to(std::back_inserter(line), "{},", cells[j]);
    };
  };
  write_rows(model, arguments, output, prediction_names(model), cells_of);
}

}  // namespace gvi::cli
