#include "gvi/models/model.hpp"

#include <algorithm>
#include <bit>

#include "base/memory.hpp"
#include "base/messages.hpp"
#include "base/numerics.hpp"
#include "base/seed.hpp"
#include "catalogue/catalogue.hpp"
#include "inference/predict/draws.hpp"
#include "inference/predict/predict.hpp"
#include "model/coefficients.hpp"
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
  if (classes) return all;
  if (settings.calibrate) all = with_spread_times(all, calibration);
  return all.rescaled(targets.shift, targets.scale);
}

}  // namespace detail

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
  detail::check_targets(table, encoding(), settings());
  return detail::to_tensor(encoding().targets(table));
}

const Settings& Model::settings() const { return state_->settings; }
const RowColumns& Model::row_columns() const { return state_->named; }
const Encoding& Model::encoding() const { return state_->encoding; }
const std::vector<Epoch>& Model::history() const { return state_->history; }
const std::vector<double>& Model::validation_scores() const { return state_->validation; }
const std::vector<DiscountedRow>& Model::discounted_rows() const { return state_->discounted; }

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
  return std::static_pointer_cast<torch::nn::SequentialImpl>(
      state_->member(member).network->clone());
}

Likelihood Model::likelihood(std::int64_t member) const {
  return state_->member(member).likelihood.clone();
}

Tensor Model::coefficient_draws(std::int64_t draws, std::uint64_t seed) const {
  return detail::draw_coefficients(*state_, draws, seed);
}

Scaling Model::input_scaling() const {
  return {state_->inputs.shift.clone(), state_->inputs.scale.clone()};
}

Scaling Model::target_scaling() const {
  return {state_->targets.shift.clone(), state_->targets.scale.clone()};
}

}  // namespace gvi
