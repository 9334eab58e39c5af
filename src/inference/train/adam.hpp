#pragma once

#include <cstdint>
#include <vector>

#include "inference/train/step.hpp"

namespace gvi::detail {

/// Adam (Kingma and Ba 2015) with LibTorch's defaults. torch::optim::Adam's dispatch alone costs
/// several fused steps, and its state is awkward to snapshot.
class Adam {
 public:
  explicit Adam(const Step& step);

  /// Takes update number `count`, from 1, and zeroes the gradients.
  void update(double rate, std::int64_t count);
  /// The first and second moments of each parameter, live.
  std::vector<Tensor> moments() const;

 private:
  struct Slot {
    Tensor value, gradient, first, second;
    bool plain;
  };
  std::vector<Slot> slots_;
};

}  // namespace gvi::detail
