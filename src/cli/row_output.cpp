#include "row_output.hpp"

#include "guarded_file.hpp"

namespace gvi::cli {
namespace {

/// How much output is held back from a stream, in case a later row is refused.
constexpr std::size_t held_bytes = std::size_t{16} << 20U;

/// Reads the whole file once, so that a bad cell is refused before any row is written.
void check_rows(const Model& model, const ApplyArguments& arguments) {
  TableReader reader(arguments.data, model.encoding().read_options(arguments.read));
  const auto rows = 1 + 100'000 / (1 + std::ssize(model.encoding().input_names()));
  while (const auto chunk = reader.next(rows)) model.inputs(*chunk);
}

std::string header_line(std::vector<std::string> names, const Table& table,
                        const RowOutput& output) {
  std::vector<std::string> kept;  // each gives way to a name that is taken
  for (std::string name : table.kept_names()) {
    while (std::ranges::count(names, name) + std::ranges::count(kept, name) > 0)
      name.insert(0, "input_");
    kept.push_back(name);
  }
  names.insert(names.begin(), kept.begin(), kept.end());
  std::string line;
  for (const std::string& name : names) line += csv_field(name, !output.exact_text) + ",";
  line.back() = '\n';
  return line;
}

}  // namespace

void add_row_output_options(CLI::App& app, ApplyArguments& arguments, RowOutput& output) {
  app.add_option("-o,--output", output.path, "The CSV file to write; standard output by default")
      ->type_name("FILE");
  app.add_option("--keep", arguments.keep, "Columns to carry through to the output")
      ->allow_extra_args(false)
      ->type_name("COLUMNS");
  app.add_flag("--exact-text", output.exact_text,
               "Put no apostrophe before text that a spreadsheet would run as a formula");
}

void write_rows(const Model& model, const ApplyArguments& arguments, const RowOutput& output,
                const std::vector<std::string>& names,
                const std::function<Cells(const Table&, const Predictive&)>& cells_of) {
  std::optional<GuardedFile> file;
  check_output(output.path, arguments.data);
  check_output(output.path, arguments.model);
  check_not_source(model, arguments, output.path, names.front());
  if (output.path != "-") file.emplace(output.path);
  std::error_code unknown;
  bool is_holding = !file || file->temporary().empty();  // a stream's output cannot be taken back
  std::string text;
  const auto flush = [&] {
    if (file) {
      file->write(text);
    } else {
      print(text);
    }
    text.clear();
  };
  bool first = true;
  for_each_chunk(model, arguments, [&](const Table& table, const Predictive& predictive) {
    const Cells cells = cells_of(table, predictive);
    if (std::exchange(first, false)) text = header_line(names, table, output);
    for (std::int64_t row = 0; row < table.rows(); ++row) {
      for (std::int64_t k = 0; k < std::ssize(table.kept_names()); ++k)
        text += csv_field(table.kept(row, k), !output.exact_text) + ",";
      cells(row, text);
      text.back() = '\n';
    }
    if (is_holding && text.size() < held_bytes) return;
    if (std::exchange(is_holding, false) && arguments.data != "-" &&
        std::filesystem::is_regular_file(arguments.data, unknown))
      check_rows(model, arguments);
    flush();
  });
  flush();
  if (file) file->commit();
}

}  // namespace gvi::cli
