// How the predictions meet the rows.

#include "report/page.hpp"

namespace gvi::cli::page {
namespace {

using plot::Mark;

constexpr std::int64_t most_points = 1000;
constexpr std::int64_t most_plotted_targets = 12;
constexpr std::int64_t most_confusion_classes = 40;

plot::Series diagonal(double from, double to) {
  return {.x = {from, to}, .y = {from, to}, .mark = Mark::dashed, .colour = plot::grey};
}

plot::Panel residual_panel(const std::string& title, const plot::Axis& axis, const Tensor& x,
                           const Tensor& residuals) {
  const plot::Series zero{.x = {x.min().item<double>(), x.max().item<double>()},
                          .y = {0, 0},
                          .mark = Mark::dashed,
                          .colour = plot::grey};
  return {.title = title,
          .x = axis,
          .y = {"truth less prediction"},
          .series = {zero, {.x = values_of(x), .y = values_of(residuals), .mark = Mark::points}}};
}

}  // namespace

std::string regression_section(const Tensor& rows, const std::vector<std::string>& targets,
                               double level, const TimeAxis& time) {
  std::vector<plot::Panel> panels;
  for (std::int64_t j = 0; j < std::min(rows.size(1), most_plotted_targets); ++j) {
    const Tensor seen = rows.select(1, j).select(1, 0).isfinite().nonzero().squeeze(1);
    if (seen.numel() == 0) continue;
    const Tensor chosen = seen.slice(0, 0, std::nullopt, 1 + seen.size(0) / most_points);
    const Tensor shown = rows.select(1, j).index_select(0, chosen).t();
    const std::string of = targets.size() > 1 ? " of " + targets[j] : "";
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
    const Tensor reach = (rows.select(1, j).select(1, 4).index_select(0, seen) - 0.5).abs();
    plot::Series covered{.x = plot::linspace(0, 1, 21), .mark = Mark::line_and_points};
    for (const double p : covered.x)
      covered.y.push_back((reach <= p / 2).to(torch::kFloat64).mean().item<double>());
    panels.push_back({.title = "Calibration" + of,
                      .x = {"interval's level"},
                      .y = {"share of rows inside"},
                      .series = {diagonal(0, 1), covered}});
    panels.push_back(
        residual_panel("Residuals" + of, {"prediction"}, shown[1], shown[0] - shown[1]));
    if (time.values.defined())
      panels.push_back(residual_panel("Residuals" + of + " in time", time.axis,
                                      time.values.index_select(0, chosen), shown[0] - shown[1]));
  }
  return "<h2>Predictions</h2>" + flowing(panels) +
         "<p>A calibration curve below the diagonal means that the intervals are too narrow. A "
         "curve or a drift in the residuals is a pattern that the model has missed.</p>" +
         (rows.size(1) > most_plotted_targets
              ? fmt::format("<p>Only the first {} targets are plotted.</p>", most_plotted_targets)
              : "");
}

std::string classification_section(const Tensor& rows, const std::vector<std::string>& classes) {
  const Tensor seen = rows.index({rows.select(1, 0).isfinite()}).t();
  const Tensor bin = (seen[2] * 10).to(torch::kLong).clamp_max(9);
  const Tensor counts = bin.bincount();
  const plot::Series observed{
      .x = values_of(bin.bincount(seen[2]) / counts),
      .y = values_of(bin.bincount((seen[0] == seen[1]).to(torch::kFloat64)) / counts),
      .mark = Mark::line_and_points};
  std::string html = "<h2>Predictions</h2>" +
                     flowing(std::vector<plot::Panel>{{.title = "Calibration",
                                                       .x = {"probability of the predicted class"},
                                                       .y = {"accuracy"},
                                                       .series = {diagonal(0, 1), observed}}}) +
                     "<h2>Confusion matrix</h2>";
  const auto n = std::ssize(classes);
  if (n > most_confusion_classes)
    return html + fmt::format("<p>{} classes are too many to show.</p>", n);
  const Tensor confusion =
      (seen[0] * n + seen[1]).to(torch::kLong).bincount({}, n * n).view({n, n});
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

}  // namespace gvi::cli::page
