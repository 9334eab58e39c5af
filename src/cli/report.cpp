#include "guarded_file.hpp"
#include "plot/plot.hpp"
#include "scoring.hpp"

namespace gvi::cli {
namespace {

using plot::escape;
using plot::Mark;
using plot::Panel;
using plot::Values;

constexpr std::int64_t most_points = 1000;
constexpr std::size_t most_listed_rows = 500;
constexpr std::size_t most_plotted_coefficients = 40;
constexpr std::int64_t most_confusion_classes = 40;

constexpr std::string_view style =
    "body{font:15px/1.45 system-ui,sans-serif;color:#222;max-width:1040px;margin:2em auto;"
    "padding:0 1em}h1{overflow-wrap:anywhere}h2{margin-top:1.6em;border-bottom:1px solid #ddd}"
    "body>svg{max-width:100%;height:auto}"
    "table{border-collapse:collapse;display:block;overflow-x:auto}"
    "td,th{padding:.2em .8em;text-align:right;border-bottom:1px solid #eee;"
    "font-variant-numeric:tabular-nums}"
    "dl{columns:19em}dl div{display:flex;gap:1em;break-inside:avoid}dt{min-width:9em;color:#666}"
    "dd{margin:0;overflow-wrap:anywhere}";

Values values_of(const Tensor& tensor) {
  const Tensor flat = tensor.to(torch::kFloat64).contiguous();
  return {flat.data_ptr<double>(), flat.data_ptr<double>() + flat.numel()};
}

std::string cell(std::string_view tag, const std::string& text) {
  return fmt::format("<{0}>{1}</{0}>", tag, escape(text));
}

std::string definitions(const Json& values) {
  std::string html = "<dl>";
  for (const auto& item : values.items()) {
    html += "<div>" + cell("dt", item.key()) + cell("dd", plain_text(item.value())) + "</div>";
  }
  return html + "</dl>";
}

plot::Series diagonal(double from, double to) {
  return {.x = {from, to}, .y = {from, to}, .mark = Mark::dashed, .colour = plot::grey};
}

std::string training_section(const Model& model, bool is_sampled) {
  std::vector<Panel> panels;
  const auto add = [&](const char* title, const auto& epochs, auto term) {
    plot::Series curve;
    for (std::size_t i = 0; i < epochs.size(); i += 1 + epochs.size() / most_points) {
      curve.x.push_back(static_cast<double>(i + 1));
      curve.y.push_back(std::invoke(term, epochs[i]));
    }
    panels.push_back({.title = title,
                      .x = {is_sampled ? "fiftieth of the steps" : "epoch"},
                      .y = {"per row"},
                      .series = {curve}});
  };
  add("Expected loss", model.history(), &Epoch::loss);
  add(is_sampled ? "Minus the log prior" : "Divergence", model.history(), &Epoch::divergence);
  if (!model.validation_scores().empty())
    add("Validation score", model.validation_scores(), std::identity());
  return "<h2>Training</h2>" + plot::svg(panels, 2);
}

/// `rows` is [rows, targets, 5]: the truth, the mean, the interval's ends, the truth's quantile.
std::string regression_section(const Tensor& rows, const std::vector<std::string>& targets,
                               double level) {
  std::vector<Panel> panels;
  for (std::int64_t j = 0; j < rows.size(1); ++j) {
    const Tensor all = rows.select(1, j).index({rows.select(1, j).select(1, 0).isfinite()}).t();
    if (all.numel() == 0) continue;
    const Tensor shown = all.slice(1, 0, std::nullopt, 1 + all.size(1) / most_points);
    panels.push_back(
        {.title = targets[j],
         .x = {"truth"},
         .y = {fmt::format("prediction, {:g}% interval", 100 * level)},
         .series = {diagonal(shown[0].min().item<double>(), shown[0].max().item<double>()),
                    {.x = values_of(shown[0]),
                     .y = values_of(shown[1]),
                     .mark = Mark::points,
                     .lower = values_of(shown[2]),
                     .upper = values_of(shown[3])}}});
    plot::Series covered{.x = plot::linspace(0, 1, 21), .mark = Mark::line_and_points};
    for (const double p : covered.x)
      covered.y.push_back(
          ((all[4] - 0.5).abs() <= p / 2).to(torch::kFloat64).mean().item<double>());
    panels.push_back({.title = "Calibration",
                      .x = {"interval's level"},
                      .y = {"share of rows inside"},
                      .series = {diagonal(0, 1), covered}});
  }
  return "<h2>Predictions</h2>" + plot::svg(panels, 2) +
         "<p>A calibration curve below the diagonal means that the intervals are too narrow.</p>";
}

/// `rows` is [rows, 3]: the true class, the predicted class and its probability.
std::string classification_section(const Tensor& all, const std::vector<std::string>& classes) {
  const Tensor rows = all.index({all.select(1, 0).isfinite()}).t();
  const Tensor bin = (rows[2] * 10).to(torch::kLong).clamp_max(9);
  const Tensor counts = bin.bincount();
  const plot::Series observed{
      .x = values_of(bin.bincount(rows[2]) / counts),
      .y = values_of(bin.bincount((rows[0] == rows[1]).to(torch::kFloat64)) / counts),
      .mark = Mark::line_and_points};
  std::string html = "<h2>Predictions</h2>" +
                     plot::svg({{.title = "Calibration",
                                 .x = {"probability of the predicted class"},
                                 .y = {"accuracy"},
                                 .series = {diagonal(0, 1), observed}}},
                               1) +
                     "<h2>Confusion matrix</h2>";
  const auto n = std::ssize(classes);
  if (n > most_confusion_classes)
    return html + fmt::format("<p>{} classes are too many to show.</p>", n);
  const Tensor confusion =
      (rows[0] * n + rows[1]).to(torch::kLong).bincount({}, n * n).view({n, n});
  html += "<table><tr><th>truth ↓ predicted →</th>";
  for (const std::string& label : classes) html += cell("th", label);
  for (std::int64_t i = 0; i < n; ++i) {
    html += "</tr><tr>" + cell("th", classes[i]);
    for (const double count : values_of(confusion[i])) {
      html += fmt::format(R"x(<td style="background:rgba(0,114,178,{:.2f})">{}</td>)x",
                          0.5 * count / std::max(1.0, confusion[i].sum().item<double>()), count);
    }
  }
  return html + "</tr></table>";
}

/// Coefficients have different units, so each has a panel of its own.
std::string posterior_section(const Json& facts) {
  if (!facts.contains("posterior")) return "";
  std::string html = "<h2>Coefficients</h2>" + cell("p", posterior_note(facts)) + "<table><tr>";
  for (const auto& item : facts["posterior"][0].items()) html += cell("th", item.key());
  std::vector<Panel> panels;
  for (const Json& entry : facts["posterior"]) {
    html += "</tr><tr>";
    for (const Json& value : entry) html += cell("td", plain_text(value));
    if (panels.size() == most_plotted_coefficients) continue;
    Panel& panel = panels.emplace_back(Panel{.title = entry["name"], .x = {.names = {"fitted"}}});
    const auto add = [&](double mean, double lower, double upper) {
      const auto place = static_cast<int>(panel.series.size());
      panel.series.push_back({.x = {1.0 * place},
                              .y = {mean},
                              .mark = Mark::points,
                              .colour = place,
                              .lower = {lower},
                              .upper = {upper}});
    };
    add(entry["mean"], entry["lower"], entry["upper"]);
    if (!entry.contains("exact_mean")) continue;
    const double mean = entry["exact_mean"];
    const double reach = 1.96 * entry["exact_sd"].get<double>();
    add(mean, mean - reach, mean + reach);
    panel.x.names.emplace_back("exact");
  }
  return html + "</tr></table>" +
         plot::svg(panels, static_cast<int>(std::min<std::size_t>(panels.size(), 4)));
}

std::string relevance_section(const Json& columns) {
  if (columns.empty()) return "";
  std::string html =
      "<h2>Columns that matter</h2><p>Each column's share of the variance that the prior's learned "
      "scales give the first layer. Columns that say the same thing split their share.</p><table>";
  for (std::size_t i = 0; i < std::min(columns.size(), most_listed_rows); ++i) {
    const double share = columns[i]["share"];
    html += fmt::format(R"(<tr>{}<td>{:.1f}%</td><td><meter value="{:.4f}"></meter></td></tr>)",
                        cell("th", plain_text(columns[i]["column"])), 100 * share, share);
  }
  return html + "</table>";
}

std::string discounted_section(const Json& rows) {
  std::string html = "<h2>Discounted training rows</h2>";
  if (rows.empty()) return html + "<p>None. Only the beta and gamma losses discount rows.</p>";
  html += fmt::format(
      "<p>The loss all but ignored {} rows of the training file{}. A perfectly fitted row has "
      "weight 1.</p>"
      "<table><tr><th>line</th><th>weight</th></tr>",
      rows.size(),
      rows.size() > most_listed_rows ? "; <code>gvi inspect</code> lists them all" : "");
  for (std::size_t i = 0; i < std::min(rows.size(), most_listed_rows); ++i) {
    html += "<tr>";
    for (const Json& value : rows[i]) html += cell("td", plain_text(value));
    html += "</tr>";
  }
  return html + "</table>";
}

std::string report_page(const Model& model, const ApplyArguments& arguments) {
  const Encoding& encoding = model.encoding();
  const bool classes = !encoding.classes().empty();
  std::vector<Tensor> chunks;
  const Json scores = score_table(model, arguments, [&](const Predictive& p, const Tensor& y) {
    if (classes) {
      const auto [confidence, guess] = p.probabilities().max(1);
      chunks.push_back(torch::stack({y.squeeze(1), guess.to(y.dtype()), confidence}, 1));
    } else {
      const auto [lower, upper] = p.interval(arguments.level);
      chunks.push_back(torch::stack({y, p.mean(), lower, upper, p.cdf(y.nan_to_num())}, 2));
    }
  });
  Json facts = Json::parse(model.describe());
  const Json discounted = facts["discounted_rows"];
  const Json settings = facts["settings"];
  const Json relevance = facts.value("relevance", Json());
  const std::string posterior = posterior_section(facts);
  for (const char* key : {"posterior", "relevance", "discounted_rows", "settings", "inputs"})
    facts.erase(key);
  const std::string title =
      escape(std::filesystem::path(arguments.model).filename().string() + " on " +
             std::filesystem::path(arguments.data).filename().string());
  return fmt::format(
             R"(<!DOCTYPE html><html lang="en"><head><meta charset="utf-8">)"
             R"(<meta name="viewport" content="width=device-width"><title>{0}</title><style>{1}</style>)"
             "</head><body><h1>{0}</h1><h2>Metrics</h2>",
             title, style) +
         definitions(scores) +
         (classes
              ? classification_section(torch::cat(chunks), encoding.classes())
              : regression_section(torch::cat(chunks), encoding.target_names(), arguments.level)) +
         posterior + relevance_section(relevance) +
         training_section(model, facts.contains("chain_disagreement")) + "<h2>Model</h2>" +
         definitions(facts) + cell("p", "Inputs: " + plain_text(encoding.input_names())) +
         "<h2>Settings</h2>" + definitions(settings) + discounted_section(discounted) +
         "</body></html>\n";
}

}  // namespace

void report_command(CLI::App& app, const Parse& parse) {
  ApplyArguments arguments;
  std::string output;
  add_apply_options(app, arguments);
  app.add_option("-o,--output", output, "The page to write")->required()->type_name("FILE.html");
  app.footer("Example:\n  gvi report sales.gvi test.csv -o sales.html");
  if (!parse()) return;

  check_output(output, arguments.data);
  check_output(output, arguments.model);
  const Model model = Model::load(arguments.model);
  check_not_source(model, arguments, output);
  const std::string page = report_page(model, arguments);
  GuardedFile(output).write(page).commit();
}

}  // namespace gvi::cli
