#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <filesystem>

#include "commands.hpp"
#include "gvi/data/output.hpp"
#include "support/process.hpp"

namespace gvi::cli {
namespace {

struct Command {
  std::string_view name;
  std::string_view summary;
  void (*run)(CLI::App&, const Parse&);
};

constexpr std::array commands{
    Command{"fit", "Fit a model to a table", fit_command},
    Command{"tune", "Choose the model and its objective by validation, then fit", tune_command},
    Command{"predict", "Write each row's predictive distribution as CSV", predict_command},
    Command{"sample", "Write joint draws of the rows' targets as CSV", sample_command},
    Command{"evaluate", "Score a model on rows that have a target", evaluate_command},
    Command{"inspect", "Show what a model file holds", inspect_command},
    Command{"report", "Write one HTML page about a model and a table", report_command}};

std::string overview() {
  std::string text = "Generalized Variational Inference for tables.\n\nUsage: gvi COMMAND ...\n\n";
  for (const Command& command : commands)
    text += fmt::format("  {:<10}{}\n", command.name, command.summary);
  return text +
         "\nExamples:\n"
         "  gvi fit sales.csv --target revenue --loss gamma:1.25 -o sales.gvi\n"
         "  gvi predict sales.gvi new.csv\n"
         "\n`gvi COMMAND --help` lists a command's options.\n";
}

bool parse_arguments(CLI::App& app, int argc, char** argv) {
  try {
    app.parse(argc, argv);
    return true;
  } catch (const CLI::Success& help) {
    app.exit(help);
    return false;
  } catch (const CLI::ConfigError& error) {
    refuse("--config: {}; its keys are the options' names, as in batch-size = 64", error.what());
  } catch (const CLI::ParseError& error) {
    refuse("{}; see `{} --help`", error.what(), app.get_name());
  }
}

int dispatch(int argc, char** argv) {
  const std::string_view name = argc > 1 ? argv[1] : "";
  if (name == "-h" || name == "--help" || name == "help" || name == "--version") {
    print(name == "--version" ? "gvi " GVI_VERSION "\n" : overview());
    return 0;
  }
  const auto* command = std::ranges::find(commands, name, &Command::name);
  if (command == commands.end()) {
    refuse("{}\n\n{}",
           name.empty() ? "no command is given" : fmt::format("\"{}\" is not a command", name),
           overview());
  }
  // Each command is an App of its own, so that a config file needs no section.
  CLI::App app(std::string(command->summary) + ".", fmt::format("gvi {}", name));
  app.get_formatter()->enable_footer_formatting(false);
  command->run(app, [&] { return parse_arguments(app, argc - 1, argv + 1); });
  return 0;
}

}  // namespace

void add_read_options(CLI::App& app, ReadOptions& options) {
  for (CLI::Option* option :
       {app.add_option("--delimiter", options.delimiter,
                       "comma, semicolon, tab, space, pipe or a character"),
        app.add_option("--decimal", options.decimal, "point or comma"),
        app.add_option("--encoding", options.encoding,
                       "If the file is not UTF-8: any name that iconv knows"),
        app.add_option("--na", options.na, "Cells that stand for a missing value, such as -999")
            ->delimiter(',')
            ->allow_extra_args(false)
            ->type_name("TOKENS"),
        app.add_option("--dates", options.dates, "dmy, mdy or ymd: how to read 01/02/03"),
        app.add_flag_function(
            "--header,!--no-header", [&](std::int64_t count) { options.header = count > 0; },
            "Whether the first row holds names"),
        app.add_option("--skip", options.skip, "Lines above the table")}) {
    option->group("Reading (detected unless given)");
  }
}

void add_quiet_flag(CLI::App& app) {
  app.add_flag_callback(
      "-q,--quiet", [] { spdlog::set_level(spdlog::level::err); }, "Log errors only");
}

void print(const std::string& raw) {
  static const bool is_terminal = isatty(STDOUT_FILENO) != 0;
  const std::string& text = is_terminal ? printable(raw) : raw;
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    throw std::runtime_error("could not write to standard output");
  }
}

void check_output(const std::string& output, const std::string& input) {
  namespace fs = std::filesystem;
  using Status = struct stat;
  const auto regular_file = [](const std::string& path, int stream) {
    Status status{};
    const int result = path == "-" ? fstat(stream, &status) : stat(path.c_str(), &status);
    return result == 0 && S_ISREG(status.st_mode)
               ? std::optional(std::pair(status.st_dev, status.st_ino))
               : std::nullopt;
  };
  const auto written = regular_file(output, STDOUT_FILENO);
  std::error_code error;
  const bool is_same_new_file = output != "-" && !input.empty() && !fs::exists(output, error) &&
                                fs::weakly_canonical(fs::absolute(input), error) ==
                                    fs::weakly_canonical(fs::absolute(output, error), error);
  if (is_same_new_file || (written && written == regular_file(input, STDIN_FILENO))) {
    refuse("writing {} would overwrite {}, which this command also uses",
           output == "-" ? "standard output" : output, input == "-" ? "standard input" : input);
  }
  if (output != "-") OutputFile::check(output);
}

}  // namespace gvi::cli

int main(int argc, char** argv) {
  return gvi::cli::run_program("gvi", [&] { return gvi::cli::dispatch(argc, argv); });
}
