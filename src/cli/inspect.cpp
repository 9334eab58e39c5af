#include "scoring.hpp"

// The two commands that print named values.
namespace gvi::cli {
namespace {

std::string aligned(const Json& values) {
  std::string text;
  for (const auto& item : values.items()) {
    if (item.key() == "settings") {
      text += aligned(item.value());
    } else if (item.key() != "discounted_rows" && item.key() != "relevance" &&
               item.key() != "posterior") {
      text += fmt::format("{:<18} {}\n", item.key(), plain_text(item.value()));
    }
  }
  return text;
}

std::string posterior_table(const Json& facts) {
  if (!facts.contains("posterior")) return "";
  const auto line = [](const Json& entry, bool is_heading) {
    std::string text;
    for (const auto& item : entry.items()) {
      const std::string cell = is_heading ? item.key() : plain_text(item.value());
      text += text.empty() ? fmt::format("{:<18}", cell) : fmt::format(" {:>12}", cell);
    }
    return text + "\n";
  };
  std::string text = "\n" + posterior_note(facts) + "\n" + line(facts["posterior"][0], true);
  for (const Json& entry : facts["posterior"]) text += line(entry, false);
  return text;
}

std::string relevance_table(const Json& columns) {
  if (columns.empty()) return "";
  std::string text = "\nHow much each column matters, by the prior's learned scales:\n";
  for (const Json& column : columns)
    text += fmt::format("{:>7.1f}%  {}\n", 100 * column["share"].get<double>(),
                        plain_text(column["column"]));
  return text;
}

std::string discounted_table(const Json& rows) {
  constexpr auto format = "{:>8} {:>12}\n";
  if (rows.empty()) return "";
  std::string text = fmt::format("\n{} training rows were discounted:\n", rows.size()) +
                     fmt::format(format, "line", "weight");
  for (const Json& row : rows) {
    text += fmt::format(format, plain_text(row["line"]),
                        fmt::format("{:.2g}", row["weight"].get<double>()));
  }
  return text;
}

}  // namespace

void evaluate_command(CLI::App& app, const Parse& parse) {
  ApplyArguments arguments;
  add_apply_options(app, arguments);
  const CLI::Option* as_json = app.add_flag("--json", "Print one JSON object");
  app.footer("Example:\n  gvi evaluate sales.gvi test.csv --json");
  if (!parse()) return;

  const Json scores = score_table(Model::load(arguments.model), arguments);
  print(as_json->as<bool>() ? scores.dump() + "\n" : aligned(scores));
}

void inspect_command(CLI::App& app, const Parse& parse) {
  const CLI::Option* path = app.add_option("MODEL", "A file from gvi fit or gvi tune")->required();
  const CLI::Option* as_json = app.add_flag("--json", "Print one JSON object");
  app.footer("Example:\n  gvi inspect sales.gvi");
  if (!parse()) return;

  const std::string text = Model::load(path->as<std::string>()).describe();
  const Json values = Json::parse(text);
  print(as_json->as<bool>() ? text + "\n"
                            : aligned(values) + posterior_table(values) +
                                  relevance_table(values.value("relevance", Json())) +
                                  discounted_table(values["discounted_rows"]));
}

}  // namespace gvi::cli
