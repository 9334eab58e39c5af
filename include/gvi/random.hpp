#pragma once

#include <ATen/core/Generator.h>

#include <optional>

#include "gvi/piece.hpp"

// gvi's random numbers. Inside a RandomScope they depend only on its seed and the order of calls.
namespace gvi {

namespace detail {
/// The seed of the next CPU draw in the innermost RandomScope, which must exist.
std::uint64_t next_seed();
/// The same, or with no scope a draw from LibTorch's generator.
std::uint64_t drawn_seed();
}  // namespace detail

/// While it lives, gvi's draws on this thread come from a generator of its own, and leave
/// LibTorch's global one alone. `fit` and `predict` open one. Scopes nest.
class RandomScope {
 public:
  /// With `on_cpu`, draws for other devices are made on the CPU too, so that they are the same.
  explicit RandomScope(std::uint64_t seed, bool on_cpu = false);
  ~RandomScope();
  RandomScope(const RandomScope&) = delete;
  RandomScope& operator=(const RandomScope&) = delete;

 private:
  friend Tensor normal(at::IntArrayRef shape, const torch::TensorOptions& options);

  friend std::uint64_t detail::next_seed();

  std::uint64_t seed_;
  bool on_cpu_;
  std::uint64_t calls_ = 0;
  std::optional<at::Generator> generator_;  // for devices other than the CPU
  RandomScope* outer_;
};

/// Standard normal draws from the innermost RandomScope, or else from LibTorch's generator.
Tensor normal(at::IntArrayRef shape, const torch::TensorOptions& options = {});

}  // namespace gvi
