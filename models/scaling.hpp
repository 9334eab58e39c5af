#pragma once

#include <string>
#include <vector>

#include "gvi/models/model.hpp"

namespace gvi::detail {

/// `method` is standard, trimmed, robust or none. NaN cells are left out.
Scaling learn_scaling(const Tensor& columns, const std::string& method,
                      const std::vector<std::string>& names);

Tensor scaled(const Tensor& columns, const Scaling& scaling, torch::ScalarType dtype);

}  // namespace gvi::detail
