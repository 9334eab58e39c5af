#include "gvi/models/model.hpp"

#include <algorithm>
#include <bit>
#include <numbers>

#include "base/memory.hpp"
#include "base/messages.hpp"
#include "base/numerics.hpp"
#include "base/seed.hpp"
#include "catalogue/catalogue.hpp"
#include "inference/predict/draws.hpp"
#include "inference/predict/predict.hpp"
#include "model/coefficients.hpp"
#include "model/group_effects.hpp"
#include "model/state.hpp"
#include "prepare/scaling.hpp"
#include "table/cell/text.hpp"

namespace gvi {
namespace detail {
namespace {

/// Warns, for each column, of inputs more than the training range's width outside that range.
void report_far_inputs(const ModelState& state, const Tensor& x,
                       const std::function<std::string(std::int64_t row)>& place,
                       const OnMessage& tell) {
  const Extent& seen = state.input_extent;
  const Tensor width = seen.high - seen.low;
  if (state.is_mixed()) width.slice(0, state.formula->layout.fixed).fill_(1e100);
  for (const WildCells& cells :
       wild_cells(x, {seen.low - width, seen.high + width, (seen.low + seen.high) / 2})) {
    const std::string& name = state.encoding.input_names()[cells.column];
    tell(about(name, warning("far-input", place(cells.row), ", column \"", name,
                             "\": ", x[cells.row][cells.column].item<double>(),
                             " is far outside the training range",
                             cells.count > 1 ? text(cells.count > 2 ? ", as are " : ", as is ",
                                                    cells.count - 1, " more")
                                             : "",
                             ". Such predictions are extrapolations; check the units, and any "
                             "codes for a missing value")));
  }
}

/// Evenly spaced quantiles of a normal, with a variance of 1, in an order that has no trend.
Tensor even_normals(std::int64_t count) {
  const Tensor steps = torch::arange(count, torch::kFloat64);
  const Tensor z = torch::special_ndtri((steps + 0.5) / count);
  return (z / z.square().mean().sqrt().clamp_min(1e-300))
      .take((steps * std::numbers::phi).frac().argsort())
      .view({-1, 1, 1});
}

Predictive mixed_predictive(const Member& member, const Tensor& rows,
                            const PredictOptions& options) {
  const MixedPosterior& posterior = *member.mixed;
  const std::int64_t kept = posterior.coefficients.size(0);
  const std::int64_t count = posterior.is_sampled() ? std::min(kept, options.draws) : options.draws;
  const Tensor chosen =
      posterior.is_sampled() ? (torch::arange(count) * kept).floor_divide(count) : Tensor();
  if (options.estimator == Estimator::mean)
    return predictive_of(member.likelihood, posterior.means(rows, chosen).mean(0), options);
  const Latent latent = posterior.latent(rows, chosen);
  check_rows((latent.mean + latent.covariance).sum(at::IntArrayRef{0, 2}).isfinite());
  NetworkDraws some = member.draws;
  for (auto& [name, values] : some.likelihood) values = values.index_select(0, chosen);
  if (!posterior.is_sampled() && member.likelihood->is_gaussian())
    return predictive_of(member.likelihood, latent, options);
  return sampled_predictive(member.likelihood, some,
                            latent.mean + safe_sqrt(latent.covariance) * even_normals(count));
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
  if (mixed) return mixed_predictive(*this, rows, options);
  if (draws.network.empty())
    return predictive_of(likelihood, adjust(predict_latent(network, rows, options)), options);
  const NetworkDraws some = thinned(draws, options.draws);
  return sampled_predictive(likelihood, some, adjust(sampled_latent(network, some, rows, options)));
}

Tensor ModelState::network_inputs(const Tensor& x, torch::ScalarType dtype, const Extent* extent,
                                  std::optional<std::int64_t> first_row) const {
  if (is_mixed()) {  // the offset takes up the target's shift
    Tensor rows = x.to(torch::kFloat64, false, /*copy=*/true);
    rows.select(1, formula->layout.dense()).sub_(targets.shift[0]).div_(targets.scale[0]);
    return rows;
  }
  if (x.size(1) == 0) return torch::ones({x.size(0), 1}, dtype);
  return features.empty() ? scaled(x, inputs, dtype, extent)
                          : features.of(x, dtype, extent, first_row);
}

std::vector<const ModelState*> ModelState::fits() const {
  std::vector<const ModelState*> all{this};
  for (const ModelState& partner : partners) all.push_back(&partner);
  return all;
}

std::int64_t ModelState::all_members() const {
  std::int64_t count = 0;
  for (const ModelState* fit : fits()) count += std::ssize(fit->members);
  return count;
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
  options.seed += settings.seed;
  options.draws = std::max<std::int64_t>(options.draws / (2 * all_members()), 1) * 2;
  const Outcome outcome = outcome_of(settings);
  const bool classes = outcome == Outcome::classes;
  std::vector<Predictive> parts;
  for (const ModelState* fit : fits()) {
    const Tensor rows =
        fit->network_inputs((options.differentiable ? x : x.detach()).cpu(), dtype_of(settings));
    for (const Member& member : fit->members) {
      parts.push_back(member.predict(rows, options, [&](const Latent& latent) {
        if (outcome == Outcome::counts) check_rows(latent.mean.amax({0, 2}) < 30);
        return classes ? with_logits_times(latent, calibration.item<double>()) : latent;
      }));
      options.seed += 2;
    }
  }
  Predictive all = Predictive::mixture(parts);
  if (classes || !all.predicts_targets()) return all;
  if (settings.calibrate) all = with_spread_times(all, calibration);
  return all.rescaled(targets.shift, targets.scale);
}

}  // namespace detail

Predictive Model::predict(const Tensor& x, const PredictOptions& options,
                          const OnMessage& on_message) const {
  const Tensor design = state_->design(x);
  Predictive predictive = state_->predict(design, options);
  const auto place = [](std::int64_t row) { return detail::text("row ", row, " (from 0)"); };
  if (on_message)
    detail::report_far_inputs(*state_, design.detach().cpu().to(torch::kFloat64), place,
                              on_message);
  return predictive;
}

Predictive Model::predict(const Table& table, const PredictOptions& options,
                          const OnMessage& on_message) const {
  const Tensor x = inputs(table, on_message);
  try {
    return state_->predict(state_->design(x), options);
  } catch (const detail::RowOutOfRange& error) {
    detail::refuse(detail::at_line(table.source(), table.line(error.row)),
                   ": an input is so far out of range that the prediction overflows");
  }
}

Tensor Model::inputs(const Table& table, const OnMessage& on_message) const {
  const auto place = [&](std::int64_t row) {
    return detail::at_line(table.source(), table.line(row));
  };
  Tensor x = state_->formula ? state_->formula->inputs(table, on_message)
                             : detail::to_tensor(encoding().inputs(table, on_message));
  try {
    const Tensor design = state_->design(x);
    if (on_message) detail::report_far_inputs(*state_, design, place, on_message);
  } catch (const detail::UndefinedTerm& error) {
    error.refuse_in(table);
  }
  return x;
}

Tensor Model::targets(const Table& table) const {
  Tensor y = detail::targets_of(table, encoding(), state_->formula.get());
  detail::check_targets(table, y, state_->encoding, settings());
  return y;
}

const Settings& Model::settings() const { return state_->settings; }
const RowColumns& Model::row_columns() const { return state_->named; }
const Encoding& Model::encoding() const {
  return state_->formula ? state_->formula->encoding : state_->encoding;
}
const std::vector<Epoch>& Model::history() const { return state_->history; }
const std::vector<double>& Model::validation_scores() const { return state_->validation; }
const std::vector<DiscountedRow>& Model::discounted_rows() const { return state_->discounted; }

std::vector<std::string> Model::predicted_names() const {
  std::vector<std::string> names = state_->encoding.target_names();
  names.resize(state_->members[0].likelihood->predicted());
  return names;
}

std::vector<Settings> Model::partners() const {
  std::vector<Settings> all(state_->partners.size());
  std::ranges::transform(state_->partners, all.begin(), &detail::ModelState::settings);
  return all;
}

bool Model::was_fitted_to(const RowChecksum& rows) const {
  return state_->checksum != 0 && state_->checksum == rows.value();
}

void RowChecksum::add(const Tensor& x, const Tensor& y) {
  const Tensor inputs = detail::on_host(x);
  const Tensor targets = detail::on_host(y).nan_to_num(HUGE_VAL);
  const auto in = inputs.accessor<double, 2>();
  const auto out = targets.accessor<double, 2>();
  for (std::int64_t row = 0; row < in.size(0); ++row) {
    std::uint64_t hash = 0;
    bool has_target = false;
    const auto take = [&](double cell) {
      hash = detail::mix(hash, std::bit_cast<std::uint64_t>(cell));
    };
    for (std::int64_t j = 0; j < in.size(1); ++j) take(in[row][j]);
    for (std::int64_t j = 0; j < out.size(1); ++j) {
      take(out[row][j]);
      has_target = has_target || std::isfinite(out[row][j]);
    }
    if (has_target) value_ += static_cast<std::uint32_t>(hash);
  }
}

torch::nn::Sequential Model::network(std::int64_t member) const {
  if (state_->is_mixed())
    detail::refuse("gvi::Model::network: this formula's model is not a network");
  return std::static_pointer_cast<torch::nn::SequentialImpl>(
      state_->member(member).network->clone());
}

Likelihood Model::likelihood(std::int64_t member) const {
  return state_->member(member).likelihood.clone();
}

Tensor Model::coefficient_draws(std::int64_t draws, std::uint64_t seed) const {
  return state_->is_mixed() ? detail::draw_fixed_effects(*state_, draws, seed)
                            : detail::draw_coefficients(*state_, draws, seed);
}

Scaling Model::input_scaling() const {
  return {state_->inputs.shift.clone(), state_->inputs.scale.clone()};
}

Scaling Model::target_scaling() const {
  return {state_->targets.shift.clone(), state_->targets.scale.clone()};
}

}  // namespace gvi
