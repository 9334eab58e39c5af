#pragma once

#include <torch/autograd.h>

/// What the fused autograd nodes share.
namespace gvi::fused {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

/// Throws if a backward pass is itself being recorded.
inline void refuse_second_derivatives() {
  TORCH_CHECK(!torch::GradMode::is_enabled(),
              "gvi: the fast path has no second derivatives; set fused = false in the options");
}

}  // namespace gvi::fused
