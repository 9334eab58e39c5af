#include "gvi/divergence/pair.hpp"

#include "base/error.hpp"
#include "base/formulas.hpp"
#include "base/numerics.hpp"
#include "pieces/family/gaussian_algebra.hpp"
#include "pieces/family/gaussian_family.hpp"

namespace gvi {
namespace {

constexpr std::int64_t joint_estimate_limit = 100;

Tensor gaussian_kl(const Gaussian& from, const Gaussian& to) {
  if (to.diagonal() && !from.diagonal()) {  // scaling variances is cheaper than scaling a factor
    const Tensor spread =
        (from.variance() + (from.mean - to.mean).square()) * (-2 * to.log_scale).exp();
    return (0.5 * (spread - 1) + to.log_scale).sum() - from.half_log_det();
  }
  const Gaussian s = from.standardised(to);
  if (s.diagonal()) return formulas::kl(s.mean, s.log_scale).sum();
  return 0.5 * (s.variance() + s.mean.square() - 1).sum() - s.half_log_det();
}

/// Adds two log densities over the finest factors that they share.
Tensor add_factors(const Tensor& first, const Tensor& second) {
  if (first.size(2) == second.size(2)) return first + second;
  return first.sum(2, true) + second.sum(2, true);
}

/// log ∫ N^power for each of a Gaussian's conditionals.
Tensor own_log_integrals(const Gaussian& gaussian, double power) {
  return formulas::log_power_integral(detail::conditional_log_scale(gaussian.to(torch::kFloat64)),
                                      power - 1);
}

/// log det T + a b m' T^-1 m, for T = a I + b S. NaN unless T is positive definite.
Tensor overlap(const Gaussian& s, double a, double b) {
  const Tensor mean = s.mean.unsqueeze(2);
  if (s.loadings.defined()) {
    const detail::LowRankMatrix t(a + b * (2 * s.log_scale).exp(), s.loadings, b);
    return t.log_det().sum() + a * b * t.inverse_form(mean).sum();
  }
  const Tensor root =
      detail::cholesky_or_nan(b * s.covariance() + a * torch::eye(mean.size(1), mean.options()));
  return 2 * root.diagonal(0, 1, 2).log().sum() +
         a * b * detail::solve_lower(root, mean).square().sum();
}

}  // namespace

Pair::Pair(const FamilyBase& posterior, const PriorBase& prior, std::int64_t draws)
    : posterior_(&posterior),
      prior_(&prior),
      count_(detail::positive("gvi::Pair", "draws", draws)),
      q_(posterior.gaussian()),
      like_((q_ ? q_->mean : posterior.sample(1)[0]).detach()),
      p_(prior.gaussian(like_)) {}

Pair::Pair(const RandomTensor& block, std::int64_t draws)
    : Pair(*block->family(), *block->prior(), draws) {
  owned_ = std::make_shared<const std::pair<Family, Prior>>(block->family(), block->prior());
}

struct Pair::Given final : detail::FixedGaussian {
  Given(const Tensor& mean, const Tensor& sd)
      : FixedGaussian({.mean = mean.reshape({1, -1}), .log_scale = sd.reshape({1, -1}).log()}) {}
};

Pair::Pair(const Tensor& mean, const Tensor& sd, const Tensor& prior_mean, const Tensor& prior_sd)
    : Pair([all = torch::broadcast_tensors({mean, sd, prior_mean, prior_sd})] {
        for (const Tensor& scale : {all[1], all[3]}) {
          if (scale.is_cpu() && (scale <= 0).any().item<bool>())
            detail::refuse("gvi::Pair: every sd must be positive");
        }
        return std::make_shared<const std::array<Given, 2>>(
            std::array{Given(all[0], all[1]), Given(all[2], all[3])});
      }()) {}

Pair::Pair(std::shared_ptr<const std::array<Given, 2>> given) : Pair((*given)[0], (*given)[1]) {
  owned_ = std::move(given);
}

const Gaussian& Pair::q() const {
  if (!q_) detail::refuse("it needs a Gaussian posterior");
  return *q_;
}

const Gaussian& Pair::p() const {
  if (!p_) detail::refuse("it needs a Gaussian prior");
  return *p_;
}

const Tensor& Pair::draws() const {
  if (!draws_.defined()) draws_ = posterior_->sample(count_);
  return draws_;
}

Tensor Pair::kl() const {
  if (gaussian()) return gaussian_kl(q(), p());
  return add_factors(posterior_->log_density(draws()), -prior_->log_density(draws())).mean(0).sum();
}

Tensor Pair::reverse_kl() const {
  if (gaussian()) return gaussian_kl(p(), q());
  const Tensor x = prior_->sample(count_, like_);
  return add_factors(prior_->log_density(x), -posterior_->log_density(x)).mean(0).sum();
}

Tensor Pair::log_integral(double a, double b) const {
  if (!gaussian()) return estimate_log_integrals(a, b, /*per_coordinate=*/false).sum();
  if (a == 0 || b == 0 || (q().diagonal() && p().diagonal())) return log_integrals(a, b).sum();
  const Gaussian prior = p().to(torch::kFloat64);
  const Gaussian s = q().to(torch::kFloat64).standardised(prior);
  const double constant = static_cast<double>(like_.numel()) * formulas::half_log_two_pi;
  return (1 - a - b) * (prior.half_log_det() + constant) + (1 - a) * s.half_log_det() -
         0.5 * overlap(s, a, b);
}

Tensor Pair::log_integrals(double a, double b) const {
  if (!gaussian()) return estimate_log_integrals(a, b, /*per_coordinate=*/true);
  if (a == 0) return own_log_integrals(p(), b);
  if (b == 0) return own_log_integrals(q(), a);
  const Gaussian prior = p().to(torch::kFloat64);
  const Gaussian s = q().to(torch::kFloat64).standardised(prior);
  if (!s.diagonal() && a > 1 && b < 0) {
    detail::refuse("above order 1 it can be infinite for correlated coordinates; use Rényi");
  }
  // A conditional's mean is itself Gaussian, with the part of the variance that it explains.
  const Tensor log_scale = detail::conditional_log_scale(s);
  const Tensor own = (2 * log_scale).exp();
  return formulas::log_integral(s.mean, log_scale,
                                s.diagonal() ? own : own + a * (s.variance() - own),
                                detail::conditional_log_scale(prior), a, b);
}

// The log of a mean is taken per independent factor: taken jointly, it drifts toward KL.
Tensor Pair::estimate_log_integrals(double a, double b, bool per_coordinate) const {
  const auto log_p = [&](const Tensor& x) { return prior_->log_density(x).to(torch::kFloat64); };
  const auto finish = [&](const Tensor& terms) {
    if (per_coordinate && terms.size(2) != like_.size(1)) {
      detail::refuse("a flow has no coordinates to sum over; use KL, Rényi below 1, or for a ",
                     "small model the joint form");
    }
    return detail::log_mean_exp(terms, 0);
  };
  if (a == 0) {
    return p_ ? own_log_integrals(*p_, b) : finish((b - 1) * log_p(prior_->sample(count_, like_)));
  }
  if (q_) {  // q^a is proportional to a Gaussian, which makes the best proposal
    Tensor own = own_log_integrals(*q_, a);
    if (b == 0) return own;
    if (per_coordinate && !q_->diagonal() && a != 1) {
      detail::refuse("with correlated coordinates it needs a Gaussian prior");
    }
    const Tensor terms = b * log_p(q_->mean + (draws() - q_->mean) / std::sqrt(a));
    if (per_coordinate || (q_->diagonal() && terms.size(2) > 1)) return own + finish(terms);
    return own.sum(1, true) + finish(terms.sum(2, true));
  }
  const Tensor terms = add_factors((a - 1) * posterior_->log_density(draws()).to(torch::kFloat64),
                                   b * log_p(draws()));
  if (!per_coordinate && terms.size(2) != like_.size(1)) {
    if (a > 1 && b < 0) detail::refuse("for a flow the integral need not exist above order 1");
    if (std::abs(a + b - 1) > 1e-12 && like_.size(1) > joint_estimate_limit) {
      detail::refuse("for a flow its estimate is sound only up to ", joint_estimate_limit,
                     " coordinates, and the block has ", like_.size(1));
    }
  }
  return finish(terms);
}

}  // namespace gvi
