#include "inference/posterior/stored.hpp"

#include <cstring>

#include "base/error.hpp"

namespace gvi::detail {

torch::ScalarType stored_dtype(const Tensor& tensor) {
  return tensor.scalar_type() == torch::kFloat32 ? torch::kFloat32 : torch::kFloat64;
}

StoredTensor store(const Tensor& tensor) {
  const Tensor values = tensor.detach().cpu().to(stored_dtype(tensor)).contiguous();
  return {.dtype = values.scalar_type() == torch::kFloat32 ? "F32" : "F64",
          .shape = values.sizes().vec(),
          .bytes = {static_cast<const char*>(values.data_ptr()), values.nbytes()}};
}

Tensor restore(const StoredTensor& stored) {
  if (stored.bytes.empty() && stored.shape.size() > 2) refuse("a tensor is empty");
  const Tensor tensor =
      torch::empty(stored.shape, stored.dtype == "F32" ? torch::kFloat32 : torch::kFloat64);
  if (!stored.bytes.empty())
    std::memcpy(tensor.data_ptr(), stored.bytes.data(), stored.bytes.size());
  return tensor;
}

}  // namespace gvi::detail
