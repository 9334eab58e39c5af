#include "cpu/fused/step.hpp"

#include <algorithm>
#include <array>

#include "cpu/fused/match.hpp"
#include "gvi/random.hpp"
#include "pieces/divergence/domain.hpp"

namespace gvi::fused {
namespace {

class FusedStep final : public detail::Step {
 public:
  FusedStep(const ObjectiveImpl& objective, const MatchedLoss& loss,
            const std::array<MatchedDivergence, 2>& divergences, const Data& data,
            std::int64_t weight_draws, const loops::Loops& table)
      : Step(objective.parameters()),
        table_(table),
        data_(data),
        inputs_(data.x.size(1)),
        loss_(loss.spec),
        weight_draws_(weight_draws),
        head_(loss.head),
        outputs_(objective.loss()->likelihood()->outputs()),
        noise_floor_(static_cast<float>(objective.loss()->likelihood()->noise_floor())),
        least_log_noise_(2 * std::log(noise_floor_)) {
    if (head_ == Head::gaussian) {
      log_noise_ = loss.log_noise.data_ptr<float>();
      d_log_noise_ = gradient_of(loss.log_noise);
    }
    const auto all = objective.blocks();
    for (std::size_t i = 0; i < 2; ++i) {
      const auto& [spec, posterior] = divergences[i];
      const double ratio = detail::projected_ratio(all[i].divergence->variance_limit());
      layers_[i] = {.block = posterior.block(gradient_of(posterior.mean),
                                             gradient_of(posterior.log_variance)),
                    .divergence = spec,
                    .log_variance = posterior.log_variance.data_ptr<float>(),
                    .most_log_variance =
                        static_cast<float>(2 * std::log(spec.prior_scale) + std::log(ratio))};
    }
    hidden_ = layers_[1].block.size / outputs_ - 1;
    values_.resize(4 * outputs_ * piece);
    draw_scratch_.resize(outputs_ * (2 * loops::padded(hidden_ + 1) + piece));
    x_.resize(piece * inputs_);
    // Vectors that straddle cache lines are slow, and LibTorch aligns its buffers.
    scratch_ = torch::empty({loops::tail_scratch(piece, inputs_, hidden_)}, torch::kFloat32);
  }

  detail::StepValue gradient(std::span<const std::int64_t> batch) override {
    const loops::Tail tail{.inputs = inputs_,
                           .hidden = hidden_,
                           .first = layers_[0].block,
                           .last = layers_[1].block,
                           .x = x_.data(),
                           .scratch = scratch_.data_ptr<float>()};
    loops::Loss loss = loss_;
    loss.weight /=
        static_cast<double>(std::ssize(batch) * std::max<std::int64_t>(weight_draws_, 1));
    const float* all_x = data_.x.data_ptr<float>();
    const float* all_y = data_.y.data_ptr<float>();
    detail::StepValue value;
    if (head_ != Head::gaussian || weight_draws_ > 0) {  // the same draws as the tensor path takes
      hidden_noise_.resize(weight_draws_ > 0 ? weight_draws_ * tail.first.size
                                             : std::ssize(batch) * hidden_);
      output_noise_.resize(weight_draws_ > 0 ? weight_draws_ * tail.last.size
                                             : std::ssize(batch) * outputs_);
      table_.normal(detail::next_seed(), hidden_noise_.data(), std::ssize(hidden_noise_));
      table_.normal(detail::next_seed(), output_noise_.data(), std::ssize(output_noise_));
    }
    for (std::int64_t start = 0; start < std::ssize(batch); start += piece) {
      const std::int64_t count = std::min(piece, std::ssize(batch) - start);
      for (std::int64_t i = 0; i < count; ++i) {
        std::copy_n(all_x + batch[start + i] * inputs_, inputs_, x_.data() + i * inputs_);
        y_[i] = all_y[batch[start + i]];
      }
      value.loss += head_ == Head::gaussian ? with_gaussian_noise(tail, loss, count)
                                            : by_draw(tail, loss, start, count);
    }
    for (const Layer& layer : layers_) {
      value.divergence += table_.divergence(layer.divergence, layer.block);
    }
    return value;
  }

