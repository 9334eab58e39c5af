#pragma once

#include <CLI/CLI.hpp>
#include <functional>
#include <string>

#include "gvi/data/table.hpp"

namespace gvi::cli {

/// A command declares its options, and returns what to run once they are parsed.
using Action = std::function<void()>;

Action fit_command(CLI::App& app);
Action tune_command(CLI::App& app);
Action predict_command(CLI::App& app);
Action sample_command(CLI::App& app);
Action evaluate_command(CLI::App& app);
Action inspect_command(CLI::App& app);
Action report_command(CLI::App& app);

void add_read_options(CLI::App& app, ReadOptions& options);
void add_quiet_flag(CLI::App& app);

/// Writes to standard output, or throws if that fails.
void print(const std::string& raw);

/// Refuses an output path that cannot be written, or that is the file `input`. Either may be "-".
void check_output(const std::string& output, const std::string& input);

}  // namespace gvi::cli
