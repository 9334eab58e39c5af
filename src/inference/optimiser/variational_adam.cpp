#include "gvi/train/variational_adam.hpp"

#include "base/numerics.hpp"
#include "base/seed.hpp"
#include "gvi/divergence/classical.hpp"
#include "gvi/random.hpp"
#include "inference/optimiser/clipping.hpp"
#include "inference/optimiser/weight_buckets.hpp"
#include "inference/optimiser/weight_rule.hpp"
#include "inference/optimiser/weight_schedule.hpp"
#include "inference/run/state.hpp"

namespace gvi {

using detail::FlatWeights;
using detail::host_scalar;
using detail::WeightBucket;
using detail::WeightPlace;
using torch::optim::AdamWOptions;

namespace {

double& value_of(const Tensor& scalar) { return *scalar.data_ptr<double>(); }

/// The state outlives any scope that it is first needed in.
struct Outside {
  c10::InferenceMode ordinary{false};
  torch::NoGradGuard no_grad;
  detail::FullPrecision full;
};

}  // namespace

struct VariationalAdam::State {
  State(VariationalAdam& owner, const VariationalAdamOptions& options)
      : owner(owner),
        options(options),
        schedule(options),
        rule(options.divergence,
             options.prior.as<GaussianPriorImpl>() != nullptr ? Prior() : options.prior,
             options.fused),
        buckets(options.prior) {}

  void adopt() {
    const bool is_first = buckets.empty();
    buckets.adopt(owner.param_groups(), rule.factorises());
    if (is_first) begin();
  }

  void begin() {
    std::vector<Tensor> parameters;
    for (const WeightBucket& bucket : buckets) {
      for (const FlatWeights::Part& part : bucket.parts) parameters.push_back(part.parameter);
    }
    sums = torch::tensor({buckets.whole_size(), 0.0, 0.0}, torch::kFloat32)
               .to(buckets[0].mean.device());
    weight = schedule.weight(1, sums[0], buckets.whole_size());
    units = sums.new_ones({2});
    gauge = std::make_unique<detail::ClippingGauge>(parameters);
    if (options.on_message) options.on_message(schedule.before());
  }

  /// One pass over every bucket, with draw number `draw` of the training stream or, if it is
  /// negative, of the other. Returns the sums, with the pinned weights of all the shards.
  Tensor pass(const detail::StepFigures& figures, std::optional<std::int64_t> draw, bool updates,
              bool was_drawn = false) {
    Tensor total = torch::zeros_like(sums);
    for (std::size_t k = 0; k < buckets.size(); ++k) {
      const WeightBucket& bucket = buckets[k];
      if (bucket.mean.numel() == 0) continue;
      const RandomScope scope(
          detail::mix(detail::mix(detail::mix(options.seed, draw.value_or(0)), k), bucket.shard));
      const auto here = [&](const Tensor& t) { return t.to(bucket.mean.device()); };
      const Tensor own =
          rule.pass_over(bucket, updates ? update_for(bucket, was_drawn) : loops::WeightUpdate{},
                         {here(figures.data_share), here(figures.next_data_share),
                          here(figures.squares_to_curvature), here(figures.clipping)},
                         updates, draw.has_value());
      total +=
          own.to(total.device()) * (bucket.whole_size / static_cast<double>(bucket.mean.numel()));
      for (const FlatWeights::Part& part : bucket.parts) {
        WeightPlace& place = buckets.place_of(part.parameter);
        if (const auto row = place.traits.fixed_row)
          part.parameter[*row].copy_(part.of(bucket.mean)[*row]);
        place.version = part.parameter._version();
      }
    }
    held = draw;
    return total;
  }

  loops::WeightUpdate update_for(const WeightBucket& bucket, bool was_drawn) const {
    const auto& group =
        dynamic_cast<const AdamWOptions&>(owner.param_groups()[bucket.group].options());
    const auto [beta1, beta2] = group.betas();
    const double step = value_of(bucket.steps) += 1;
    double& steady = value_of(bucket.steady_rate);
    steady = step == 1 || steady == group.lr() ? group.lr() : -1;
    const double rate = group.lr() * (steady < 0 ? 1 : schedule.settling(value_of(taken)));
    const double gathered = 1 - std::pow(beta2, step);
    return {.adam = {.rate = rate * std::sqrt(gathered) / (1 - std::pow(beta1, step)),
                     .epsilon = group.eps() * std::sqrt(gathered),
                     .beta1 = beta1,
                     .beta2 = beta2},
            .decay = static_cast<float>(1 - rate * group.weight_decay()),
            .square_factor = static_cast<float>(1 / gathered),
            .pace = was_drawn ? static_cast<float>(schedule.pace(step)) : 0,
            .square_pace = was_drawn ? static_cast<float>(schedule.square_pace(step)) : 0,
            .batch_size = static_cast<float>(options.batch_size)};
  }

