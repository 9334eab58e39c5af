#pragma once

#include "cpu/formula/formula.hpp"
#include "gvi/nn/linear.hpp"
#include "layers/backend.hpp"
#include "pieces/family/gaussian_family.hpp"

/// Turns pieces into what the vector loops take, or says why it cannot.
namespace gvi::fused {

using detail::Attempt;
using detail::Declined;

/// Contiguous float32 on the CPU.
inline bool is_flat_float(const Tensor& tensor) {
  return tensor.is_cpu() && tensor.scalar_type() == torch::kFloat32 && tensor.is_contiguous();
}

constexpr Declined not_flat_float{"it takes contiguous float32 on the CPU"};
/// The plain path then says why.
constexpr Declined not_finite{"its value is not finite"};

struct MeanField {
  Tensor mean;
  Tensor log_variance;

  loops::Block block(float* d_mean = nullptr, float* d_log_variance = nullptr) const {
    return {.size = mean.numel(),
            .mean = mean.data_ptr<float>(),
            .log_variance = log_variance.data_ptr<float>(),
            .d_mean = d_mean,
            .d_log_variance = d_log_variance};
  }
};

inline Attempt<MeanField> match_family(const RandomTensor& block) {
  const auto* family = block->family().as<detail::GaussianFamily>();
  if (family == nullptr || family->mixing.defined())
    return Declined{"the family is not mean-field"};
  if (!is_flat_float(family->location) || !is_flat_float(family->log_variance))
    return not_flat_float;
  return MeanField{.mean = family->location, .log_variance = family->log_variance};
}

/// Declares `name` as the attempt's result, or returns its reason.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define GVI_TRY(name, attempt)                                                         \
  auto name##_attempt = attempt;                                                       \
  if (const auto* declined = std::get_if<Declined>(&name##_attempt)) return *declined; \
  [[maybe_unused]] auto& name = std::get<1>(name##_attempt)
// NOLINTEND(bugprone-macro-parentheses)

}  // namespace gvi::fused
