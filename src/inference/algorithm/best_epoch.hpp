#pragma once

#include <algorithm>
#include <vector>

#include "gvi/train/fit.hpp"
#include "layers/step.hpp"

namespace gvi::detail {

/// Follows the validation score, and keeps the weights of the epoch that had the lowest. All that
/// it remembers is in state(), so checkpoints and retries cover it.
class BestEpoch {
 public:
  static constexpr double failed = 1e300;  // stands for a score that is not finite

  /// Epochs compete only once the divergence has its final weight, since earlier ones fit another
  /// posterior.
  BestEpoch(const Step& step, std::int64_t epochs, const Schedule& divergence_schedule)
      : scores_(torch::zeros({epochs}, torch::kFloat64)), first_(epochs) {
    const double last = divergence_schedule(1);
    const auto is_settled = [&](std::int64_t epoch) {
      const double progress = static_cast<double>(epoch) / static_cast<double>(epochs);
      return std::abs(divergence_schedule(progress) - last) <= 0.01 * last;
    };
    while (first_ > 1 && is_settled(first_ - 1)) --first_;
    for (const NamedTensors& tensors : {step.parameters, step.buffers}) {
      for (const auto& [name, tensor] : tensors) {
        live_.push_back(tensor.detach());
        kept_.emplace_back("best." + name, tensor.detach().clone());
      }
    }
  }

  NamedTensors state() const {
    NamedTensors all = kept_;
    all.emplace_back("validation", scores_);
    return all;
  }

  /// The scores of the first `epochs`.
  std::span<const double> scores(std::int64_t epochs) const {
    return {scores_.data_ptr<double>(), static_cast<std::size_t>(epochs)};
  }

  /// The best of the first `epochs`, counted from 1. While no score counts, it is the last.
  std::int64_t best(std::int64_t epochs) const {
    if (epochs < first_) return epochs;
    const std::span competing = scores(epochs).subspan(first_ - 1);
    const auto lowest = std::ranges::min_element(competing);
    return *lowest == failed ? epochs : lowest - competing.begin() + first_;
  }

  void record(std::int64_t epoch, double score) {
    scores_.data_ptr<double>()[epoch - 1] = std::isfinite(score) ? score : failed;
    if (best(epoch) != epoch) return;
    for (std::size_t i = 0; i < live_.size(); ++i) kept_[i].second.copy_(live_[i]);
  }

  void restore_weights() const {
    for (std::size_t i = 0; i < live_.size(); ++i) live_[i].copy_(kept_[i].second);
  }

 private:
  Tensor scores_;
  std::int64_t first_;
  std::vector<Tensor> live_;
  NamedTensors kept_;
};

}  // namespace gvi::detail
