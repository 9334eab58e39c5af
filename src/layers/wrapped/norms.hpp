#pragma once

#include <torch/nn/modules/batchnorm.h>

#include <functional>

#include "gvi/piece.hpp"

namespace gvi::detail {

/// A module's batch normalisations.
///
/// In training, one takes away whatever a draw of the weights adds to a channel's mean, so the data
/// puts no bound on that. Running statistics would let it through, and swamp the predictions. They
/// are therefore moved by the draw's effect on a batch of training rows.
class Norms {
 public:
  /// Of those that keep running statistics, the ones with these numbers.
  Norms(const torch::nn::Module& module, const std::vector<std::int64_t>& numbers);
  /// The numbers of those that are in training mode.
  static std::vector<std::int64_t> in_training(const torch::nn::Module& module);

  /// Each one's batch mean while `work` runs. Nothing in them changes.
  std::vector<Tensor> batch_means(const std::function<void()>& work) const;
  /// Running means also gather the shifts of the last few draws. This takes them out, by moving
  /// toward the `means` of a batch of `rows` as far as they differ from it beyond chance.
  void mend(const std::vector<Tensor>& means, std::int64_t rows) const;
  /// Runs `work` with the running means moved by `shifts`.
  void shifted(const std::vector<Tensor>& shifts, const std::function<void()>& work) const;

 private:
  struct Norm {
    torch::nn::Module* module;
    torch::nn::BatchNormOptions* options;
    Tensor *mean, *variance, *count;
  };
  static void find(const torch::nn::Module& module, std::vector<Norm>& found);

  std::vector<Norm> norms_;
};

}  // namespace gvi::detail
