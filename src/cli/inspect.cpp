#include "gvi/data/output.hpp"
#include "scoring.hpp"

namespace gvi::cli {
namespace {

/// A row for each entry: its texts, and then its ratios or else all its other figures.
std::string entry_table(const Json& entries, bool ratios = false) {
  static const std::map<std::string, std::string> headings{{"mean", "estimate"},
                                                           {"p_negative", "P(<0)"},
                                                           {"p_positive", "P(>0)"},
                                                           {"ratio_lower", "lower"},
                                                           {"ratio_upper", "upper"}};
  std::map<std::string, std::size_t> widths;
  for (const Json& entry : entries) {
    for (const auto& item : entry.items()) {
      if (item.value().is_string())
        widths[item.key()] =
            std::max({widths[item.key()], item.key().size(), plain_text(item.value()).size()});
    }
  }
  const auto line = [&](const Json& entry, bool is_heading) {
    std::string text;
    for (const auto& item : entry.items()) {
      const std::string& key = item.key();
      if (widths.contains(key)) {
        text += fmt::format("{}{:<{}}", text.empty() ? "" : "  ",
                            is_heading ? key : plain_text(item.value()), widths.at(key));
      } else if (key.starts_with("ratio") != ratios) {
        continue;
      } else if (is_heading) {
        text += fmt::format(" {:>12}", headings.contains(key) ? headings.at(key) : key);
      } else if (key.starts_with("p_") && item.value().is_number()) {
        text += fmt::format(" {:>12.4f}", item.value().get<double>());
      } else {
        text += fmt::format(" {:>12}", plain_text(item.value()));
      }
    }
    return text + "\n";
  };
  std::string text = line(entries[0], true);
  for (const Json& entry : entries) text += line(entry, false);
  return text;
}

std::string posterior_table(const Json& facts) {
  if (!facts.contains("posterior")) return "";
  const Json& entries = facts["posterior"];
  std::string text = "\n" + posterior_note(facts) + "\n" + entry_table(entries);
  if (!facts.contains("ratio_of")) return text;
  return text + fmt::format("\nThe same, as {} ratios:\n", plain_text(facts["ratio_of"])) +
         entry_table(entries, true);
}

std::string group_tables(const Json& facts) {
  std::string text;
  for (const auto& [title, entries] : group_sections(facts, 100))
    text += "\n" + title + ":\n" + entry_table(entries);
  return text;
}

/// A CSV file with a column for each coefficient.
void print_draws(const Tensor& draws, const Json& entries) {
  std::string line;
  for (const Json& entry : entries) line += csv_field(entry["name"].get<std::string>(), true) + ",";
  line.back() = '\n';
  const auto cells = draws.accessor<double, 2>();
  for (std::int64_t i = 0; i < cells.size(0); ++i) {
    for (std::int64_t j = 0; j < cells.size(1); ++j) line += fmt::format("{},", cells[i][j]);
    line.back() = '\n';
    if (line.size() > 1 << 16) print(std::exchange(line, {}));
  }
  print(line);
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

void inspect_command(CLI::App& app, const Parse& parse) {
  const CLI::Option* path = app.add_option("MODEL", "A file from gvi fit or gvi tune")->required();
  CLI::Option* as_json = app.add_flag("--json", "Print one JSON object");
  std::int64_t draws = 0;
  std::uint64_t seed = 0;
  CLI::Option* wants_draws =
      app.add_option("--draws", draws, "Print this many joint draws of the coefficients, as CSV")
          ->check(CLI::Range(1, 1'000'000))
          ->excludes(as_json);
  app.add_option("--seed", seed, "For the draws")
      ->check(CLI::NonNegativeNumber.description(""))
      ->needs(wants_draws);
  app.footer(
      "Examples:\n  gvi inspect sales.gvi\n  gvi inspect sales.gvi --draws 4000 > draws.csv");
  if (!parse()) return;

  const Model model = Model::load(path->as<std::string>());
  const std::string text = model.describe();
  const Json values = Json::parse(text);
  if (draws > 0) {
    const Tensor all = model.coefficient_draws(draws, seed);
    return print_draws(all, values["posterior"]);
  }
  print(as_json->as<bool>() ? text + "\n"
                            : aligned(values) + posterior_table(values) + group_tables(values) +
                                  relevance_table(values.value("relevance", Json())) +
                                  discounted_table(values["discounted_rows"]));
}

}  // namespace gvi::cli
