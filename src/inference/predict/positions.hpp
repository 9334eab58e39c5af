#pragma once

#include "gvi/nn/forward.hpp"

namespace gvi::detail {

/// Where a network predicts for each time step or pixel of a row. A loss sees each as a row.
struct Positions {
  /// From one run of the network. `outputs` and `targets` are what one position has. `y` may be
  /// undefined, and `output_dim` is as in FitOptions.
  static Positions of(const Network& network, const Tensor& x, const Tensor& y,
                      std::int64_t outputs, std::int64_t targets, std::int64_t output_dim);

  /// From `[draws, rows, all outputs]` to `[draws, rows * count, outputs]`.
  Latent as_rows(const Latent& latent) const;
  /// The user's targets as `[rows, count * targets]`, one position after another.
  Tensor in_order(const Tensor& y) const;

  std::int64_t count = 1;
  bool outputs_first = false;  // as in [rows, classes, height, width]
};

}  // namespace gvi::detail
