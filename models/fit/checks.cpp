// What a table's fit says of its rows, before and after.

#include "base/messages.hpp"
#include "catalogue/catalogue.hpp"
#include "fit/fit.hpp"
#include "gvi/loss/density.hpp"
#include "inference/network/review.hpp"
#include "inference/predict/predict.hpp"
#include "inference/predict/rows.hpp"
#include "inference/run/cluster.hpp"
#include "model/group_effects.hpp"
#include "table/cell/text.hpp"

namespace gvi::detail {
namespace {

Extent widened(const Extent& extent, double widths) {
  const Tensor margin = widths * (extent.high - extent.low);
  return {.low = extent.low - margin, .high = extent.high + margin, .median = extent.median};
}

/// A mixed model's own rows are judged at its means, since its variances would cost one more
/// factor.
PredictOptions for_training_rows(const ModelState& state, std::int64_t draws) {
  return {.estimator = state.is_mixed() ? Estimator::mean : Estimator::automatic, .draws = draws};
}

/// What each row would have had, had it been fitted perfectly.
Tensor best_log_density(const ModelState& state, const Predictive& p, const Tensor& y) {
  const Likelihood& likelihood = state.members[0].likelihood;
  if (const Tensor f = likelihood->linked({y, y.options()}); f.defined())
    return predictive_of(likelihood, f, {}).log_density(y);
  const Outcome outcome = outcome_of(state.settings);
  const Tensor best =
      outcome == Outcome::classes ? p.probabilities().argmax(1, true).to(y.dtype()) : p.mean();
  return p.log_density(
      torch::where(y.isnan(), y, outcome == Outcome::counts ? best.floor() : best));
}

/// Under the beta and gamma losses a row's gradient is the log loss's times p^(parameter - 1).
std::vector<DiscountedRow> find_discounted(const ModelState& state, const Dataset& data,
                                           const Cluster& cluster) {
  const auto loss = losses().find(state.settings.loss);
  if (!loss.entry.traits.discounts) return {};
  // Where each cell is judged alone, a row's weight is the geometric mean of theirs.
  const std::int64_t targets = data.y.size(1);
  const double power =
      (loss.parameter - 1) / static_cast<double>(targets > most_joint_targets ? targets : 1);
  // A class's probability cannot fall as far as a density in the tails does.
  const double threshold = data.has_classes() ? 0.5 : 0.1;
  // Made at once: small tensors kept from each chunk would pin the large ones' freed memory.
  const Tensor each = torch::empty({data.rows(), 2}, torch::kFloat64);
  const auto discount = [&](const Predictive& p, std::int64_t start, std::int64_t end) {
    const Tensor y = data.y.slice(0, start, end);
    const Tensor weights = (power * (p.log_density(y) - best_log_density(state, p, y))).exp();
    const Tensor lines = data.lines.slice(0, start, end).to(torch::kFloat64);
    each.slice(0, start, end).copy_(torch::stack({lines, weights}, 1));
  };
  together(cluster, [&] {
    state.predict_in_chunks(data.x, for_training_rows(state, PredictOptions().draws), discount);
  });
  const Tensor all =
      gather_rows(cluster, each.index({(each.select(1, 1) < threshold) & (data.lines > 0)}));
  const auto cells = all.accessor<double, 2>();
  std::vector<DiscountedRow> found(all.size(0));
  for (std::int64_t i = 0; i < all.size(0); ++i) {
    found[i] = {static_cast<std::int64_t>(cells[i][0]), cells[i][1]};
  }
  std::ranges::stable_sort(found, {}, &DiscountedRow::weight);
  return found;
}

}  // namespace

void report_wild_cells(const PreparedTable& table, const Settings& settings,
                       const RunOptions& run) {
  const Dataset& data = table.data;
  const Overview& whole = table.whole;
  const OnMessage tell = listener(run.on_message);
  Extent inputs = whole.input_extent;
  Extent targets = whole.target_extent;
  const bool by_earlier_rows = run.prior_from != nullptr && whole.rows < least_rows_to_judge;
  if (by_earlier_rows) {
    const ModelState& earlier = ModelState::of(*run.prior_from);
    inputs = widened(earlier.input_extent, 10);
    const auto& [shift, scale] = earlier.targets;
    if (outcome_of(settings) == Outcome::numbers && settings.scaling != "none")
      targets = widened({shift - scale, shift + scale, shift}, 15);
  }
  const auto place = [&](const WildCells& cells, const Tensor& columns, const std::string& name) {
    const auto line = data.lines[cells.row].item<std::int64_t>();
    return text(at_line(data.source.empty() ? std::string(columns_source) : data.source, line),
                ", column \"", name, "\": ", columns[cells.row][cells.column].item<double>(),
                " is far from the column's other values",
                cells.count > 1
                    ? text(cells.count > 2 ? ", as are " : ", as is ", cells.count - 1, " more")
                    : "");
  };
  constexpr const char* remedy =
      ". If that is a mistake, mend it, or use a robust loss such as gamma:1.25 with trimmed "
      "scaling";
  // An input's scale is nothing to an exact fit, so only a cell that all but sets its slope counts.
  const double least_inflation = is_deterministic(settings) ? 10 : 2;
  const bool tames = table.tames_inputs(settings) && !by_earlier_rows;
  // A linear model's robust fit judges whole rows, and lists those that it discounts.
  if (is_deterministic(settings) && losses().find(settings.loss).entry.traits.discounts &&
      settings.scaling != "standard")
    return;
  for (const WildCells& cells : wild_cells(data.x, inputs)) {
    if (data.is_mixed() && cells.column >= data.formula->layout.fixed) continue;
    const std::string& name = data.encoding.input_names()[cells.column];
    if (tames) {
      tell(about(name, info("wild-input-imputed", place(cells, data.x, name),
                            "; such cells are taken as missing, unless the scaling is standard")));
    } else if (cells.inflation > least_inflation && !Treatments(settings).clip) {
      tell(about(name, warning("wild-input", place(cells, data.x, name), ", and swamps them",
                               remedy, "; if it is real, take the column's log")));
    }
  }
  if (data.has_classes() || settings.likelihood == "binomial") return;
  const bool is_safe = claims_robustness(settings) &&
                       (settings.scaling != "standard" || outcome_of(settings) == Outcome::counts);
  const bool fits_tails = likelihoods().find(settings.likelihood).entry.traits.fits_tails;
  for (const WildCells& cells : wild_cells(data.y, targets)) {
    const std::string& name = data.encoding.target_names()[cells.column];
    if (cells.column > 0 && data.formula && data.formula->terms().response.is_call("Surv")) break;
    if (cells.inflation <= (is_safe || fits_tails ? swamping_inflation : 2)) continue;
    if (!is_safe) {
      tell(about(name, warning("wild-target", place(cells, data.y, name), ", and will drag the fit",
                               remedy)));
    } else if (settings.loss == "nll") {
      tell(about(name, info("wild-target", place(cells, data.y, name),
                            "; heavy-tailed noise all but ignores it")));
    }
  }
}

void review_model(ModelState& state, const PreparedTable& table, const RunOptions& run) {
  Dataset data = table.data;
  data.x = table.tame_inputs(state.settings);
  const Cluster cluster = table.is_shard ? run.cluster : Cluster();
  state.discounted = find_discounted(state, data, cluster);
  if (state.is_mixed() && claims_robustness(state.settings))
    state.unusual = find_unusual_groups(state, data);
  const Fitted fitted{
      .predict = [&](const Tensor& x) { return state.predict(x, for_training_rows(state, 16)); },
      .rows = by_weight({data.x, data.y}, data.weights),
      .loss = loss_of(state.settings, state.members[0].likelihood),
      .cluster = cluster,
      .cost_per_row = parameter_count(state.settings, state.encoding, state.first_width()),
      .is_update = run.prior_from != nullptr,
      .is_calibrated = state.settings.calibrate,
      .is_exact = is_deterministic(state.settings) || state.is_mixed(),
      .may_interpolate = chains_of(state.settings) > 0 && !state.settings.noise,
      .target_names = state.encoding.target_names(),
      .class_names = state.encoding.classes()};
  const OnMessage tell = listener(run.on_message);
  for (const Message& message : review_predictions(fitted)) tell(message);
}

}  // namespace gvi::detail
