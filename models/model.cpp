#include "gvi/models/model.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "catalogue/catalogue.hpp"
#include "inference/train/predict.hpp"
#include "scaling.hpp"
#include "state.hpp"
#include "validation.hpp"

namespace gvi {
namespace detail {
namespace {

/// Under the beta and gamma losses a row's gradient is the log loss's times p^(parameter - 1).
std::vector<DiscountedRow> find_discounted(const ModelState& state, const Dataset& data,
                                           const Cluster& cluster) {
  constexpr std::int64_t chunk = 2048;
  const auto loss = losses().find(state.settings.loss);
  if (!loss.entry.traits.discounts) return {};
  const double power = loss.parameter - 1;
  // A class's probability cannot fall as far as a density in the tails does.
  const double threshold = data.has_classes() ? 0.5 : 0.1;
  std::vector<Tensor> chunks;
  for (std::int64_t start = 0; start < data.rows(); start += chunk) {
    const Predictive p = state.predict(data.x.slice(0, start, start + chunk));
    const Tensor y = data.y.slice(0, start, start + chunk);
    Tensor best = data.has_classes() ? p.probabilities().argmax(1, true).to(y.dtype()) : p.mean();
    if (outcome_of(state.settings) == Outcome::counts) best = best.floor();
    const Tensor gap = p.log_density(y) - p.log_density(torch::where(y.isnan(), y, best));
    const Tensor weights = (power * gap).exp();
    const Tensor lines = data.lines.slice(0, start, start + chunk).to(torch::kFloat64);
    chunks.push_back(torch::stack({lines, weights, y.select(1, 0), best.select(1, 0)}, 1)
                         .index({weights < threshold}));
  }
  const Tensor all = gather_rows(cluster, torch::cat(chunks));
  const auto cells = all.accessor<double, 2>();
  std::vector<DiscountedRow> found(all.size(0));
  for (std::int64_t i = 0; i < all.size(0); ++i) {
    found[i] = {static_cast<std::int64_t>(cells[i][0]), cells[i][1], cells[i][2], cells[i][3]};
  }
  std::ranges::stable_sort(found, {}, &DiscountedRow::weight);
  return found;
}

}  // namespace

const Member& ModelState::member(std::int64_t k) const {
  require(k >= 0 && k < std::ssize(members), "gvi::Model", "member", k,
          text("from 0 to ", members.size() - 1));
  return members[k];
}

Predictive ModelState::predict(const Tensor& x, PredictOptions options) const {
  require(x.dim() == 2 && x.size(1) == inputs.shift.size(0), "gvi::Model::predict", "x's shape",
          x.sizes(), text("[rows, ", inputs.shift.size(0), "]"));
  const Tensor rows = scaled(x.detach().cpu(), inputs, dtype_of(settings));
  options.seed += settings.seed;
  options.draws = std::max<std::int64_t>(options.draws / (2 * std::ssize(members)), 1) * 2;
  const Outcome outcome = outcome_of(settings);
  const bool classes = outcome == Outcome::classes;
  std::vector<Predictive> parts;
  for (const Member& member : members) {
    Latent latent = predict_latent(member.network, rows, options);
    if (outcome == Outcome::counts) check_rows(latent.mean.amax({0, 2}) < 30);
    if (classes) {
      latent.mean = latent.mean * calibration[0];
      if (latent.covariance.defined())
        latent.covariance = latent.covariance * calibration[0].square();
    }
    parts.push_back(predictive_of(member.likelihood, latent, options));
    options.seed += 2;
  }
  Predictive all = Predictive::mixture(parts);
  if (classes) return all;
  if (settings.calibrate) all = all.rescaled(all.mean() * (1 - calibration), calibration);
  return all.rescaled(targets.shift, targets.scale);
}

Model fit_model(const Dataset& data, const Settings& settings, const RunOptions& run,
                const Tensor& calibration) {
  const Settings resolved = resolve(settings, data.encoding);
  if (run.cluster.size > 1 && (!data.whole || resolved.calibrate)) {
    refuse("a distributed fit must read a file, and cannot be tuned or calibrated");
  }
  const std::vector<Fold> folds = resolved.calibrate && !calibration.defined()
                                      ? make_folds(data, resolved)
                                      : std::vector<Fold>();
  const double share = 1 / static_cast<double>(1 + folds.size());
  ModelState state = fit_members(data, resolved, within_share(run, 0, share));
  if (resolved.calibrate) {
    state.calibration = calibration.defined()
                            ? calibration
                            : calibrate(validate(folds, resolved, within_share(run, share, 1)));
  }
  state.discounted = find_discounted(state, data, run.cluster);
  return ModelState::wrap(std::move(state));
}

}  // namespace detail

Model Model::fit(const Table& table, const EncodingOptions& columns, const Settings& settings,
                 const RunOptions& run) {
  return detail::fit_model(detail::make_dataset(table, columns, settings, run), settings, run);
}

Model Model::fit(const std::filesystem::path& file, const ReadOptions& read,
                 const EncodingOptions& columns, const Settings& settings, const RunOptions& run) {
  const detail::Dataset data =
      run.cluster.size > 1 ? detail::make_shard(file, read, columns, settings, run)
                           : detail::make_dataset(read_table(file, read), columns, settings, run);
  return detail::fit_model(data, settings, run);
}

Model Model::fit(const Data& data, const Settings& settings, const RunOptions& run) {
  return detail::fit_model(detail::make_dataset(data, settings), settings, run);
}

Predictive Model::predict(const Tensor& x, const PredictOptions& options) const {
  return state_->predict(x, options);
}

Predictive Model::predict(const Table& table, const PredictOptions& options, const Notice& notice,
                          const OnMessage& on_message) const {
  try {
    return predict(detail::to_tensor(encoding().inputs(table, notice, on_message)), options);
  } catch (const detail::RowOutOfRange& error) {
    detail::refuse(table.source(), ", line ", table.line(error.row),
                   ": an input is so far out of range that the prediction overflows");
  }
}

Tensor Model::targets(const Table& table) const {
  detail::check_counts(table, encoding(), settings());
  return detail::to_tensor(encoding().targets(table));
}

const Settings& Model::settings() const { return state_->settings; }
const Encoding& Model::encoding() const { return state_->encoding; }
const std::vector<Epoch>& Model::history() const { return state_->history; }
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
