#include "fit_options.hpp"
#include "gvi/models/catalogue.hpp"

#include <spdlog/fmt/ranges.h>

#include <map>
#include <set>

namespace gvi::cli {
namespace {

void add_column_options(CLI::App& app, EncodingOptions& columns) {
  app.option_defaults()->group("Columns");
  const auto list = [&](const char* name, std::vector<std::string>& names, const char* help) {
    app.add_option(name, names, help)->allow_extra_args(false)->type_name("COLUMNS");
  };
  list("--target", columns.target, "Names or 1-based numbers; the last column by default");
  list("--ignore", columns.ignore, "Columns to leave out");
  list("--categorical", columns.categorical,
       "Columns whose every value is a category, exactly as written, however rare");
  app.add_option(
         "--group", columns.group,
         "Rows that share its value stay together, in validation and in a linear model's jackknife")
      ->type_name("COLUMN");
  app.add_option("--time", columns.time, "Validation trains only on rows before those held out")
      ->type_name("COLUMN");
  app.add_option("--weight", columns.weight, "How much each row counts: a weight of 2 is two rows")
      ->type_name("COLUMN");
  app.add_option("--missing", columns.missing, "impute or error")->capture_default_str();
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

/// Also takes keys as `gvi inspect` prints them, such as batch_size, and a [fit] or [tune] section.
/// If there are both, each command reads its own.
struct ConfigFile final : CLI::ConfigTOML {
  explicit ConfigFile(std::string command) : command(std::move(command)) {}

  std::vector<CLI::ConfigItem> from_config(std::istream& input) const override {
    std::string text(std::istreambuf_iterator<char>(input), {});
    std::istringstream unmarked(text.starts_with("\xef\xbb\xbf") ? text.substr(3) : text);
    std::vector<CLI::ConfigItem> items = CLI::ConfigTOML::from_config(unmarked);
    const std::vector<std::string> own{command};
    const std::vector<std::string> other{command == "fit" ? "tune" : "fit"};
    const bool has_own = std::ranges::count(items, own, &CLI::ConfigItem::parents) > 0;
    std::erase_if(items, [&](const CLI::ConfigItem& item) {
      const bool opens_or_closes = item.name == "++" || item.name == "--";
      return (item.parents == other && (has_own || opens_or_closes)) ||
             (item.parents == own && opens_or_closes);
    });
    for (CLI::ConfigItem& item : items) {
      std::ranges::replace(item.name, '_', '-');
      if (item.parents == own || item.parents == other) item.parents.clear();
    }
    return items;
  }

  std::string command;
};

std::string help_for(const SettingInfo& setting) {
  std::string help = setting.help;
  if (!setting.words.empty()) help += fmt::format(": {}", fmt::join(setting.words, ", "));
  for (const Choice& choice : choices(setting.name)) {
    help += fmt::format("\n{}: {}", choice.usage, choice.help);
    if (choice.default_parameter)
      help += fmt::format(" ({} unless given)", *choice.default_parameter);
  }
  return help;
}

template <class Value>
CLI::Option* add_setting(CLI::App& app, const SettingInfo& setting, Value& value) {
  static const std::map<std::string, std::string> aliases{
      {"draws", ",--samples"}, {"learning_rate", ",--lr"}, {"optimiser", ",--optimizer"}};
  const std::string flag = flag_of(setting);
  const std::string names = aliases.contains(setting.name) ? flag + aliases.at(setting.name) : flag;
  if constexpr (std::same_as<Value, bool>) {
    return app.add_flag(flag + ",!--no-" + flag.substr(2), value);
  } else if constexpr (std::same_as<Value, std::optional<double>>) {
    return app.add_option_function<std::string>(flag, [&value, flag](const std::string& text) {
      value.reset();
      if (text != "learn" && !CLI::detail::lexical_cast(text, value.emplace())) {
        throw CLI::ValidationError(flag, "\"" + text + "\" is neither learn nor a number");
      }
    });
  } else {
    CLI::Option* option = app.add_option(names, value);
    if (setting.zero_is_auto) return option->transform(CLI::Validator(count_or_auto, ""));
    if (std::integral<Value> || std::same_as<Value, std::vector<std::int64_t>>)
      option->transform(CLI::Validator(whole_number, ""));
    if (std::ranges::range<Value> && !std::same_as<Value, std::string>)
      option->delimiter(',')->allow_extra_args(false);
    return option->capture_default_str();
  }
}

void add_settings(CLI::App& app, FitArguments& arguments) {
  for (const SettingInfo& setting : setting_list()) {
    const auto add = [&](auto field) {
      return add_setting(app, setting, arguments.settings.*field);
    };
    std::visit(add, setting.field)->description(help_for(setting))->group(setting.group);
  }
  app.add_option("--prior-from", arguments.prior_from, "A model whose posterior is the prior")
      ->type_name("MODEL")
      ->excludes("--prior", "--scaling", "--features")
      ->group(app.get_option("--prior")->get_group());
  app.option_defaults()->group("Training");
  app.add_option("--threads", arguments.threads, "By default, to suit the work")
      ->transform(CLI::Validator(count_or_auto, ""));
  app.add_option("--device", arguments.run.device, "cpu, cuda or cuda:N")->capture_default_str();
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
      "--ensemble", "--calibrate",  "--tails",      "--budget"};
  for (const CLI::Option* option : app.get_options()) {
    const std::string name = option->get_name();
    if (option->count() == 0 || replaced.contains(name)) continue;
    if (option->get_expected_max() > 0) {
      line += " " + name + " " + shell_word(fmt::format("{}", fmt::join(option->results(), ",")));
    } else if (option->as<bool>()) {
      line += " " + name;
    } else {
      line += " --no-" + name.substr(2);
    }
  }
}

}  // namespace

std::string flag_of(const SettingInfo& setting) {
  std::string flag = "--" + setting.name;
  std::ranges::replace(flag, '_', '-');
  return flag;
}

void add_fit_options(CLI::App& app, FitArguments& arguments) {
  app.add_option("DATA", arguments.data, "A CSV or other delimited file, or - for standard input")
      ->required();
  app.add_option("-o,--output", arguments.output, "The model file to write")
      ->required()
      ->type_name("MODEL");
  app.set_config("--config", "", "A file of lines such as loss = \"gamma:1.25\"")
      ->type_name("FILE");
  app.config_formatter(
      std::make_shared<ConfigFile>(app.get_name().substr(app.get_name().find(' ') + 1)));
  app.allow_config_extras(CLI::config_extras_mode::error);
  add_quiet_flag(app);
  add_column_options(app, arguments.columns);
  add_settings(app, arguments);
  add_read_options(app, arguments.read);
  app.get_option("--skip")->transform(CLI::Validator(whole_number, ""));
}

void refuse_unread_settings(const CLI::App& app, const Settings& settings) {
  for (const SettingInfo& setting : setting_list()) {
    if (app.count(flag_of(setting)) > 0 && !setting.applies_to(model_for(settings))) {
      refuse("{}: it is for --model {}, and the model is {}", flag_of(setting),
             fmt::join(setting.models, " or "), model_for(settings));
    }
  }
}

std::string fit_command_line(const CLI::App& app, const FitArguments& arguments,
                             const Settings& s) {
  std::string line = fmt::format(
      "gvi fit {} -o {} --likelihood {} --loss {} --divergence {} --divergence-weight {} "
      "--ensemble {}{}",
      shell_word(arguments.data), shell_word(arguments.output), s.likelihood, s.loss,
      fmt::join(s.divergence, ","), fmt::join(s.divergence_weight, ","), s.ensemble,
      s.calibrate ? " --calibrate" : "");
  // A parametric family gets the paper's network, and a sampled one a network for the table.
  const bool is_open = s.model == "bnn" && s.family.starts_with("unrestricted");
  const Settings defaults =
      is_open
          ? Settings()
          : Settings{
                .hidden = {50}, .prior = "gaussian:1", .activation = "relu", .features = {"none"}};
  const auto chosen = [&](const char* flag, auto field) {
    if (app.count(flag) > 0 || s.*field == defaults.*field) return;
    if constexpr (requires { (s.*field).front(); } && !requires { (s.*field).c_str(); }) {
      if (!(s.*field).empty()) line += fmt::format(" {} {}", flag, fmt::join(s.*field, ","));
    } else {
      line += fmt::format(" {} {}", flag, s.*field);
    }
  };
  chosen("--family", &Settings::family);
  chosen("--hidden", &Settings::hidden);
  chosen("--activation", &Settings::activation);
  if (arguments.prior_from.empty()) chosen("--features", &Settings::features);
  if (arguments.prior_from.empty()) chosen("--prior", &Settings::prior);
  if (is_open && arguments.prior_from.empty()) chosen("--scaling", &Settings::scaling);
  chosen("--loss-weight", &Settings::loss_weight);
  chosen("--epochs", &Settings::epochs);
  chosen("--batch-size", &Settings::batch_size);
  chosen("--learning-rate", &Settings::learning_rate);
  chosen("--draws", &Settings::draws);
  append_given(line, app);
  return line;
}

}  // namespace gvi::cli