  void project() override {
    if (log_noise_ != nullptr) *log_noise_ = std::max(*log_noise_, least_log_noise_);
    for (const Layer& layer : layers_) {
      const float most = layer.most_log_variance;
      if (std::isinf(most)) continue;
      std::transform(layer.log_variance, layer.log_variance + layer.block.size, layer.log_variance,
                     [most](float s) { return std::min(s, most); });
    }
  }

 private:
  static constexpr std::int64_t piece =
      loops::Draw::stride;  // rows at a time, so that the scratch stays in cache

  struct Layer {
    loops::Block block;
    loops::Divergence divergence;
    float* log_variance;
    float most_log_variance;
  };

  double with_gaussian_noise(const loops::Tail& tail, const loops::Loss& loss, std::int64_t count) {
    float* v = values_.data();
    const loops::Rows rows{count, v, v + piece, v + 2 * piece, v + 3 * piece};
    if (weight_draws_ > 0) {
      return table_.weights_step(tail, {weight_draws_, hidden_noise_.data(), output_noise_.data()},
                                 loss, rows, y_.data(), *log_noise_, d_log_noise_);
    }
    table_.tail_forward(tail, rows);
    const double value = table_.loss(loss, rows, y_.data(), *log_noise_, d_log_noise_);
    table_.tail_backward(tail, rows);
    return value;
  }

  double by_draw(const loops::Tail& tail, const loops::Loss& loss, std::int64_t start,
                 std::int64_t count) {
    const loops::Draw draw{.rows = count,
                           .outputs = outputs_,
                           .hidden_noise = hidden_noise_.data() + start * hidden_,
                           .output_noise = output_noise_.data() + start * outputs_,
                           .f = values_.data(),
                           .d_f = values_.data() + outputs_ * piece,
                           .scratch = draw_scratch_.data()};
    table_.draw_forward(tail, draw);
    const double value = head_ == Head::categorical
                             ? table_.categorical_loss(loss, draw, y_.data())
                             : table_.heteroscedastic_loss(loss, draw, y_.data(), noise_floor_);
    table_.draw_backward(tail, draw);
    return value;
  }

  /// Where a tensor's gradient goes. A frozen tensor's goes nowhere that Adam looks.
  float* gradient_of(const Tensor& tensor) {
    for (std::size_t i = 0; i < parameters.size(); ++i) {
      if (parameters[i].is_same(tensor)) return gradients[i].data_ptr<float>();
    }
    return discarded_.emplace_back(tensor.numel()).data();
  }

  std::vector<std::vector<float>> discarded_;
  const loops::Loops& table_;
  Data data_;
  std::int64_t inputs_;
  std::int64_t hidden_ = 0;
  loops::Loss loss_;
  std::int64_t weight_draws_;  // 0 unless the estimator is `weights`
  Head head_;
  std::int64_t outputs_;
  float* log_noise_ = nullptr;
  float* d_log_noise_ = nullptr;
  float noise_floor_;
  float least_log_noise_;
  std::array<Layer, 2> layers_{};
  std::vector<float> x_, values_, draw_scratch_, hidden_noise_, output_noise_;
  std::array<float, piece> y_{};
  Tensor scratch_;
};

}  // namespace

std::unique_ptr<detail::Step> make_step(const detail::Route& route, const ObjectiveImpl& objective,
                                        const Data& data, std::int64_t draws,
                                        const loops::Loops& table) {
  if (route.last == nullptr || route.stages.size() != 3 ||
      !match_tail(*route.hidden, *route.last) || !is_plain(data.x) || !is_plain(data.y) ||
      data.x.dim() != 2 || data.x.size(1) != route.hidden->inputs() ||
      data.y.numel() != data.x.size(0)) {
    return nullptr;
  }
  const auto blocks = objective.blocks();
  const auto loss = match_loss(objective.loss(), objective.options());
  const auto first = match_divergence(blocks[0], objective.options());
  const auto second = match_divergence(blocks[1], objective.options());
  if (!loss || !first || !second) return nullptr;
  const bool suits =
      loss->head == Head::gaussian
          ? route.estimator == Estimator::moments || route.estimator == Estimator::weights
          : route.estimator == Estimator::local && draws == 1;
  if (!suits || route.last->outputs() != objective.loss()->likelihood()->outputs()) return nullptr;
  return std::make_unique<FusedStep>(objective, *loss, std::array{*first, *second}, data,
                                     route.estimator == Estimator::weights ? draws : 0, table);
}

}  // namespace gvi::fused
