#pragma once

#include <optional>

#include "cpu/loops/loops.hpp"
#include "gvi/nn/linear.hpp"
#include "gvi/objective.hpp"

/// Decides which pieces have kernels. Everything else takes the plain tensor path.
namespace gvi::fused {

/// Contiguous float32 on the CPU.
bool is_plain(const Tensor& tensor);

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

enum class Head : std::uint8_t { gaussian, heteroscedastic, categorical };

struct MatchedLoss {
  loops::Loss spec;  // weighted for one row
  Head head;
  Tensor log_noise;  // for the Gaussian head
};

struct MatchedDivergence {
  loops::Divergence spec;
  MeanField posterior;
};

std::optional<MeanField> match_family(const RandomTensor& block);
std::optional<MatchedLoss> match_loss(const Loss& loss, const ObjectiveOptions& options);
std::optional<MatchedDivergence> match_divergence(const ObjectiveImpl::Block& block,
                                                  const ObjectiveOptions& options);
/// Both blocks of a Linear-ReLU-Linear tail.
std::optional<std::pair<MeanField, MeanField>> match_tail(const BayesLinearImpl& hidden,
                                                          const BayesLinearImpl& last);

}  // namespace gvi::fused
