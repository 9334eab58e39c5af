#pragma once

#include <string>
#include <vector>

#include "gvi/models/model.hpp"
#include "prepare/extent.hpp"

/// Learns a shift and a scale for each column, and applies them. A constant column has scale 1.
namespace gvi::detail {

/// `method` is standard, trimmed, robust or none. NaN cells are left out. So are values outside
/// `extent`, if there is one, wherever a mean or an sd is taken.
Scaling learn_scaling(const Tensor& columns, const std::string& method,
                      const std::vector<std::string>& names, const Extent* extent = nullptr);

/// With an `extent`, its median stands in for each wild value.
Tensor scaled(const Tensor& columns, const Scaling& scaling, torch::ScalarType dtype,
              const Extent* extent = nullptr);

/// The targets that trimmed scaling kept in format 1: those within 50 interquartile ranges.
Extent quartile_extent(const Tensor& targets);

}  // namespace gvi::detail
