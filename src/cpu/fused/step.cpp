#include <algorithm>
#include <array>

#include "base/simd/normal.hpp"
#include "cpu/fused/backend.hpp"
#include "gvi/random.hpp"
#include "layers/nn/route.hpp"

namespace gvi::fused {
namespace {

/// A step of Linear-ReLU-Linear as loops over flat buffers, with no graph and no allocation.
class FusedStep final : public detail::Step {
 public:
  FusedStep(const ObjectiveImpl& objective, LossFormula loss,
            std::array<DivergenceFormula, 2> divergences, const Data& data, Tensor weights,
            Estimator estimator, std::int64_t draws, const loops::Loops& loops)
      : Step(detail::trainable_parameters(objective)),
        loops_(loops),
        likelihood_(objective.loss()->likelihood()),
        data_(data),
        weights_(std::move(weights)),
        estimator_(estimator),
        draws_(estimator == Estimator::weights ? draws : 1),
        inputs_(data.x.size(1)),
        outputs_(loss.mean.size(-1)),
        hidden_(divergences[1].posterior.mean.numel() / outputs_ - 1),
        loss_weight_(objective.options().loss_weight),
        loss_(std::move(loss)),
        divergences_(std::move(divergences)),
        values_(4 * outputs_ * chunk),
        draw_scratch_(outputs_ * (2 * loops::padded(hidden_ + 1) + chunk)),
        scratch_(loops::tail_scratch(chunk, inputs_, hidden_) / loops::widest_vector) {
    loss_.formula.bind(loss_.target, y_.data(), nullptr);
    if (weights_.defined()) loss_.formula.bind(loss_.weight, row_weights_.data(), nullptr);
    loss_.formula.bind(loss_.mean, values(0), values(1), {chunk});
    loss_.formula.bind(loss_.variance, values(2), values(3), {chunk});
    for (const auto& parameter : loss_.parameters) {
      loss_.formula.bind(parameter, gradient_of(parameter.tensor));
    }
    const auto all = objective.blocks();
    for (std::size_t i = 0; i < 2; ++i) {
      const MeanField& q = divergences_[i].posterior;
      blocks_[i] = q.block(gradient_of(q.mean), gradient_of(q.log_variance));
      block_weights_[i] = all[i].weight / static_cast<double>(objective.options().rows);
      bound(q.log_variance, -HUGE_VAL, divergences_[i].most_log_variance);
    }
  }

  detail::StepValue gradient(std::span<const std::int64_t> batch) override {
    loops::Tail tail{.inputs = inputs_,
                     .hidden = hidden_,
                     .first = blocks_[0],
                     .last = blocks_[1],
                     .x = data_.x.data_ptr<float>(),
                     .scratch = scratch_.front().values};
    const auto weight =
        static_cast<float>(loss_weight_ / static_cast<double>(std::ssize(batch) * draws_));
    const float* all_y = data_.y.data_ptr<float>();
    if (estimator_ != Estimator::moments) draw_noise(std::ssize(batch));
    detail::StepValue value;
    for (std::int64_t start = 0; start < std::ssize(batch); start += chunk) {
      const std::int64_t count = std::min(chunk, std::ssize(batch) - start);
      tail.chosen = batch.data() + start;
      for (std::int64_t i = 0; i < count; ++i) y_[i] = all_y[tail.chosen[i]];
      if (weights_.defined()) {
        const float* all = weights_.data_ptr<float>();
        for (std::int64_t i = 0; i < count; ++i) row_weights_[i] = all[tail.chosen[i]];
      }
      value.loss += estimator_ == Estimator::local ? by_local_draw(tail, start, count, weight)
                                                   : with_one_output(tail, count, weight);
    }
    for (std::size_t i = 0; i < 2; ++i) value.divergence += divergence(i);
    return value;
  }

  void project() override {
    if (likelihood_) likelihood_->project();
    for (const auto& [values, least, most] : bounds_) {
      for (float& value : values) value = std::min(std::max(value, least), most);
    }
  }

 private:
  /// Rows at a time, so that the scratch stays in cache.
  static constexpr std::int64_t chunk = loops::Draw::stride;

  struct Bounds {
    std::span<float> values;
    float least;
    float most;
  };

  /// Each part is [outputs, chunk]: the outputs' means, those means' gradient, their variances, and
  /// those variances' gradient.
  float* values(std::int64_t part) { return values_.data() + part * outputs_ * chunk; }

  void bound(const Tensor& tensor, double least, double most) {
    if (std::isinf(least) && std::isinf(most)) return;
    bounds_.push_back({std::span(tensor.data_ptr<float>(), tensor.numel()),
                       static_cast<float>(least), static_cast<float>(most)});
  }

