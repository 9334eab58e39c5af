#pragma once

#include "gvi/train/fit.hpp"

// What a fit asks in choosing natural gradients for itself. The rule is in gvi/train/natural.hpp.
namespace gvi::detail {

/// How a fit steps, as far as its default length and batches depend on that.
enum class Stepping : std::uint8_t {
  ordinary,
  natural,  ///< Natural gradients on a stack of GP layers, or on one linear layer.
  exact,    ///< The same, for an objective with no draws.
};

/// Whether the network is only GP layers, of the built-in full-covariance family.
bool is_gp_stack(const Network& network);
/// Whether it is one linear layer of that family.
bool is_full_linear(const Network& network);
/// With Adam for the other blocks. In a deep GP, their natural steps cost more than they gain.
OptimiserFactory natural_for_last_block();
bool is_natural(const OptimiserFactory& factory);

}  // namespace gvi::detail
