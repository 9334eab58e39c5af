#pragma once

#include <memory>

#include "inference/train/step.hpp"
#include "layers/nn/route.hpp"

namespace gvi::fused {

/// A whole training step as loops over flat buffers, with no graph and no allocation. Null unless
/// the network is exactly Linear-ReLU-Linear and every piece has a kernel: Gaussian noise under
/// `moments` or `weights`, or heteroscedastic noise or classes under `local` with one draw.
std::unique_ptr<detail::Step> make_step(const detail::Route& route, const ObjectiveImpl& objective,
                                        const Data& data, std::int64_t draws,
                                        const loops::Loops& table = loops::best());

}  // namespace gvi::fused
