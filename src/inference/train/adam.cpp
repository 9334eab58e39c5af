#include "inference/train/adam.hpp"

#include "cpu/fused/match.hpp"

namespace gvi::detail {

Adam::Adam(const Step& step) {
  for (std::size_t i = 0; i < step.parameters.size(); ++i) {
    const Tensor value = step.parameters[i].detach();
    slots_.push_back({.value = value,
                      .gradient = step.gradients[i],
                      .first = torch::zeros_like(value),
                      .second = torch::zeros_like(value),
                      .plain = fused::is_plain(value)});
  }
}

void Adam::update(double rate, std::int64_t count) {
  constexpr double beta1 = 0.9;
  constexpr double beta2 = 0.999;
  constexpr double epsilon = 1e-8;
  const double correction = std::sqrt(1 - std::pow(beta2, count));
  const double size = rate * correction / (1 - std::pow(beta1, count));

  const loops::AdamUpdate update{.rate = static_cast<float>(size),
                                 .epsilon = static_cast<float>(epsilon * correction),
                                 .beta1 = beta1,
                                 .beta2 = beta2};
  const auto kernel = loops::best().adam;
  for (auto& [value, gradient, first, second, plain] : slots_) {
    if (plain) {
      const auto data = [](const Tensor& t) { return static_cast<float*>(t.data_ptr()); };
      kernel(update, value.numel(), data(value), data(gradient), data(first), data(second));
    } else {
      const Tensor steps = torch::full({}, count, value.options().dtype(torch::kFloat32));
      at::_fused_adam_(value, gradient, first, second, {}, steps, rate, beta1, beta2, 0, epsilon,
                       false, false);
      gradient.zero_();
    }
  }
}

std::vector<Tensor> Adam::moments() const {
  std::vector<Tensor> all;
  for (const Slot& slot : slots_) all.insert(all.end(), {slot.first, slot.second});
  return all;
}

}  // namespace gvi::detail
