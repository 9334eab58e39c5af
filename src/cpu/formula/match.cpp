#include "cpu/formula/match.hpp"

#include "pieces/family/gaussian_family.hpp"

namespace gvi::fused {

bool is_flat_float(const Tensor& tensor) {
  return tensor.is_cpu() && tensor.scalar_type() == torch::kFloat32 && tensor.is_contiguous();
}

Attempt<MeanField> match_family(const RandomTensor& block) {
  const auto* family = block->family().as<detail::GaussianFamily>();
  if (family == nullptr || family->mixing.defined())
    return Declined{"the family is not mean-field"};
  if (!is_flat_float(family->location) || !is_flat_float(family->log_variance))
    return not_flat_float;
  return MeanField{.mean = family->location, .log_variance = family->log_variance};
}

}  // namespace gvi::fused
