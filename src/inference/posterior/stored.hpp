#pragma once

#include "gvi/piece.hpp"
#include "table/io/archive.hpp"

/// Tensors as gvi's safetensors files hold them.
namespace gvi::detail {

/// Whatever is not float32 is stored as float64.
torch::ScalarType stored_dtype(const Tensor& tensor);
StoredTensor store(const Tensor& tensor);
Tensor restore(const StoredTensor& stored);

}  // namespace gvi::detail
