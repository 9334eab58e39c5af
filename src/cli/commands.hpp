#pragma once

#include <spdlog/fmt/fmt.h>

#include <CLI/CLI.hpp>
#include <functional>
#include <stdexcept>
#include <string>

#include "gvi/data/table.hpp"

/// The commands of `gvi`, and the options and checks that they share.
namespace gvi::cli {

/// Reads the command line into the options declared so far. It refuses bad usage, and returns false
/// if it has only shown the help.
using Parse = std::function<bool()>;

// Each command declares its options, calls `parse`, and then does its work.
void fit_command(CLI::App& app, const Parse& parse);
void tune_command(CLI::App& app, const Parse& parse);
void predict_command(CLI::App& app, const Parse& parse);
void sample_command(CLI::App& app, const Parse& parse);
void evaluate_command(CLI::App& app, const Parse& parse);
void inspect_command(CLI::App& app, const Parse& parse);
void report_command(CLI::App& app, const Parse& parse);

/// Ends the command for bad usage or input.
template <class... Values>
[[noreturn]] void refuse(fmt::format_string<Values...> format, Values&&... values) {
  throw std::invalid_argument(fmt::format(format, std::forward<Values>(values)...));
}

void add_read_options(CLI::App& app, ReadOptions& options);
void add_quiet_flag(CLI::App& app);

/// Writes to standard output, or throws if that fails.
void print(const std::string& raw);

/// Refuses an output path that cannot be written, or that is the file `input`. Either may be "-".
void check_output(const std::string& output, const std::string& input);

}  // namespace gvi::cli
