#pragma once

#include "gvi/train/optimiser.hpp"

namespace gvi::detail {

/// Rprop (Igel and Hüsken 2003), for gradients with no noise. Each coordinate's step grows while
/// its gradient keeps its sign, so the gradient's size, which for a kernel spans many orders, does
/// not matter.
class Rprop final : public Optimiser {
 public:
  explicit Rprop(const NamedTensors& parameters) {
    for (const auto& [name, parameter] : parameters)
      slots_.push_back({name, parameter.detach(), parameter.grad(), torch::zeros_like(parameter),
                        torch::ones_like(parameter)});
  }

  void update(double rate, std::int64_t /*step*/) override {
    for (const Slot& slot : slots_) {
      const Tensor sign = slot.gradient.sign();
      const Tensor agrees = sign * slot.last_sign;
      slot.stride.mul_(1 + agrees * (0.35 - 0.15 * agrees)).clamp_(1e-6, 30);  // by 1.2, 1 or 0.5
      slot.last_sign.copy_(sign.masked_fill_(agrees < 0, 0));
      slot.value.addcmul_(sign, slot.stride, -rate);
    }
  }

  void slow_down() {
    for (const Slot& slot : slots_) slot.stride.mul_(0.5);
  }

  NamedTensors state() const override {
    NamedTensors all;
    for (const Slot& slot : slots_) {
      all.emplace_back("rprop.sign." + slot.name, slot.last_sign);
      all.emplace_back("rprop.stride." + slot.name, slot.stride);
    }
    return all;
  }

 private:
  struct Slot {
    std::string name;
    Tensor value, gradient, last_sign, stride;  // the stride is in learning rates
  };

  std::vector<Slot> slots_;
};

}  // namespace gvi::detail
