#pragma once

#include <span>

#include "inference/predict/rows.hpp"
#include "inference/problem/autograd_step.hpp"
#include "layers/nn/mode.hpp"

namespace gvi::detail {

/// A module's trainable parameters, less the spreads of its families.
NamedTensors sampled_parameters(const std::shared_ptr<torch::nn::Module>& module);

/// A network's energy. Its theta is sampled_parameters(), one after another.
///
/// A weight under an independent Gaussian prior is measured in that prior's sds from its mean. If
/// the sd is learned, that removes the funnel between it and its weights.
class Potential final : public Energy {
 public:
  /// While it lives, it holds the network in eval(), and writes to its and the loss's parameters.
  Potential(const Network& network, const Objective& objective, const Rows& data);

  /// The position when this was made. With `afresh`, each block is drawn anew with its mean and sd.
  Tensor start(bool afresh) const override;
  Epoch evaluate(std::span<const double> position, std::span<const std::int64_t> batch,
                 std::span<double> gradient) override;
  std::span<const double> theta() const override { return values_; }
  std::unique_ptr<Energy> copy() const override;

 private:
  /// One parameter's coordinates.
  struct Span {
    Tensor parameter;
    Tensor gradient;
    std::int64_t first = 0;
    std::int64_t size = 0;
    bool is_block = false;
    Prior by_autograd = {};
    const LearnedScalePriorImpl* learned = nullptr;
    std::int64_t scales = -1;  // the first coordinate of its log scales, unless they are frozen
  };

  void make_step();
  void add_span(const Tensor& parameter);
  void write(std::span<const double> position);
  double add_prior(const Span& span, std::span<double> gradient) const;

  Network network_;
  Objective objective_;
  Rows data_;
  ModeGuard evaluating_;
  double loss_factor_;
  std::unique_ptr<Step> step_;
  std::unique_ptr<AttachedGradients> attached_;
  std::vector<Span> spans_;
  // A value is centre + sd * its coordinate. Unless the sd is learned, it is the unit.
  std::vector<double> centre_, sd_, values_, start_;
};

}  // namespace gvi::detail
