#pragma once

#include <optional>

#include "cpu/fused/formula.hpp"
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

/// A loss of one target, with the symbols that stand for its inputs.
struct LossFormula {
  Formula formula;
  Symbol mean;
  Symbol variance;  // undefined if the outputs are drawn
  Symbol target;
  Symbol weight;  // undefined if the rows have none
  std::vector<detail::Tape::Parameter> parameters;
};

/// One block's divergence, as a sum over its coordinates.
struct DivergenceFormula {
  /// Adds the gradient of `weight` times the divergence to the block's, and returns that product.
  double run(const loops::Loops& loops, const loops::Block& block, double weight);

  Formula formula;
  Symbol mean;
  Symbol log_variance;
  MeanField posterior;
  double most_log_variance;  // where projection stops
};

Attempt<MeanField> match_family(const RandomTensor& block);
/// Both blocks of a Linear-ReLU-Linear tail.
Attempt<std::pair<MeanField, MeanField>> match_tail(const BayesLinearImpl& hidden,
                                                    const BayesLinearImpl& last);
/// For a model with this many `outputs`, which are Gaussian if it has `moments`, and else drawn.
Attempt<LossFormula> match_loss(const Loss& loss, std::int64_t outputs, bool moments,
                                bool weighted = false);
Attempt<DivergenceFormula> match_divergence(const ObjectiveImpl::Block& block);
/// Whether one block's formula serves the other.
bool same_formula(const ObjectiveImpl::Block& a, const ObjectiveImpl::Block& b);

/// Declares `name` as the attempt's result, or returns its reason.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define GVI_TRY(name, attempt)                                                         \
  auto name##_attempt = attempt;                                                       \
  if (const auto* declined = std::get_if<Declined>(&name##_attempt)) return *declined; \
  [[maybe_unused]] auto& name = std::get<1>(name##_attempt)
// NOLINTEND(bugprone-macro-parentheses)

}  // namespace gvi::fused
