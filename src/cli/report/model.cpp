// What the model has learned, and how.

#include "report/page.hpp"

namespace gvi::cli::page {
namespace {

using plot::Panel;

constexpr std::size_t most_epochs = 1000;
constexpr std::size_t most_listed_rows = 500;
constexpr std::size_t most_ranked = 15;
constexpr std::size_t most_plotted_coefficients = 40;
constexpr std::int64_t most_outputs = 6;

std::string effect_figure(const Effect& effect, const std::vector<std::string>& outputs,
                          const std::string& change, std::int64_t first) {
  const bool has_levels = effect.kind == Effect::Kind::category;
  Panel panel{.title = effect.column};
  panel.x = has_levels ? plot::Axis{change} : axis_for(effect);
  panel.y = has_levels ? plot::Axis{.names = effect.labels} : plot::Axis{change};
  const std::int64_t count = std::min(effect.mean.size(1) - first, most_outputs);
  for (std::int64_t j = first; j < first + count; ++j) {
    panel.series.push_back({.label = count > 1 ? outputs[j] : "",
                            .x = values_of(effect.values),
                            .y = values_of(effect.mean.select(1, j)),
                            .mark = has_levels ? plot::Mark::points : plot::Mark::line,
                            .colour = static_cast<int>(j - first),
                            .lower = values_of(effect.lower.select(1, j)),
                            .upper = values_of(effect.upper.select(1, j))});
  }
  return has_levels ? plot::ranked(panel) : plot::svg({panel}, 1);
}

/// Each interval is in its own sds, since coefficients have different units.
std::string coefficients_figure(const Json& entries) {
  Panel panel{.title = "Intervals",
              .x = {"estimate, in its own sds"},
              .series = {{.mark = plot::Mark::points}}};
  for (const Json& entry : entries) {
    const double sd = entry["sd"];
    if (panel.y.names.size() == most_plotted_coefficients || !(sd > 0)) continue;
    if (entries.size() > 1 && (entry["name"] == "intercept" || entry["name"] == "(Intercept)"))
      continue;
    panel.y.names.push_back(entry["name"]);
    panel.series[0].y.push_back(entry["mean"].get<double>() / sd);
    panel.series[0].lower.push_back(entry["lower"].get<double>() / sd);
    panel.series[0].upper.push_back(entry["upper"].get<double>() / sd);
  }
  return flowing(plot::ranked(panel));
}

std::string table_of(const Json& entries) {
  std::string html = "<table><tr>";
  for (const auto& item : entries[0].items()) html += cell("th", item.key());
  for (const Json& entry : entries) {
    html += "</tr><tr>";
    for (const Json& value : entry) html += cell("td", plain_text(value, digits));
  }
  return html + "</tr></table>";
}

/// A figure for each kind of effect, with the groups in order. Of many, it shows some from each
/// rank.
std::string effect_figures(const Json& effects) {
  std::map<std::string, std::vector<const Json*>> kinds;
  for (const Json& effect : effects)
    kinds[plain_text(effect["name"]) + " by " + plain_text(effect["group"])].push_back(&effect);
  std::string figures;
  for (auto& [title, all] : kinds) {
    std::ranges::stable_sort(all, std::greater(),
                             [](const Json* e) { return e->at("mean").get<double>(); });
    Panel panel{.title = title, .x = {"effect"}, .series = {{.mark = plot::Mark::points}}};
    const std::size_t count = std::min(all.size(), most_plotted_coefficients);
    for (std::size_t k = 0; k < count; ++k) {
      const Json& effect = *all[k * (all.size() - 1) / std::max<std::size_t>(count - 1, 1)];
      panel.y.names.push_back(effect["level"]);
      panel.series[0].y.push_back(effect["mean"]);
      panel.series[0].lower.push_back(effect["lower"]);
      panel.series[0].upper.push_back(effect["upper"]);
    }
    figures += plot::ranked(panel);
  }
  return flowing(figures);
}

}  // namespace

plot::Axis axis_for(const Effect& effect) {
  using Unit = plot::Axis::Unit;
  return {.label = effect.column,
          .unit = effect.kind == Effect::Kind::date   ? Unit::date
                  : effect.kind == Effect::Kind::time ? Unit::time
                                                      : Unit::number};
}

std::string effects_section(const std::vector<Effect>& effects, const Model& model, double level) {
  if (effects.empty()) return "";
  const std::vector<std::string>& classes = model.encoding().classes();
  const std::vector<std::string> outputs = classes.empty() ? model.predicted_names() : classes;
  const std::string change = classes.size() == 2  ? fmt::format("change in P({})", classes[1])
                             : !classes.empty()   ? "change in probability"
                             : outputs.size() > 1 ? "change in the target"
                                                  : "change in " + outputs[0];
  Panel importance{.title = "Importance", .x = {"share of variance (%)"}, .series = {{}}};
  std::string figures;
  for (const Effect& effect : effects) {
    if (importance.y.names.size() == most_ranked) break;
    importance.y.names.push_back(effect.column);
    importance.series[0].y.push_back(100 * effect.importance);
    if (effect.mean.defined() && effect.importance >= 0.005 * effects[0].importance)
      figures += effect_figure(effect, outputs, change, classes.size() == 2 ? 1 : 0);
  }
  return "<h2>Columns that matter</h2><p>A column's importance is the share of the predictions' "
         "variance that involves it. Its "
         "effect is the change in the mean prediction when every row takes that value, " +
         fmt::format("with a {:g}% band. ", 100 * level) +
         "Both describe the model, and not what causes what. Columns that say the same thing split "
         "their effect.</p>" +
         flowing(plot::ranked(importance) + figures);
}

std::string coefficients_section(const Json& facts) {
  if (!facts.contains("posterior")) return "";
  const Json& entries = facts["posterior"];
  return "<h2>Coefficients</h2>" + cell("p", posterior_note(facts)) + table_of(entries) +
         coefficients_figure(entries);
}

std::string groups_section(const Json& facts) {
  std::string html;
  for (const auto& [title, entries] : group_sections(facts, most_listed_rows))
    html += cell("p", title + ".") + table_of(entries);
  return html.empty()
             ? html
             : "<h2>Scales and groups</h2>" + effect_figures(facts["group_effects"]) + html;
}

std::string training_section(const Model& model, bool is_sampled) {
  if (model.history().size() < 2) return "";
  std::vector<Panel> panels;
  const auto add = [&](const char* title, const auto& epochs, auto term) {
    plot::Series curve;
    for (std::size_t i = 0; i < epochs.size(); i += 1 + epochs.size() / most_epochs) {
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
  return "<h2>Training</h2>" + flowing(panels);
}

std::string discounted_section(const Json& rows, const std::string& loss) {
  if (rows.empty() && !loss.starts_with("beta") && !loss.starts_with("gamma")) return "";
  std::string html = "<h2>Discounted training rows</h2>";
  if (rows.empty()) return html + "<p>The loss found no row to ignore.</p>";
  html += fmt::format(
      "<p>The loss all but ignored {} rows of the training file{}. A perfectly fitted row has "
      "weight 1.</p>"
      "<table><tr><th>line</th><th>weight</th></tr>",
      rows.size(),
      rows.size() > most_listed_rows ? "; <code>gvi inspect</code> lists them all" : "");
  for (std::size_t i = 0; i < std::min(rows.size(), most_listed_rows); ++i) {
    html += "<tr>";
    for (const Json& value : rows[i]) html += cell("td", plain_text(value, digits));
    html += "</tr>";
  }
  return html + "</table>";
}

}  // namespace gvi::cli::page
