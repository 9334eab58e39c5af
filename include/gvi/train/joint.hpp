#pragma once

#include <cstdint>
#include <memory>

#include "gvi/likelihood/likelihood.hpp"
#include "gvi/nn/forward.hpp"

namespace gvi {

namespace detail {
struct JointState;
}

struct NetworkDraws;

struct JointOptions {
  std::int64_t draws = 128;
  std::uint64_t seed = 0;
};

/// A fixed set of functions from the posterior, for questions about several rows together. Results
/// are float64 on the CPU, and differentiable in an `x` that requires a gradient.
class Joint {
 public:
  explicit Joint(std::shared_ptr<const detail::JointState> state) : state_(std::move(state)) {}

  /// Each draw's mean target, `[draws, rows, targets]`; for classes, their probabilities. Draw k is
  /// the same function at every call, and the cost is linear in the rows.
  Tensor function(const Tensor& x) const;
  /// New targets around those functions; for classes, an index. The seed sets the noise, so give
  /// each batch its own.
  Tensor targets(const Tensor& x, std::uint64_t seed = 0) const;
  /// Of the function, or with the noise of the targets: `[targets, rows, rows]`. A last GP layer
  /// under additive noise is integrated out exactly. All else is estimated from the draws.
  Tensor covariance(const Tensor& x, bool with_noise = false) const;

 private:
  std::shared_ptr<const detail::JointState> state_;
};

/// With an empty likelihood, the function is the network's raw output. A `Sequential` is copied;
/// any other network is shared, so its functions change if it trains on.
Joint predict_joint(const Network& network, const Likelihood& likelihood,
                    const JointOptions& options = {});
/// The same from a sampler's draws, which repeat if more are asked for than it kept.
Joint predict_joint(const Network& network, const Likelihood& likelihood, const NetworkDraws& draws,
                    const JointOptions& options = {});

}  // namespace gvi
