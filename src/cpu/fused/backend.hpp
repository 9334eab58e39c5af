#pragma once

#include "cpu/formula/match.hpp"

namespace gvi::fused {

/// The fast paths for the CPU. Its autograd nodes have first derivatives only.
class CpuBackend final : public detail::Backend {
 public:
  explicit CpuBackend(Observer observer = {}, const loops::Loops& loops = loops::best())
      : Backend(std::move(observer)), loops_(loops) {}

  Attempt<std::unique_ptr<detail::Step>> step(const detail::Route& route,
                                              const ObjectiveImpl& objective, const Data& data,
                                              const Tensor& weights,
                                              std::int64_t draws) const override;
  Attempt<Tensor> sampled(const detail::Route& route,
                          const std::function<Tensor(const Tensor&)>& draws_of,
                          const Tensor& x) const override;
  Attempt<Latent> tail(const BayesLinearImpl& hidden, const BayesLinearImpl& last,
                       const Tensor& h) const override;
  Attempt<Tensor> drawn_linear(const BayesLinearImpl& layer, const Tensor& h, std::int64_t draws,
                               bool rectify) const override;
  Attempt<detail::Activation> conditional(const detail::Conditional& layer) const override;
  Attempt<Tensor> loss(const Loss& loss, const Latent& output, const Tensor& y,
                       double weight) const override;
  Attempt<Tensor> divergence(std::span<const ObjectiveImpl::Block> blocks,
                             std::int64_t rows) const override;

 private:
  const loops::Loops& loops_;
};

}  // namespace gvi::fused
