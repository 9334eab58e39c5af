#include "guarded_file.hpp"
#include "report/page.hpp"

namespace gvi::cli {
namespace page {
namespace {

constexpr std::int64_t most_kept_cells = 4'000'000;

constexpr std::string_view style =
    "body{font:15px/1.45 system-ui,sans-serif;color:#222;max-width:1040px;margin:2em auto;"
    "padding:0 1em;overflow-wrap:anywhere}h1{font-size:1.5em}h2{margin-top:1.6em;border-bottom:1px "
    "solid #ddd}"
    ".figures{display:flex;flex-wrap:wrap;align-items:flex-start}"
    ".figures>svg{max-width:100%;height:auto}"
    ".note{background:#fff4d6;padding:.6em 1em}"
    "table{border-collapse:collapse;display:block;overflow-x:auto;overflow-wrap:normal}"
    "td,th{padding:.2em .8em;text-align:right;border-bottom:1px solid #eee;"
    "font-variant-numeric:tabular-nums}"
    "dl{columns:19em}dl div{display:flex;gap:1em;break-inside:avoid}dt{min-width:9em;color:#666}"
    "dd{margin:0}";

std::string definitions(const Json& values, int significant = digits) {
  std::string html = "<dl>";
  for (const auto& item : values.items())
    html += "<div>" + cell("dt", item.key()) + cell("dd", plain_text(item.value(), significant)) +
            "</div>";
  return html + "</dl>";
}

/// What the loss makes of the predictions, if they are not the usual ones.
std::string loss_note(const std::string& loss, bool has_classes) {
  if (loss.starts_with("quantile") || loss == "absolute")
    return fmt::format(
        "The prediction is the {} quantile, and not the mean, so that share of the residuals "
        "should be below 0. "
        "The intervals only repeat the training residuals' spread.",
        loss.starts_with("quantile:") ? loss.substr(9) : "0.5");
  if (loss.starts_with("huber"))
    return "This loss fits no noise, so the intervals only repeat the training residuals' spread.";
  if (!loss.starts_with("beta") && !loss.starts_with("gamma")) return "";
  return has_classes ? "The loss ignores labels that look wrong. Any such labels in these rows "
                       "still count in the scores."
                     : "The loss ignores outliers, and the intervals are for ordinary rows. Any "
                       "outliers in these rows "
                       "still count in the RMSE, the NLL and the coverage.";
}

/// Evenly spaced rows of the inputs, in bounded memory.
class SomeRows {
 public:
  void add(const Tensor& x) {
    parts_.push_back(
        x.slice(0, (stride_ - seen_ % stride_) % stride_, std::nullopt, stride_).clone());
    seen_ += x.size(0);
    if (seen_ / stride_ <= std::max<std::int64_t>(most_kept_cells / (x.size(1) + 1), 200)) return;
    parts_ = {all().slice(0, 0, std::nullopt, 2).clone()};
    stride_ *= 2;
  }
  Tensor all() const { return torch::cat(parts_); }

 private:
  std::vector<Tensor> parts_;
  std::int64_t seen_ = 0;
  std::int64_t stride_ = 1;
};

/// The input that the fit named as its time, or else its first date.
std::optional<std::pair<std::int64_t, plot::Axis>> time_input(const Model& model) {
  const Json columns = Json::parse(model.encoding().to_json()).value("inputs", Json::array());
  auto found = std::ranges::find_if(
      columns, [&](const Json& c) { return c["name"] == model.row_columns().time; });
  if (found == columns.end())
    found = std::ranges::find_if(columns, [](const Json& c) { return c["kind"] == "date"; });
  if (found == columns.end() || (*found)["kind"] == "category") return std::nullopt;
  const std::string name = (*found)["name"];
  const std::vector<std::string>& inputs = model.encoding().input_names();
  return std::pair(std::ranges::find(inputs, name) - inputs.begin(),
                   plot::Axis{.label = name,
                              .unit = (*found)["kind"] == "date" ? plot::Axis::Unit::date
                                                                 : plot::Axis::Unit::number});
}

std::string whole_page(const Model& model, const ApplyArguments& arguments) {
  const Encoding& encoding = model.encoding();
  const bool classes = !encoding.classes().empty();
  const auto time = time_input(model);
  std::vector<Tensor> chunks;
  std::vector<Tensor> times;
  SomeRows inputs;
  const auto [scores, are_training_rows] =
      score_table(model, arguments, [&](const Predictive& p, const Tensor& x, const Tensor& y) {
        inputs.add(x);
        if (time) times.push_back(x.select(1, time->first).clone());
        if (classes) {
          const auto [confidence, guess] = p.probabilities().max(1);
          chunks.push_back(torch::stack({y.squeeze(1), guess.to(y.dtype()), confidence}, 1));
        } else if (p.predicts_targets()) {
          const auto [lower, upper] = p.interval(arguments.level);
          chunks.push_back(torch::stack({y, p.mean(), lower, upper, p.cdf(y.nan_to_num())}, 2));
        }
      });
  const Json facts = Json::parse(model.describe());
  Json short_facts;
  for (const auto& item : facts.items()) {
    if (!is_table(item.key()) && item.key() != "settings" && item.key() != "inputs")
      short_facts[item.key()] = item.value();
  }
  const std::string title =
      plot::escape(std::filesystem::path(arguments.model).filename().string() + " on " +
                   std::filesystem::path(arguments.data).filename().string());
  std::string html = fmt::format(
      R"(<!DOCTYPE html><html lang="en"><head><meta charset="utf-8">)"
      R"(<meta name="viewport" content="width=device-width"><title>{0}</title><style>{1}</style>)"
      "</head><body><h1>{0}</h1><h2>Metrics</h2>",
      title, style);
  if (are_training_rows)
    html +=
        "<p class=note>These are the training rows, so the scores flatter the model. For fair "
        "ones, give other rows, or run <code>gvi evaluate --folds 5</code>.</p>";
  html += definitions(scores);
  if (const std::string note = loss_note(model.settings().loss, classes); !note.empty())
    html += cell("p", note);
  if (const Tensor x = inputs.all(); x.size(0) > 1 && x.size(1) > 0)
    html += effects_section(effects(model, x, {.level = arguments.level}), model, arguments.level);
  html += coefficients_section(facts) + groups_section(facts);
  if (!chunks.empty())
    html += classes
                ? classification_section(torch::cat(chunks), encoding.classes())
                : regression_section(torch::cat(chunks), model.predicted_names(), arguments.level,
                                     time ? TimeAxis{time->second, torch::cat(times)} : TimeAxis());
  return html + discounted_section(facts["discounted_rows"], model.settings().loss) +
         training_section(model, facts.contains("chain_disagreement")) + "<h2>Model</h2>" +
         definitions(short_facts) + cell("p", "Inputs: " + plain_text(encoding.input_names())) +
         "<h2>Settings</h2>" + definitions(facts["settings"], 6) + "</body></html>\n";
}

}  // namespace
}  // namespace page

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
  const std::string html = page::whole_page(model, arguments);
  GuardedFile(output).write(html).commit();
}

}  // namespace gvi::cli
