#include "gvi/data/output.hpp"
#include "row_output.hpp"

namespace gvi::cli {
namespace {

struct SampleArguments {
  ApplyArguments apply;
  RowOutput output;
  JointOptions joint{.draws = 100};
  bool function = false;
};

std::vector<std::string> draw_names(const Model& model, const SampleArguments& arguments) {
  const Encoding& encoding = model.encoding();
  std::vector<std::string> stems{"draw"};
  if (model.predicted_names().size() > 1) stems = model.predicted_names();
  if (arguments.function && !encoding.classes().empty()) {
    stems.clear();
    for (const std::string& label : encoding.classes()) stems.push_back("p_" + label);
  }
  std::vector<std::string> names;
  for (const std::string& stem : stems) {
    for (std::int64_t draw = 1; draw <= arguments.joint.draws; ++draw)
      names.push_back(fmt::format("{}_{}", stem, draw));
  }
  return names;
}

}  // namespace

void sample_command(CLI::App& app, const Parse& parse) {
  SampleArguments arguments;
  add_apply_options(app, arguments.apply);
  app.remove_option(app.get_option("--level"));
  app.add_option("--draws,--count", arguments.joint.draws,
                 "How many draws. Each is one function across all the rows")
      ->capture_default_str()
      ->check(CLI::Range(1, 20'000));
  app.add_flag("--function", arguments.function,
               "Leave out the noise; for classes, give the probabilities");
  app.add_option("--seed", arguments.joint.seed,
                 "The same seed gives the same functions, on any rows")
      ->capture_default_str()
      ->check(CLI::NonNegativeNumber.description(""));
  add_row_output_options(app, arguments.apply, arguments.output);
  app.footer(
      "Example:\n  gvi sample sales.gvi next-year.csv --draws 1000 --keep month -o futures.csv");
  if (!parse()) return;

  const Model model = Model::load(arguments.apply.model);
  const Joint joint = model.predict_joint(arguments.joint);
  const std::vector<std::string>& labels = model.encoding().classes();
  std::uint64_t chunk = 0;
  const auto cells_of = [&](const Table& table, const Predictive& /*marginals*/) -> Cells {
    const Tensor x = model.inputs(table);
    const Tensor draws = arguments.function ? joint.function(x) : joint.targets(x, chunk++);
    return [&, by_row = draws.permute({1, 2, 0}).flatten(1).contiguous()](std::int64_t row,
                                                                          std::string& line) {
      for (const double value :
           std::span(by_row.data_ptr<double>() + row * by_row.size(1), by_row.size(1))) {
        if (labels.empty() || arguments.function) {
          fmt::format_to(std::back_inserter(line), "{},", value);
        } else {
          line += csv_field(labels[std::lround(value)], !arguments.output.exact_text) + ",";
        }
      }
    };
  };
  write_rows(model, arguments.apply, arguments.output, draw_names(model, arguments), cells_of);
}

}  // namespace gvi::cli
