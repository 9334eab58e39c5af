#pragma once

#include <c10/util/ScopeExit.h>
#include <torch/nn/modules/batchnorm.h>

#include <functional>

#include "base/numerics.hpp"

namespace gvi::detail {

/// A module's batch normalisations.
///
/// In training, one takes away whatever a draw of the weights adds to a channel's mean, so the data
/// puts no bound on that. Running statistics would let it through, and swamp the predictions. They
/// are therefore moved by the draw's effect on a batch of training rows.
class Norms {
 public:
  /// Of those that keep running statistics, the ones with these numbers.
  Norms(const torch::nn::Module& module, const std::vector<std::int64_t>& numbers) {
    std::vector<Norm> all;
    find(module, all);
    for (const std::int64_t number : numbers) norms_.push_back(all.at(number));
  }

  /// The numbers of those that are in training mode.
  static std::vector<std::int64_t> in_training(const torch::nn::Module& module) {
    std::vector<Norm> all;
    find(module, all);
    std::vector<std::int64_t> numbers;
    for (std::int64_t i = 0; i < std::ssize(all); ++i) {
      if (all[i].module->is_training()) numbers.push_back(i);
    }
    return numbers;
  }

  /// Each one's batch mean while `work` runs. Nothing in them changes.
  std::vector<Tensor> batch_means(const std::function<void()>& work) const {
    struct State {
      Tensor mean, variance, count;
      std::optional<double> momentum;
      bool training;
    };
    std::vector<State> other;
    other.reserve(norms_.size());
    for (const Norm& n : norms_)
      other.push_back({n.mean->clone(), n.variance->clone(), n.count->clone(), 1, true});
    const auto swap = [&] {
      for (std::size_t i = 0; i < norms_.size(); ++i) {
        const Norm& norm = norms_[i];
        std::swap(*norm.mean, other[i].mean);
        std::swap(*norm.variance, other[i].variance);
        std::swap(*norm.count, other[i].count);
        std::swap(norm.options->momentum(), other[i].momentum);
        norm.module->train(std::exchange(other[i].training, norm.module->is_training()));
      }
    };
    const torch::NoGradGuard no_grad;
    swap();
    const auto afterwards = c10::make_scope_exit(swap);
    work();
    std::vector<Tensor> means;
    means.reserve(norms_.size());
    for (const Norm& norm : norms_) means.push_back(*norm.mean);
    return means;
  }

  /// Running means also gather the shifts of the last few draws. This takes them out, by moving
  /// toward the `means` of a batch of `rows` as far as they differ from it beyond chance. That is
  /// the James-Stein rule. A second call changes nothing.
  void correct_means(const std::vector<Tensor>& means, std::int64_t rows) const {
    for (std::size_t i = 0; i < norms_.size(); ++i) {
      const Tensor running = norms_[i].mean->variable_data();  // a pending graph may have saved it
      const Tensor gap = means[i] - running;
      const Tensor excess =
          rows * (gap.square() / (*norms_[i].variance + norms_[i].options->eps())).mean();
      running.add_(gap * (1 - 1 / excess.clamp_min(1)));
    }
  }

  /// Runs `work` with the running means moved by `shifts`.
  void shifted(const std::vector<Tensor>& shifts, const std::function<void()>& work) const {
    std::vector<Tensor> other;
    other.reserve(norms_.size());
    for (std::size_t i = 0; i < norms_.size(); ++i)
      other.push_back(*norms_[i].mean + beside(*norms_[i].mean, shifts.at(i)));
    const auto swap = [&] {
      for (std::size_t i = 0; i < norms_.size(); ++i) std::swap(*norms_[i].mean, other[i]);
    };
    swap();
    const auto afterwards = c10::make_scope_exit(swap);
    work();
  }

 private:
  struct Norm {
    torch::nn::Module* module;
    torch::nn::BatchNormOptions* options;
    Tensor *mean, *variance, *count;
  };
  static void find(const torch::nn::Module& module, std::vector<Norm>& found) {
    const auto add = [&](auto* norm) {
      if (norm == nullptr || !norm->running_mean.defined() ||
          std::ranges::count(found, norm, &Norm::module) > 0)
        return;
      found.push_back({norm, &norm->options, &norm->running_mean, &norm->running_var,
                       &norm->num_batches_tracked});
    };
    for (const auto& child : module.children()) {
      add(child->as<torch::nn::BatchNorm1d>());
      add(child->as<torch::nn::BatchNorm2d>());
      add(child->as<torch::nn::BatchNorm3d>());
      find(*child, found);
    }
  }

  std::vector<Norm> norms_;
};

}  // namespace gvi::detail
