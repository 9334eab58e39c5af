#pragma once

#include <torch/autograd.h>

#include "cpu/loops/loops.hpp"

/// What the fused autograd nodes share.
namespace gvi::fused {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

/// Throws if a backward pass is itself being recorded.
inline void refuse_second_derivatives() {
  TORCH_CHECK(!torch::GradMode::is_enabled(),
              "gvi: the fast path has no second derivatives; set fused = false in the options");
}

/// Lets a backward pass use the loops that its forward pass did.
inline void save_instruction_set(AutogradContext* context, loops::InstructionSet set) {
  context->saved_data["set"] = static_cast<std::int64_t>(set);
}

inline const loops::Loops& saved_loops(AutogradContext* context) {
  return loops::loops_for(static_cast<loops::InstructionSet>(context->saved_data["set"].toInt()));
}

}  // namespace gvi::fused
