#include <numbers>

#include "base/error.hpp"
#include "base/formulas.hpp"
#include "gvi/blackbox/named.hpp"

namespace gvi {

Distribution Distribution::of_share(const OfShare& log_density) {
  Distribution result =
      Distribution([=](const Tensor& x) { return log_density(x.log(), (-x).log1p()); })
          .above(0.0)
          .below(1);
  result.of_share_ = log_density;
  return result;
}

Distribution Distribution::above(const Argument& lower) const {
  Distribution result = *this;
  result.of_share_ = {};
  result.lower_ = lower_.defined() ? torch::maximum(lower_, lower.value) : lower.value;
  return result;
}

Distribution Distribution::below(const Argument& upper) const {
  Distribution result = *this;
  result.of_share_ = {};
  result.upper_ = upper_.defined() ? torch::minimum(upper_, upper.value) : upper.value;
  return result;
}

Distribution Distribution::ordered() const {
  Distribution result = *this;
  result.is_ordered_ = true;
  return result;
}

Distribution Distribution::simplex() const {
  Distribution result = *this;
  result.is_simplex_ = true;
  return result;
}

namespace dist {
namespace {

/// A number is checked. A tensor may stray while a sampler explores, and the density is then NaN.
Tensor positive(const char* where, const char* name, const Argument& argument) {
  if (argument.value.dim() == 0 && !argument.value.requires_grad())
    detail::positive(where, name, argument.value.item<double>());
  return argument.value;
}

Distribution above_zero(auto log_density) {
  return Distribution(std::move(log_density)).above(0.0);
}

}  // namespace

Distribution flat() {
  return Distribution([](const Tensor& x) { return torch::zeros_like(x); });
}

Distribution uniform(const Argument& lower, const Argument& upper) {
  const Tensor width =
      positive("gvi::dist::uniform", "upper less lower", upper.value - lower.value);
  return Distribution([=](const Tensor& x) { return (-width.log()).expand_as(x); })
      .above(lower)
      .below(upper);
}

Distribution normal(const Argument& mean, const Argument& sd) {
  return Distribution([mean, s = positive("gvi::dist::normal", "sd", sd)](const Tensor& x) {
    return (-formulas::half_log_two_pi - s.log()).sub(((x - mean.value) / s).square(), 0.5);
  });
}

Distribution student_t(const Argument& dof, const Argument& centre, const Argument& scale) {
  return Distribution([centre, n = positive("gvi::dist::student_t", "dof", dof),
                       s = positive("gvi::dist::student_t", "scale", scale)](const Tensor& x) {
    const Tensor power = (n + 1) / 2;
    return power.lgamma() - (n / 2).lgamma() - (s * (std::numbers::pi * n).sqrt()).log() -
           power * (((x - centre.value) / s).square() / n).log1p();
  });
}

Distribution cauchy(const Argument& centre, const Argument& scale) {
  return Distribution([centre, s = positive("gvi::dist::cauchy", "scale", scale)](const Tensor& x) {
    return -(std::numbers::pi * s).log() - ((x - centre.value) / s).square().log1p();
  });
}

Distribution half_normal(const Argument& scale) {
  return above_zero([s = positive("gvi::dist::half_normal", "scale", scale)](const Tensor& x) {
    return (std::numbers::ln2 - formulas::half_log_two_pi - s.log()).sub((x / s).square(), 0.5);
  });
}

Distribution half_cauchy(const Argument& scale) {
  return above_zero([s = positive("gvi::dist::half_cauchy", "scale", scale)](const Tensor& x) {
    return -(std::numbers::pi / 2 * s).log() - (x / s).square().log1p();
  });
}

Distribution log_normal(const Argument& log_mean, const Argument& log_sd) {
  const Tensor s = positive("gvi::dist::log_normal", "log_sd", log_sd);
  return above_zero([log_mean, s](const Tensor& x) {
    return -formulas::half_log_two_pi - (s * x).log() -
           0.5 * ((x.log() - log_mean.value) / s).square();
  });
}

Distribution exponential(const Argument& rate) {
  return gamma(1, positive("gvi::dist::exponential", "rate", rate));
}

Distribution gamma(const Argument& shape, const Argument& rate) {
  return above_zero([a = positive("gvi::dist::gamma", "shape", shape),
                     b = positive("gvi::dist::gamma", "rate", rate)](const Tensor& x) {
    return a * b.log() - a.lgamma() + (a - 1) * x.log() - b * x;
  });
}

Distribution beta(const Argument& a, const Argument& b) {
  return Distribution::of_share(
      [p = positive("gvi::dist::beta", "a", a), q = positive("gvi::dist::beta", "b", b)](
          const Tensor& log_x, const Tensor& log_rest) {
        return (p + q).lgamma() - p.lgamma() - q.lgamma() + (p - 1) * log_x + (q - 1) * log_rest;
      });
}

Distribution dirichlet(const Argument& concentration) {
  return Distribution([given = positive("gvi::dist::dirichlet", "concentration", concentration)](
                          const Tensor& x) {
           const Tensor a = given.expand_as(x);
           return a.sum(1, true).lgamma() + ((a - 1) * x.log() - a.lgamma()).sum(1, true);
         })
      .simplex();
}

}  // namespace dist
}  // namespace gvi