  std::int64_t next_draw() const { return std::llround(value_of(taken)); }

  void write(std::optional<std::int64_t> draw) {
    const Tensor share = options.rows / weight;
    pass({share, share, share, share}, draw, /*updates=*/false);
  }

  /// The user may have loaded or changed the parameters. While they hold a draw, only the values
  /// that differ from it are taken for new means.
  void read_means() {
    adopt();
    const auto is_changed = [&](const FlatWeights::Part& part) {
      return buckets.place_of(part.parameter).version != part.parameter._version();
    };
    if (held && std::ranges::none_of(buckets, [&](const WeightBucket& bucket) {
          return std::ranges::any_of(bucket.parts, is_changed);
        }))
      return;
    const auto was_held = held;
    // A module that was saved in training holds the draw that its optimiser's state gives.
    const auto draw = std::exchange(is_just_loaded, false) && !held ? next_draw() : held;
    std::vector<Tensor> found;
    found.reserve(buckets.size());
    for (const WeightBucket& bucket : buckets) found.push_back(bucket.values().clone());
    if (draw) write(draw);
    for (std::size_t k = 0; k < buckets.size(); ++k) {
      const Tensor is_known = found[k] == buckets[k].rounded_mean();
      buckets[k].mean.copy_(
          torch::where(draw ? is_known | (found[k] == buckets[k].values()) : is_known,
                       buckets[k].mean, found[k]));
    }
    if (draw) write(was_held);
  }

  /// The ratio of the two estimates of curvature. While their sums are noisy it is near the batch's
  /// size, which is what it is under a likelihood that fits.
  Tensor squares_to_curvature() const {
    const Tensor doubt = (0.005 * sums[2]).sqrt() + 1e-30;
    return (sums[1] + doubt).maximum(0.1 * doubt) / (sums[2] + doubt / options.batch_size);
  }

  void require_no_block(const char* call) const {
    if (is_in_block)
      throw std::runtime_error(
          detail::text("call ", call, " outside a draw that has begun and not ended"));
  }

  void step() {
    read_means();
    const auto from_block = std::exchange(block_draw, std::nullopt);
    if (!buckets.has_gradient()) return;
    buckets.require_finite_gradients();
    const bool stays_at_mean = from_block && !held;
    if (stays_at_mean) write(from_block);
    const bool was_drawn = held.has_value();
    const double step = value_of(taken) += 1;
    const Tensor next = schedule.weight(step + 1, sums[0], buckets.whole_size());
    const Tensor now = pass(
        {options.rows / weight, options.rows / next, squares_to_curvature(), gauge->read(units)},
        stays_at_mean || schedule.is_last(step) ? std::nullopt : std::optional(next_draw()),
        /*updates=*/true, was_drawn);
    weight.copy_(next);
    sums[0].copy_(now[0]);
    if (was_drawn) sums.slice(0, 1).lerp_(now.slice(0, 1), std::max(1 / step, 0.01));
    if (options.on_message && schedule.is_worth_telling(step))
      options.on_message(schedule.after(step, weight.item<double>()));
  }

  Tensor sd_of(const WeightPlace& place) const {
    const FlatWeights::Part& part = place.part();
    Tensor sd =
        (options.rows / weight.to(part.parameter.device()) * part.of(place.bucket->curvature) +
         std::pow(value_of(part.prior_sd), -2))
            .rsqrt();
    if (const auto row = place.traits.fixed_row) sd[*row].zero_();
    return sd;
  }

  NamedTensors whole_state() {
    NamedTensors all;
    std::int64_t number = 0;
    for (const auto& group : owner.param_groups()) {
      for (const Tensor& parameter : group.params()) {
        for (const auto& [name, tensor] : owner.state_of(parameter))
          all.emplace_back(detail::text(number, "_", name), tensor);
        ++number;
      }
    }
    return all;
  }