  double divergence(std::size_t i) {
    if (divergence_factor > 1e-12)
      return divergences_[i].run(loops_, blocks_[i], block_weights_[i] * divergence_factor) /
             divergence_factor;
    return divergences_[i].run(loops_, divergences_[i].posterior.block(), block_weights_[i]);
  }

  /// The same draws as the tensor path takes.
  void draw_noise(std::int64_t rows) {
    const bool whole = estimator_ == Estimator::weights;
    hidden_noise_.resize(whole ? draws_ * blocks_[0].size : rows * hidden_);
    output_noise_.resize(whole ? draws_ * blocks_[1].size : rows * outputs_);
    for (std::vector<float>* noise : {&hidden_noise_, &output_noise_}) {
      loops::normal(detail::next_seed(), noise->data(), std::ssize(*noise), loops_.set);
    }
  }

  double with_one_output(const loops::Tail& tail, std::int64_t count, float weight) {
    const loops::Rows rows{.count = count,
                           .mean = values(0),
                           .variance = values(2),
                           .d_mean = values(1),
                           .d_variance = values(3)};
    if (estimator_ == Estimator::weights) {
      return loops_.weights_step(tail, {draws_, hidden_noise_.data(), output_noise_.data()}, rows,
                                 loss_.formula.program(), weight);
    }
    loops_.tail_forward(tail, rows);
    const double value = loops_.run_program(loss_.formula.program(), count, weight);
    loops_.tail_backward(tail, rows);
    return value;
  }

  double by_local_draw(const loops::Tail& tail, std::int64_t start, std::int64_t count,
                       float weight) {
    const loops::Draw draw{.rows = count,
                           .outputs = outputs_,
                           .hidden_noise = hidden_noise_.data() + start * hidden_,
                           .output_noise = output_noise_.data() + start * outputs_,
                           .f = values(0),
                           .d_f = values(1),
                           .scratch = draw_scratch_.data()};
    loops_.draw_forward(tail, draw);
    const double value = loops_.run_program(loss_.formula.program(), count, weight);
    loops_.draw_backward(tail, draw);
    return value;
  }

  /// Where a tensor's gradient goes. A frozen tensor's goes nowhere that the optimiser looks.
  float* gradient_of(const Tensor& tensor) {
    for (std::size_t i = 0; i < parameters.size(); ++i) {
      if (parameters[i].second.is_same(tensor)) return gradients[i].data_ptr<float>();
    }
    return discarded_.emplace_back(tensor.numel()).data();
  }

  const loops::Loops& loops_;
  Likelihood likelihood_;
  Data data_;
  Tensor weights_;
  Estimator estimator_;
  std::int64_t draws_;
  std::int64_t inputs_;
  std::int64_t outputs_;
  std::int64_t hidden_;
  double loss_weight_;
  LossFormula loss_;
  std::array<DivergenceFormula, 2> divergences_;
  std::array<loops::Block, 2> blocks_{};
  std::array<double, 2> block_weights_{};
  std::vector<Bounds> bounds_;
  std::vector<float> values_, draw_scratch_, hidden_noise_, output_noise_;
  std::array<float, chunk> y_{};
  std::array<float, chunk> row_weights_{};
  std::vector<loops::AlignedVector> scratch_;
  std::vector<std::vector<float>> discarded_;
};

}  // namespace

Attempt<std::unique_ptr<detail::Step>> CpuBackend::step(const detail::Route& route,
                                                        const ObjectiveImpl& objective,
                                                        const Data& data, const Tensor& weights,
                                                        std::int64_t draws) const {
  if (route.last == nullptr || route.stages.size() != 3) {
    return Declined{"the network is not a mean-field Linear-ReLU-Linear"};
  }
  GVI_TRY(tail, match_tail(*route.hidden, *route.last));
  if (!is_flat_float(data.x) || !is_flat_float(data.y)) return not_flat_float;
  if (data.x.dim() != 2 || data.x.size(1) != route.hidden->inputs() ||
      data.y.numel() != data.x.size(0)) {
    return Declined{"it takes one row of inputs and one target"};
  }
  const Estimator estimator = route.estimator;
  const std::int64_t outputs = route.last->outputs();
  if (estimator == Estimator::mean || (estimator == Estimator::local ? draws : outputs) != 1) {
    return Declined{"it takes one output, or one draw of the local estimator"};
  }
  GVI_TRY(loss, match_loss(objective.loss(), outputs, estimator == Estimator::moments,
                           weights.defined()));
  const auto blocks = objective.blocks();
  GVI_TRY(first, match_divergence(blocks[0]));
  GVI_TRY(second, match_divergence(blocks[1]));
  return std::make_unique<FusedStep>(objective, std::move(loss),
                                     std::array{std::move(first), std::move(second)}, data, weights,
                                     estimator, draws, loops_);
}

}  // namespace gvi::fused
