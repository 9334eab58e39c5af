#include "cli/fit_options.hpp"

#include <spdlog/fmt/fmt.h>
#include <spdlog/fmt/ranges.h>

#include <set>

namespace gvi::cli {
namespace {

void add_column_options(CLI::App& app, EncodingOptions& columns) {
  const auto list = [&](const char* name, std::vector<std::string>& names, const char* help) {
    app.add_option(name, names, help)
        ->delimiter(',')
        ->allow_extra_args(false)
        ->type_name("COLUMNS")
        ->group("Columns");
  };
  list("--target", columns.target, "Names or 1-based numbers; the last column by default");
  list("--ignore", columns.ignore, "Columns to leave out");
  list("--categorical", columns.categorical, "Columns of categories that look like numbers");
  app.add_option("--missing", columns.missing, "impute or error")
      ->capture_default_str()
      ->group("Columns");
}

/// CLI11 would read 010 as octal, and say little about a negative count.
std::string whole_number(std::string& text) {
  if (text.empty() || !std::ranges::all_of(text, [](char c) { return c >= '0' && c <= '9'; })) {
    return "\"" + text + "\" is not a whole number from 0";
  }
  text.erase(0, std::min(text.find_first_not_of('0'), text.size() - 1));
  return "";
}

/// Settings hold "auto" as 0.
std::string count_or_auto(std::string& text) {
  if (text == "auto") {
    text = "0";
    return "";
  }
  const bool valid = whole_number(text).empty() && text != "0" && text.size() < 10;
  return valid ? "" : "\"" + text + "\" is neither auto nor a whole number from 1 to 999999999";
}

/// Also takes keys as `gvi inspect` prints them, such as batch_size.
struct ConfigFile final : CLI::ConfigTOML {
  std::vector<CLI::ConfigItem> from_config(std::istream& input) const override {
    std::vector<CLI::ConfigItem> items = CLI::ConfigTOML::from_config(input);
    for (CLI::ConfigItem& item : items) std::ranges::replace(item.name, '_', '-');
    return items;
  }
};

void add_settings(CLI::App& app, FitArguments& arguments) {
  Settings& s = arguments.settings;
  std::string group;
  const auto option = [&](const char* name, auto& field, const char* help) {
    return app.add_option(name, field, help)->capture_default_str()->group(group);
  };
  const auto list = [&](const char* name, auto& field, const char* help) {
    option(name, field, help)->delimiter(',')->allow_extra_args(false);
  };
  group = "Model";
  option("--model", s.model, "bnn, dgp or linear");
  list("--hidden", s.hidden, "A network's hidden widths, as in 256,256");
  option("--layers", s.layers, "A deep GP's layers");
  option("--inducing", s.inducing, "Inducing points per GP layer");
  option("--kernel", s.kernel, "rbf, matern12, matern32 or matern52");
  option("--likelihood", s.likelihood,
         "gaussian for numbers and categorical for text; or heteroscedastic, student-t[:DOF], "
         "laplace, bernoulli, poisson");
  const auto set_noise = [&s](const std::string& text) {
    if (text != "learn" && !CLI::detail::lexical_cast(text, s.noise.emplace())) {
      throw CLI::ValidationError("--noise", "\"" + text + "\" is neither learn nor a number");
    }
  };
  app.add_option_function<std::string>("--noise", set_noise,
                                       "learn, or a fixed sd in the target's units")
      ->group(group);
  option("--ensemble", s.ensemble, "Independent fits to mix");
  app.add_flag("--calibrate,!--no-calibrate", s.calibrate, "Fit the spread to held-out rows")
      ->group(group);

  group = "Loss, divergence and family";
  option("--loss", s.loss,
         "nll, beta:B, gamma:G, crps, energy, brier, spherical, interval:A, hyvarinen, absolute, "
         "huber:D "
         "or quantile:T. gamma:1.25 ignores outliers");
  option("--loss-weight", s.loss_weight, "Multiplies the loss");
  app.add_flag("--predictive", s.predictive, "Score the posterior predictive, not each draw")
      ->group(group);
  list("--divergence", s.divergence,
       "kl, renyi:A, beta:B, gamma:G, alpha:A, joint-beta:B, joint-alpha:A, reverse-kl, jeffreys, "
       "fisher or "
       "wasserstein; one, or one per layer. Rényi is the textbook's divided by A");
  list("--divergence-weight", s.divergence_weight, "One, or one per layer");
  option("--family", s.family, "mean-field (full for dgp), full, low-rank:R or flow:DEPTH");
  CLI::Option* prior =
      option("--prior", s.prior, "gaussian, laplace, student-t or mixture, with :SCALE");
  option("--prior-from", arguments.prior_from, "A model whose posterior is the prior")
      ->type_name("MODEL")
      ->excludes(prior);

  group = "Training";
  option("--scaling", s.scaling,
         "standard (mean and sd), trimmed (the same without wild targets), robust (median and MAD) "
         "or none");
  option("--estimator", s.estimator, "auto, weights, local or moments");
  const auto count = [&](const char* name, auto& field, const char* help) {
    app.add_option(name, field, help)->transform(CLI::Validator(count_or_auto, ""))->group(group);
  };
  count("--draws,--samples", s.draws, "Draws per step; by default, to suit the estimator");
  count("--epochs", s.epochs, "By default, to suit the data's size");
  count("--batch-size", s.batch_size, "By default, to suit the data's size");
  option("--learning-rate,--lr", s.learning_rate, "Adam's learning rate");
  option("--schedule", s.schedule, "cosine or constant");
  option("--seed", s.seed, "The same seed and threads give the same model");
  count("--threads", arguments.threads, "By default, to suit the work");
  option("--device", arguments.run.device, "cpu or cuda");
  option("--dtype", s.dtype, "float32 (float64 for dgp) or float64");
  app.add_flag("--fused,!--no-fused", s.fused,
               "Use the fused kernels (the default), or autograd alone")
      ->group(group);
}

std::string shell_word(const std::string& word) {
  const auto plain = [](unsigned char c) {
    return std::isalnum(c) != 0 ||
           std::string_view("_-+./:,=").find(static_cast<char>(c)) != std::string_view::npos;
  };
  if (!word.empty() && std::ranges::all_of(word, plain)) return word;
  std::string quoted = "'";
  for (const char c : word) quoted += c == '\'' ? std::string(R"('\'')") : std::string(1, c);
  return quoted + "'";
}

void append_given(std::string& line, const CLI::App& app) {
  static const std::set<std::string> replaced{
      "DATA",       "--output",     "--config",     "--quiet",
      "--loss",     "--likelihood", "--divergence", "--divergence-weight",
      "--ensemble", "--calibrate"};
  for (const CLI::Option* option : app.get_options()) {
    const std::string name = option->get_name();
    if (option->count() == 0 || replaced.contains(name)) continue;
    if (option->get_expected_max() > 0) {
      line += " " + name + " " + shell_word(fmt::format("{}", fmt::join(option->results(), ",")));
    } else if (option->as<bool>()) {
      line += " " + name;
    } else if (name == "--fused") {
      line += " --no-fused";
    }
  }
}

}  // namespace

void add_fit_options(CLI::App& app, FitArguments& arguments) {
  app.add_option("DATA", arguments.data, "A CSV or other delimited file, or - for standard input")
      ->required();
  app.add_option("-o,--output", arguments.output, "The model file to write")
      ->required()
      ->type_name("MODEL");
  app.set_config("--config", "", "A file of lines such as loss = \"gamma:1.25\"")
      ->type_name("FILE");
  app.config_formatter(std::make_shared<ConfigFile>());
  app.allow_config_extras(CLI::config_extras_mode::error);
  add_quiet_flag(app);
  add_column_options(app, arguments.columns);
  add_settings(app, arguments);
  add_read_options(app, arguments.read);
  for (const char* name :
       {"--hidden", "--layers", "--inducing", "--ensemble", "--seed", "--skip"}) {
    app.get_option(name)->transform(CLI::Validator(whole_number, ""));
  }
  app.get_option("--prior-from")->excludes("--scaling");
  app.final_callback([&app, &model = arguments.settings.model] {
    for (const auto& [name, owner] : {std::pair("--hidden", "bnn"),
                                      {"--layers", "dgp"},
                                      {"--inducing", "dgp"},
                                      {"--kernel", "dgp"}}) {
      if (app.count(name) > 0 && model != owner) {
        throw CLI::ValidationError(
            name, fmt::format("it is for --model {}, and the model is {}", owner, model));
      }
    }
  });
}

std::string fit_command_line(const CLI::App& app, const FitArguments& arguments,
                             const Settings& s) {
  std::string line = fmt::format(
      "gvi fit {} -o {} --likelihood {} --loss {} --divergence {} --divergence-weight {} "
      "--ensemble {}{}",
      shell_word(arguments.data), shell_word(arguments.output), s.likelihood, s.loss,
      fmt::join(s.divergence, ","), fmt::join(s.divergence_weight, ","), s.ensemble,
      s.calibrate ? " --calibrate" : "");
  append_given(line, app);
  return line;
}

}  // namespace gvi::cli