  VariationalAdam& owner;
  VariationalAdamOptions options;
  detail::WeightSchedule schedule;
  detail::WeightRule rule;
  detail::WeightBuckets buckets;
  std::unique_ptr<detail::ClippingGauge> gauge;

  Tensor taken = host_scalar(0);
  Tensor fresh_draws = host_scalar(0);
  Tensor weight;  // the divergence's, in the next step's draw
  Tensor sums;    // the last loops::WeightSums::pinned, and the running means of the other two
  Tensor units;   // the gauge's memory

  std::optional<std::int64_t> held;          // the draw that the parameters hold, or else the mean
  std::optional<std::int64_t> before_block;  // the one to go back to
  std::optional<std::int64_t> block_draw;    // the one that the gradients so far came from
  bool is_in_block = false;
  bool is_just_loaded = false;
};

VariationalAdam::VariationalAdam(const std::vector<Tensor>& parameters, double learning_rate,
                                 const VariationalAdamOptions& options)
    : VariationalAdam({torch::optim::OptimizerParamGroup(parameters)}, learning_rate, options) {}

VariationalAdam::VariationalAdam(const std::vector<torch::optim::OptimizerParamGroup>& groups,
                                 double learning_rate, const VariationalAdamOptions& options)
    : Optimizer(groups,
                std::make_unique<AdamWOptions>(AdamWOptions(learning_rate).weight_decay(0))),
      self_(std::make_unique<State>(*this, options)) {
  detail::require(learning_rate >= 0 && std::isfinite(learning_rate), "gvi::VariationalAdam",
                  "the learning rate", learning_rate, "at least 0");
  if (options.divergence.as<WassersteinDivergenceImpl>() != nullptr)
    detail::refuse(
        "gvi::VariationalAdam: the Wasserstein divergence is so flat in small variances that they "
        "would never settle; use another");
}

VariationalAdam::~VariationalAdam() = default;

void VariationalAdam::describe(const Tensor& parameter, const WeightTraits& traits) {
  if (self_->buckets.place_of(parameter).bucket != nullptr)
    detail::refuse("gvi::VariationalAdam::describe: the parameter is already in use");
  self_->buckets.place_of(parameter).traits = traits;
}

Tensor VariationalAdam::step(LossClosure closure) {
  self_->require_no_block("step()");
  Tensor loss;
  if (closure) {
    const torch::AutoGradMode graph(true);
    train();
    loss = closure();
  }
  const Outside outside;
  self_->step();
  return loss;
}

void VariationalAdam::train() {
  if (self_->held) return;
  const Outside outside;
  self_->read_means();
  self_->write(self_->next_draw());
}

void VariationalAdam::eval() {
  self_->require_no_block("eval()");
  if (!self_->held && !self_->is_just_loaded) return;
  const Outside outside;
  self_->read_means();
  self_->write(std::nullopt);
}

bool VariationalAdam::holds_draw() const { return self_->held.has_value(); }

void VariationalAdam::begin_draw() {
  State& self = *self_;
  self.require_no_block("draw()");
  const bool trains = torch::GradMode::is_enabled();
  const Outside outside;
  self.read_means();
  const std::int64_t next = self.next_draw();
  // A step has one draw. With no gradient from the last block, that block was not for training.
  const bool is_first = !self.block_draw;
  const bool goes_on =
      trains && !is_first && (self.buckets.has_gradient() || self.gauge->has_note());
  const std::int64_t draw = trains && (self.held || is_first) ? next
                            : goes_on ? self.block_draw.value_or(next)
                                      : -std::llround(value_of(self.fresh_draws) += 1);
  self.before_block = self.held;
  if (trains) self.block_draw = draw;
  self.write(draw);
  self.is_in_block = true;
}

void VariationalAdam::end_draw() {
  const Outside outside;
  if (std::exchange(self_->is_in_block, false)) self_->write(self_->before_block);
}

double VariationalAdam::divergence_weight() {
  const Outside outside;
  self_->adopt();
  return self_->weight.item<double>();
}

WeightPosterior VariationalAdam::posterior(const NamedTensors& parameters) {
  const Outside outside;
  self_->read_means();
  WeightPosterior result;
  for (const auto& [name, parameter] : parameters) {
    const WeightPlace& place = self_->buckets.place_of(parameter);
    if (place.bucket == nullptr || place.part().is_point()) continue;
    result.mean.emplace_back(name, place.part().of(place.bucket->mean).clone());
    result.sd.emplace_back(name, self_->sd_of(place));
  }
  return result;
}

NamedTensors VariationalAdam::state_of(const Tensor& parameter) {
  State& self = *self_;
  const Outside outside;
  if (self.buckets.empty() ||
      (self.buckets.place_of(parameter).bucket == nullptr && parameter.requires_grad()))
    self.adopt();
  const WeightPlace& place = self.buckets.place_of(parameter);
  if (place.bucket == nullptr) return {};
  const WeightBucket& bucket = *place.bucket;
  const FlatWeights::Part& part = place.part();
  NamedTensors all{{"step", bucket.steps},
                   {"steady_rate", bucket.steady_rate},
                   {"mean", part.of(bucket.mean)},
                   {"prior_mean", part.of(bucket.prior_mean)},
                   {"prior_sd", part.prior_sd},
                   {"curvature", part.of(bucket.curvature)},
                   {"exp_avg", part.of(bucket.first)},
                   {"exp_avg_sq", part.of(bucket.second)}};
  if (&part != self.buckets[0].parts.data()) return all;
  self.require_no_block("state_dict()");
  self.read_means();
  all.insert(all.end(), {{"run_steps", self.taken},
                         {"run_draws", self.fresh_draws},
                         {"run_weight", self.weight},
                         {"run_sums", self.sums},
                         {"run_units", self.units}});
  return all;
}

void VariationalAdam::state_changed() {
  const Outside outside;
  self_->block_draw.reset();
  self_->is_just_loaded = true;
  self_->write(std::nullopt);
}

void VariationalAdam::assign(const Tensor& parameter, const Tensor& variance, double prior_sd,
                             std::int64_t steps_taken) {
  eval();
  const Outside outside;
  State& self = *self_;
  self.read_means();
  const WeightPlace& place = self.buckets.place_of(parameter);
  if (place.bucket == nullptr || variance.numel() != parameter.numel()) detail::refuse_state();
  const FlatWeights::Part& part = place.part();
  if (!self.options.prior) {
    value_of(part.prior_sd) = prior_sd;
    part.of(place.bucket->prior_mean).zero_();
  }
  value_of(self.taken) = static_cast<double>(steps_taken);
  self.weight.copy_(
      self.schedule.weight(value_of(self.taken) + 1, self.sums[0], self.buckets.whole_size()));
  const Tensor gain =
      1 / variance.reshape(parameter.sizes()) - std::pow(value_of(part.prior_sd), -2);
  part.of(place.bucket->curvature)
      .copy_(gain * (self.weight.item<double>() / static_cast<double>(self.options.rows)));
}

std::vector<Tensor> VariationalAdam::probes() {
  const Outside outside;
  self_->adopt();
  return self_->gauge->probes();
}

void VariationalAdam::note_gradients() {
  if (self_->gauge) self_->gauge->note();
}

void VariationalAdam::save(torch::serialize::OutputArchive& archive) const {
  for (const auto& [name, tensor] : self_->whole_state())
    archive.write("state_" + name, tensor.clone(), /*is_buffer=*/true);
  for (std::size_t k = 0; k < param_groups().size(); ++k)
    archive.write(detail::text("rate_", k), param_groups()[k].options().get_lr());
}

void VariationalAdam::load(torch::serialize::InputArchive& archive) {
  const NamedTensors own = self_->whole_state();
  std::vector<Tensor> saved(own.size());
  for (std::size_t i = 0; i < own.size(); ++i) {
    if (!archive.try_read("state_" + own[i].first, saved[i], /*is_buffer=*/true))
      detail::refuse_state();
  }
  detail::copy_state(own, saved);
  for (std::size_t k = 0; k < param_groups().size(); ++k) {
    if (c10::IValue rate; archive.try_read(detail::text("rate_", k), rate))
      param_groups()[k].options().set_lr(rate.toDouble());
  }
  state_changed();
}

}  // namespace gvi
