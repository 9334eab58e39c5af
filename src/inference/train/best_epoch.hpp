#pragma once

#include <algorithm>
#include <vector>

#include "layers/step.hpp"

namespace gvi::detail {

/// Follows the validation score, and keeps the weights of the epoch that had the lowest. All that
/// it remembers is in state(), so checkpoints and retries cover it.
class BestEpoch {
 public:
  BestEpoch(const Step& step, std::int64_t epochs)
      : scores_(torch::zeros({epochs}, torch::kFloat64)) {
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

  /// The best of the first `epochs`, counted from 1.
  std::int64_t best(std::int64_t epochs) const {
    return std::ranges::min_element(scores(epochs)) - scores(epochs).begin() + 1;
  }

  void record(std::int64_t epoch, double score) {
    scores_.data_ptr<double>()[epoch - 1] = std::isfinite(score) ? score : 1e300;
    if (best(epoch) != epoch) return;
    for (std::size_t i = 0; i < live_.size(); ++i) kept_[i].second.copy_(live_[i]);
  }

  void restore_weights() const {
    for (std::size_t i = 0; i < live_.size(); ++i) live_[i].copy_(kept_[i].second);
  }

 private:
  Tensor scores_;
  std::vector<Tensor> live_;
  NamedTensors kept_;
};

}  // namespace gvi::detail
