#pragma once

#include "cpu/formula/divergence_formula.hpp"
#include "cpu/stage/gradients.hpp"
#include "pieces/divergence/domain.hpp"

namespace gvi::fused {

/// One block's part in a fused step: by its formula if it has one, and else under autograd.
class DivergenceStage {
 public:
  /// `gradients` must outlive it.
  DivergenceStage(ObjectiveImpl::Block block, const MeanField& posterior,
                  const ObjectiveOptions& options, std::optional<DivergenceFormula> formula,
                  Gradients& gradients)
      : block_(std::move(block)),
        posterior_(posterior),
        weight_(block_.weight / static_cast<double>(options.rows)),
        draws_(options.divergence_draws),
        formula_(std::move(formula)),
        gradients_(gradients),
        pointers_(gradients.of(posterior)),
        bounded_(std::isfinite(block_.divergence->variance_limit())) {
    const auto prior = bounded_ ? fixed_gaussian_prior(block_.tensor) : std::nullopt;
    if (!prior) return;
    const double ratio = detail::projected_ratio(block_.divergence->variance_limit());
    most_log_variance_ = (2 * prior->log_scale + std::log(ratio)).to(torch::kFloat32).contiguous();
  }

  /// Returns the weighted divergence over the rows, and adds `factor` times its gradient.
  double run(const loops::Loops& loops, double factor) {
    if (!formula_) {
      const torch::AutoGradMode graph(true);
      const Tensor value = block_.divergence->forward(Pair(block_.tensor, draws_), block_.name);
      gradients_.add(value, torch::scalar_tensor(weight_ * factor, value.options()));
      return weight_ * value.item<double>();
    }
    if (factor > 1e-12) return formula_->run(loops, pointers_, weight_ * factor) / factor;
    return formula_->run(loops, posterior_.block(), weight_);
  }

  void project() {
    if (!bounded_) return;
    if (!most_log_variance_.defined()) return block_.divergence->project(block_.tensor);
    auto* values = posterior_.log_variance.data_ptr<float>();
    const float* most = most_log_variance_.data_ptr<float>();
    for (std::int64_t i = 0; i < pointers_.size; ++i) values[i] = std::min(values[i], most[i]);
  }

 private:
  ObjectiveImpl::Block block_;
  MeanField posterior_;
  double weight_;
  std::int64_t draws_;
  std::optional<DivergenceFormula> formula_;
  Gradients& gradients_;
  loops::Block pointers_;
  bool bounded_;
  Tensor most_log_variance_;  // for each coordinate; undefined if the divergence must project
};

}  // namespace gvi::fused
