#pragma once

#include "gvi/random.hpp"

namespace gvi::experiments {

struct Contaminated {
  Tensor y;
  Tensor planted;  // true where the target was changed
};

/// Changes each target with probability `share`. One-sided: it rises by 3 to 8 of the clean sd.
/// Heavy-tailed: it gets Cauchy noise whose scale is that sd.
inline Contaminated contaminate(const Tensor& y, double share, std::uint64_t seed,
                                bool heavy_tailed = false) {
  const RandomScope scope(seed);
  const auto draw = [&] { return normal(y.sizes(), y.options()); };
  const Tensor planted = torch::special_ndtr(draw()) < share;
  const Tensor z = draw();
  const Tensor size = heavy_tailed ? z / draw() : 3 + 5 * torch::special_ndtr(z);
  return {.y = torch::where(planted, y + size * y.std(), y), .planted = planted};
}

}  // namespace gvi::experiments
