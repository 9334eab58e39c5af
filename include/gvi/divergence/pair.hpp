#pragma once

#include <array>
#include <optional>

#include "gvi/family/random_tensor.hpp"

namespace gvi {

/// One block's posterior q and prior p, as a divergence sees them. Each quantity is exact when
/// both are Gaussian, and otherwise a Monte Carlo estimate. One that cannot be had throws
/// std::invalid_argument with the reason.
class Pair {
 public:
  /// `draws` is for Monte Carlo.
  Pair(const RandomTensor& block, std::int64_t draws = 16);
  /// Both must outlive the pair.
  Pair(const FamilyBase& posterior, const PriorBase& prior, std::int64_t draws = 16);
  /// Independent Gaussians, from tensors that broadcast. Gradients reach all four.
  Pair(const Tensor& mean, const Tensor& sd, const Tensor& prior_mean, const Tensor& prior_sd);

  Method method() const { return gaussian() ? Method::closed_form : Method::monte_carlo; }
  /// A tensor with the block's shape, dtype and device.
  const Tensor& like() const { return like_; }

  /// KL(q, p) and KL(p, q), as scalars.
  Tensor kl() const;
  Tensor reverse_kl() const;
  /// L(a, b) = log ∫ q^a p^b over the whole block: a float64 scalar.
  Tensor log_integral(double a, double b) const;
  /// L(a, b) for each coordinate, `[groups, size]` in float64. If coordinates are correlated, it is
  /// the log of the integral's mean over their conditionals.
  Tensor log_integrals(double a, double b) const;

  /// Whether both are Gaussian. Only then are q() and p() available.
  bool gaussian() const { return q_.has_value() && p_.has_value(); }
  const Gaussian& q() const;
  const Gaussian& p() const;

  const FamilyBase& posterior() const { return *posterior_; }
  const PriorBase& prior() const { return *prior_; }
  /// Differentiable draws from q, `[draws, groups, size]`, the same at every call.
  const Tensor& draws() const;

 private:
  struct Given;
  explicit Pair(std::shared_ptr<const std::array<Given, 2>> given);
  Tensor estimate_log_integrals(double a, double b, bool per_coordinate) const;

  const FamilyBase* posterior_;
  const PriorBase* prior_;
  std::int64_t count_;
  std::optional<Gaussian> q_;
  Tensor like_;
  std::optional<Gaussian> p_;
  mutable Tensor draws_;
  std::shared_ptr<const void> owned_;
};

}  // namespace gvi
