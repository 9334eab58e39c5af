#pragma once

#include <filesystem>

#include "gvi/gvi.hpp"

/// Fashion-MNIST (Xiao, Rasul and Vollgraf 2017), and a small network for it.
namespace gvi::experiments {

/// Standardised images `[rows, 1, 28, 28]` and their labels. `part` is "train" or "t10k".
Data read_fashion(const std::filesystem::path& folder, const std::string& part, std::int64_t rows);
bool holds_fashion(const std::filesystem::path& folder);

/// Two strided convolutions and a residual block, all with BatchNorm. It knows nothing of gvi.
struct ResidualCnn : torch::nn::Module {
  explicit ResidualCnn(std::uint64_t seed);
  Tensor forward(const Tensor& x);

  torch::nn::Sequential stem, block;
  torch::nn::Linear head{32 * 7 * 7, 10};
};

}  // namespace gvi::experiments
