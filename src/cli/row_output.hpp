#pragma once

#include "scoring.hpp"

namespace gvi::cli {

/// What a command writes for each row of a table, as CSV.
struct RowOutput {
  std::string path = "-";
  bool exact_text = false;
};

void add_row_output_options(CLI::App& app, ApplyArguments& arguments, RowOutput& output);

/// Appends one row's cells to `line`, each followed by a comma.
using Cells = std::function<void(std::int64_t row, std::string& line)>;

/// Writes the kept columns and then those of `names`. A file appears whole, or not at all. So does
/// a stream, unless its rows come from a long one.
void write_rows(const Model& model, const ApplyArguments& arguments, const RowOutput& output,
                const std::vector<std::string>& names,
                const std::function<Cells(const Table&, const Predictive&)>& cells_of);

}  // namespace gvi::cli
