#include "cpu/loops/loops.hpp"
#include "gvi/train/optimiser.hpp"

namespace gvi {
namespace {

/// torch::optim::Adam's dispatch alone would cost several fused steps.
class Adam final : public Optimiser {
 public:
  explicit Adam(const NamedTensors& parameters) {
    for (const auto& [name, parameter] : parameters) {
      const Tensor value = parameter.detach();
      Slot& slot = slots_.emplace_back(
          Slot{name, value, parameter.grad(), torch::zeros_like(value), torch::zeros_like(value)});
      if (!value.is_cpu() || !value.is_contiguous()) continue;
      if (value.scalar_type() == torch::kFloat32) slot.use<float>(loops::best().adam);
      if (value.scalar_type() == torch::kFloat64) slot.use<double>(loops::best().adam_float64);
    }
  }

  void update(double rate, std::int64_t step) override {
    constexpr double beta1 = 0.9;
    constexpr double beta2 = 0.999;
    const double correction = std::sqrt(1 - std::pow(beta2, step));
    const loops::AdamUpdate update{.rate = rate * correction / (1 - std::pow(beta1, step)),
                                   .epsilon = 1e-8 * correction,
                                   .beta1 = beta1,
                                   .beta2 = beta2};
    for (const Slot& slot : slots_) {
      if (slot.loop) {
        slot.loop(update);
      } else {
        slot.first.lerp_(slot.gradient, 1 - beta1);
        slot.second.mul_(beta2).addcmul_(slot.gradient, slot.gradient, 1 - beta2);
        slot.value.addcdiv_(slot.first, slot.second.sqrt().add_(update.epsilon), -update.rate);
      }
    }
  }

  NamedTensors state() const override {
    NamedTensors all;
    for (const Slot& slot : slots_) {
      all.emplace_back("adam.first." + slot.name, slot.first);
      all.emplace_back("adam.second." + slot.name, slot.second);
    }
    return all;
  }

 private:
  struct Slot {
    template <class T>
    void use(auto vector_loop) {
      loop = [vector_loop, size = value.numel(), x = value.data_ptr<T>(),
              g = gradient.data_ptr<T>(), m = first.data_ptr<T>(), v = second.data_ptr<T>()](
                 const loops::AdamUpdate& update) { vector_loop(update, size, x, g, m, v); };
    }

    std::string name;
    Tensor value, gradient, first, second;
    std::function<void(const loops::AdamUpdate&)> loop = {};  // if there is one for these tensors
  };

  std::vector<Slot> slots_;
};

}  // namespace

OptimiserFactory adam() {
  return [](const OptimiserSetup& setup) { return std::make_unique<Adam>(setup.parameters); };
}

}  // namespace gvi
