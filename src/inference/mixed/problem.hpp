#pragma once

#include "gvi/blackbox/model.hpp"
#include "gvi/train/algorithm.hpp"
#include "inference/linear/expected_losses.hpp"
#include "inference/mixed/posterior.hpp"
#include "inference/mixed/scales.hpp"

namespace gvi::detail {

struct MixedOptions {
  double loss_weight = 1;
  /// Whether to multiply that by the weight under which the loss says as much as it knows. A loss
  /// that is not a log density has no natural size beside the effects' prior.
  bool weighs_loss = false;
  std::int64_t epochs = 0;  // the most steps; 0 allows 500
  std::uint64_t seed = 0;
  std::vector<std::string> names = {};  // of the fixed terms' columns
  std::vector<std::string> group_names = {};
  /// Only without group terms, and as in DeterministicOptions.
  bool jackknife = false;
  bool trusts_model = false;  // unless the jackknife is wider by more than chance
  bool sampling_weights = false;
  Tensor groups = {};
};

/// A mixed model and its rows, in coordinates in which the fixed terms' columns, and those of each
/// correlated group term, are uncorrelated and of size 1. It also holds what has been learned.
class MixedProblem final : public Problem {
 public:
  /// Everything is in float64 on the CPU. The loss must take one output.
  MixedProblem(MixedLayout layout, const Tensor& inputs, const Tensor& y, const Tensor& weights,
               Loss loss, MixedOptions options);

  /// For a sampler, once mixed_newton() has given it a start: the non-centred model.
  std::unique_ptr<Energy> energy() override;
  Posterior drawn(const Tensor& theta) override;
  void check_draws(FitSummary& summary) override;
  /// Sets `answer` to one in every `stride` of a sampler's draws, and gives those of the loss's own
  /// parameters.
  NamedTensors keep_draws(const Posterior& posterior, std::int64_t stride);

  /// Gives a posterior in these coordinates the caller's, and makes it the `answer`.
  void settle(std::shared_ptr<MixedPosterior> own);

  const MixedLayout layout;
  const MixedOptions options;
  const Loss loss;
  const Tensor y;
  const Tensor weights;
  ExpectedLosses losses;
  Tensor linked;                 // [rows]: each one's target on the outputs' scale, less its offset
  double unit = 1;               // the size of those
  Tensor to_dense;               // [dense, dense]: the caller's coefficients, from these
  std::vector<Tensor> to_group;  // the same for each group term, [width, width]
  Tensor is_seen;                // [fixed]: false for a direction in which the rows do not vary
  MixedRows rows;
  Tensor prior_mean;       // [dense]
  Tensor prior_precision;  // [fixed]
  std::vector<Message> findings;

  std::vector<LearnedCovariance> scales;  // the group terms', and then the smooths'
  Tensor coefficients;                    // [dense]
  Tensor dense_factor;                    // [dense, dense]
  std::shared_ptr<const MixedPosterior> answer;

 private:
  Tensor whitened(const Tensor& inputs);
  Problem& sampled();

  std::unique_ptr<Problem> sampled_;
};

/// Newton's steps to the best Gaussian over all the coefficients and effects together.
AlgorithmFactory mixed_newton();

}  // namespace gvi::detail
