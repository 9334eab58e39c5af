#pragma once

#include <optional>

#include "cpu/formula/formula.hpp"
#include "gvi/nn/linear.hpp"
#include "layers/backend.hpp"

/// Turns pieces into what the vector loops take, or says why it cannot.
namespace gvi::fused {

using detail::Attempt;
using detail::Declined;

/// Contiguous float32 on the CPU.
bool is_flat_float(const Tensor& tensor);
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

Attempt<MeanField> match_family(const RandomTensor& block);

/// Declares `name` as the attempt's result, or returns its reason.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define GVI_TRY(name, attempt)                                                         \
  auto name##_attempt = attempt;                                                       \
  if (const auto* declined = std::get_if<Declined>(&name##_attempt)) return *declined; \
  [[maybe_unused]] auto& name = std::get<1>(name##_attempt)
// NOLINTEND(bugprone-macro-parentheses)

}  // namespace gvi::fused
