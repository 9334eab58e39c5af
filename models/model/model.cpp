#include "gvi/models/model.hpp"

#include <algorithm>

#include "base/memory.hpp"
#include "base/messages.hpp"
#include "catalogue/catalogue.hpp"
#include "file/checkpoint.hpp"
#include "fit/update.hpp"
#include "fit/validation.hpp"
#include "inference/network/review.hpp"
#include "inference/predict/draws.hpp"
#include "inference/predict/predict.hpp"
#include "inference/predict/rows.hpp"
#include "inference/run/cluster.hpp"
#include "model/state.hpp"
#include "prepare/overview.hpp"
#include "prepare/scaling.hpp"
#include "table/cell/text.hpp"

namespace gvi {
namespace detail {
namespace {

/// Under the beta and gamma losses a row's gradient is the log loss's times p^(parameter - 1).
std::vector<DiscountedRow> find_discounted(const ModelState& state, const Dataset& data,
                                           const Cluster& cluster) {
  const auto loss = losses().find(state.settings.loss);
  if (!loss.entry.traits.discounts) return {};
  const double power = loss.parameter - 1;
  // A class's probability cannot fall as far as a density in the tails does.
  const double threshold = data.has_classes() ? 0.5 : 0.1;
  // Made at once: small tensors kept from each chunk would pin the large ones' freed memory.
  const Tensor each = torch::empty({data.rows(), 2}, torch::kFloat64);
  const auto discount = [&](const Predictive& p, std::int64_t start, std::int64_t end) {
    const Tensor y = data.y.slice(0, start, end);
    Tensor best = data.has_classes() ? p.probabilities().argmax(1, true).to(y.dtype()) : p.mean();
    if (outcome_of(state.settings) == Outcome::counts) best = best.floor();
    const Tensor gap = p.log_density(y) - p.log_density(torch::where(y.isnan(), y, best));
    const Tensor weights = (power * gap).exp();
    const Tensor lines = data.lines.slice(0, start, end).to(torch::kFloat64);
    each.slice(0, start, end).copy_(torch::stack({lines, weights}, 1));
  };
  together(cluster, [&] { state.predict_in_chunks(data.x, {}, discount); });
  const Tensor all = gather_rows(cluster, each.index({each.select(1, 1) < threshold}));
  const auto cells = all.accessor<double, 2>();
  std::vector<DiscountedRow> found(all.size(0));
  for (std::int64_t i = 0; i < all.size(0); ++i) {
    found[i] = {static_cast<std::int64_t>(cells[i][0]), cells[i][1]};
  }
  std::ranges::stable_sort(found, {}, &DiscountedRow::weight);
  return found;
}

void require_same_rows(const Dataset& data, const Cluster& cluster) {
  const auto own = static_cast<double>(fingerprint({data.x, data.y, data.weights}));
  if ((gather_rows(cluster, torch::full({1, 1}, own, torch::kFloat64)) != own).any().item<bool>())
    refuse("the ranks hold different rows, but each of a sampler's chains needs them all");
}

void review(const ModelState& state, const Dataset& data, const RunOptions& run) {
  const Fitted fitted{
      .predict = [&](const Tensor& x) { return state.predict(x, {.draws = 16}); },
      .rows = by_weight({data.x, data.y}, data.weights),
      .loss = loss_of(state.settings, state.members[0].likelihood),
      .cluster = run.cluster,
      .cost_per_row = parameter_count(state.settings, state.encoding, state.network_width()),
      .is_update = run.prior_from != nullptr,
      .is_calibrated = state.settings.calibrate,
      .target_names = state.encoding.target_names(),
      .class_names = state.encoding.classes()};
  const OnMessage tell = listener(run.on_message);
  for (const Message& message : review_predictions(fitted)) tell(message);
}

/// A resumed run keeps what "auto" meant when it began.
Settings settings_for(Settings settings, const RunOptions& run) {
  std::optional<Settings> began;
  together(run.cluster, [&] { began = first_release_settings(run); });
  if (began && settings.scaling == "auto") settings.scaling = began->scaling;
  return settings_after(settings, run);
}

/// Warns, for each column, of inputs more than the training range's width outside that range.
void report_far_inputs(const ModelState& state, const Tensor& x,
                       const std::function<std::string(std::int64_t row)>& place,
                       const OnMessage& tell) {
  const Extent& seen = state.input_extent;
  const Tensor width = seen.high - seen.low;
  for (const WildCells& cells :
       wild_cells(x, {seen.low - width, seen.high + width, (seen.low + seen.high) / 2})) {
    const std::string& name = state.encoding.input_names()[cells.column];
    tell(about(name, warning("far-input", place(cells.row), ", column \"", name,
                             "\": ", x[cells.row][cells.column].item<double>(),
                             " is far outside the training range",
                             cells.count > 1 ? text(", as are ", cells.count - 1, " more") : "",
                             ". Such predictions are extrapolations; check the units, and any "
                             "codes for a missing value")));
  }
}

/// The numbers that a predictive holds for each row.
double numbers_per_row(const ModelState& state, const PredictOptions& options) {
  return static_cast<double>(options.draws) *
         static_cast<double>(state.members[0].likelihood->outputs());
}

}  // namespace

void ModelState::predict_in_chunks(
    const Tensor& x, const PredictOptions& options,
    const std::function<void(const Predictive&, std::int64_t, std::int64_t)>& use) const {
  const auto chunk =
      static_cast<std::int64_t>(std::clamp(2e6 / numbers_per_row(*this, options), 1.0, 2048.0));
  for (std::int64_t start = 0; start < x.size(0); start += chunk) {
    const std::int64_t end = std::min(start + chunk, x.size(0));
    use(predict(x.slice(0, start, end), options), start, end);
  }
}

Predictive Member::predict(const Tensor& rows, const PredictOptions& options,
                           const std::function<Latent(const Latent&)>& adjust) const {
  if (draws.network.empty())
    return predictive_of(likelihood, adjust(predict_latent(network, rows, options)), options);
  const NetworkDraws some = thinned(draws, options.draws);
  return sampled_predictive(likelihood, some, adjust(sampled_latent(network, some, rows, options)));
}

Tensor ModelState::network_inputs(const Tensor& x, torch::ScalarType dtype, const Extent* extent,
                                  std::optional<std::int64_t> first_row) const {
  if (x.size(1) == 0) return torch::ones({x.size(0), 1}, dtype);
  return features.empty() ? scaled(x, inputs, dtype, extent)
                          : features.of(x, dtype, extent, first_row);
}

const Member& ModelState::member(std::int64_t k) const {
  require(k >= 0 && k < std::ssize(members), "gvi::Model", "member", k,
          text("from 0 to ", members.size() - 1));
  return members[k];
}

Predictive ModelState::predict(const Tensor& x, PredictOptions options) const {
  require(x.dim() == 2 && x.size(1) == inputs.shift.size(0), "gvi::Model::predict", "x's shape",
          x.sizes(), text("[rows, ", inputs.shift.size(0), "]"));
  if (!encoding.classes().empty()) {
    require_memory(
        32 * numbers_per_row(*this, options) * static_cast<double>(x.size(0)),
        text("predicting ", x.size(0), " rows of ", encoding.classes().size(), " classes at once"),
        "predict fewer rows at a time, or with fewer draws");
  }
  const Tensor rows =
      network_inputs((options.differentiable ? x : x.detach()).cpu(), dtype_of(settings));
  options.seed += settings.seed;
  options.draws = std::max<std::int64_t>(options.draws / (2 * std::ssize(members)), 1) * 2;
  const Outcome outcome = outcome_of(settings);
  const bool classes = outcome == Outcome::classes;
  std::vector<Predictive> parts;
  for (const Member& member : members) {
    parts.push_back(member.predict(rows, options, [&](const Latent& latent) {
      if (outcome == Outcome::counts) check_rows(latent.mean.amax({0, 2}) < 30);
      return classes ? with_logits_times(latent, calibration.item<double>()) : latent;
    }));
    options.seed += 2;
  }
  Predictive all = Predictive::mixture(parts);
  if (classes) return all;
  if (settings.calibrate) all = with_spread_times(all, calibration);
  return all.rescaled(targets.shift, targets.scale);
}

Model fit_model(Dataset data, const Settings& settings, const RunOptions& run,
                const Tensor& calibration) {
  const Settings resolved = resolve(settings, data.encoding);
  data.as_first_release = first_release_settings(run).has_value();
  data.as_format_2 = resumes_format_2(run);
  const bool shares_chains = chains_of(resolved) > 0;  // and not the rows
  if (run.cluster.size > 1 && !shares_chains &&
      (!data.whole || resolved.calibrate || resolved.validation > 0)) {
    refuse(
        "a distributed fit must read a file, and cannot be tuned or calibrated, or hold rows out");
  }
  if (run.cluster.size > 1 && shares_chains) require_same_rows(data, run.cluster);
  const std::vector<Fold> folds = resolved.calibrate && !calibration.defined()
                                      ? make_folds(data, resolved)
                                      : std::vector<Fold>();
  const double share = 1 / static_cast<double>(1 + folds.size());
  if (!folds.empty()) require_memory_to_validate(data, run);
  const Overview whole = overview_of(data, resolved);
  if (!data.whole) report_wild_cells(data, whole, resolved, run);
  ModelState state = fit_members(data, whole, resolved, within_share(run, 0, share));
  if (resolved.calibrate) {
    state.calibration =
        calibration.defined()
            ? calibration
            : calibrate(validate(data, folds, resolved, within_share(run, share, 1)));
  }
  if (tames_inputs(data, resolved) && !wild_cells(data.x, whole.input_extent).empty())
    data.x = whole.input_extent.tamed(data.x);
  RunOptions on_rows = run;
  if (shares_chains) on_rows.cluster = {};
  state.discounted = find_discounted(state, data, on_rows.cluster);
  review(state, data, on_rows);
  return ModelState::wrap(std::move(state));
}

}  // namespace detail

Model Model::fit(const Table& table, const EncodingOptions& columns, const Settings& settings,
                 const RunOptions& run) {
  const Settings chosen = detail::settings_for(settings, run);
  return detail::fit_model(detail::make_dataset(table, columns, chosen, run), chosen, run);
}

Model Model::fit(const std::filesystem::path& file, const ReadOptions& read,
                 const EncodingOptions& columns, const Settings& settings, const RunOptions& run) {
  const Settings chosen = detail::settings_for(settings, run);
  const ReadOptions how =
      run.prior_from != nullptr ? run.prior_from->encoding().read_options(read) : read;
  if (file == "-" && run.cluster.size > 1)
    detail::refuse("a distributed fit needs a file that every rank can read, not standard input");
  detail::Dataset data;
  if (run.cluster.size > 1 && detail::chains_of(chosen) == 0) {
    data = detail::make_shard(file, how, columns, chosen, run);
  } else {
    detail::together(run.cluster, [&] {
      data = detail::make_dataset(read_table(file, how), columns, chosen, run);
    });
  }
  return detail::fit_model(std::move(data), chosen, run);
}

Model Model::fit(const Data& data, const Settings& settings, const RunOptions& run) {
  const Settings chosen = detail::settings_for(settings, run);
  return detail::fit_model(detail::make_dataset(data, chosen, run), chosen, run);
}

Predictive Model::predict(const Tensor& x, const PredictOptions& options,
                          const OnMessage& on_message) const {
  Predictive predictive = state_->predict(x, options);
  const auto place = [](std::int64_t row) { return detail::text("row ", row, " (from 0)"); };
  if (on_message)
    detail::report_far_inputs(*state_, x.detach().cpu().to(torch::kFloat64), place, on_message);
  return predictive;
}

Predictive Model::predict(const Table& table, const PredictOptions& options,
                          const OnMessage& on_message) const {
  const Tensor x = inputs(table, on_message);
  try {
    return state_->predict(x, options);
  } catch (const detail::RowOutOfRange& error) {
    detail::refuse(detail::at_line(table.source(), table.line(error.row)),
                   ": an input is so far out of range that the prediction overflows");
  }
}

Tensor Model::inputs(const Table& table, const OnMessage& on_message) const {
  const auto place = [&](std::int64_t row) {
    return detail::at_line(table.source(), table.line(row));
  };
  Tensor x = detail::to_tensor(encoding().inputs(table, on_message));
  if (on_message) detail::report_far_inputs(*state_, x, place, on_message);
  return x;
}

Tensor Model::targets(const Table& table) const {
  detail::check_counts(table, encoding(), settings());
  return detail::to_tensor(encoding().targets(table));
}

const Settings& Model::settings() const { return state_->settings; }
const Encoding& Model::encoding() const { return state_->encoding; }
const std::vector<Epoch>& Model::history() const { return state_->history; }
const std::vector<double>& Model::validation_scores() const { return state_->validation; }
const std::vector<DiscountedRow>& Model::discounted_rows() const { return state_->discounted; }

torch::nn::Sequential Model::network(std::int64_t member) const {
  return std::static_pointer_cast<torch::nn::SequentialImpl>(
      state_->member(member).network->clone());
}

Likelihood Model::likelihood(std::int64_t member) const {
  return state_->member(member).likelihood.clone();
}

Scaling Model::input_scaling() const {
  return {state_->inputs.shift.clone(), state_->inputs.scale.clone()};
}

Scaling Model::target_scaling() const {
  return {state_->targets.shift.clone(), state_->targets.scale.clone()};
}

}  // namespace gvi
