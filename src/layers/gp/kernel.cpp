#include "gvi/gp/kernel.hpp"

#include <ATen/CPUGeneratorImpl.h>

#include <numbers>

#include "base/error.hpp"
#include "base/numerics.hpp"
#include "gvi/random.hpp"

namespace gvi {
namespace {

constexpr double turn = 2 * std::numbers::pi;

Tensor log_parameter(at::IntArrayRef shape, double value, const KernelOptions& options) {
  return torch::full(shape, std::log(value),
                     torch::dtype(torch::kFloat64).requires_grad(options.learn));
}

std::pair<Tensor, Tensor> first_scales(const char* where, std::int64_t inputs,
                                       const KernelOptions& options) {
  return {log_parameter({detail::positive(where, "inputs", inputs)},
                        detail::positive(where, "lengthscale", options.lengthscale), options),
          log_parameter({}, detail::positive(where, "variance", options.variance), options)};
}

void check_inputs(const Tensor& x, const Tensor& z, const Tensor& log_lengthscale) {
  if (x.dim() != 2 || z.dim() != 2 || x.size(1) != log_lengthscale.size(0) ||
      z.size(1) != x.size(1)) {
    detail::refuse("gvi::Kernel: the inputs' shapes are ", x.sizes(), " and ", z.sizes(),
                   ", but both must be [rows, ", log_lengthscale.size(0), "]");
  }
}

/// Cosines of inputs in lengthscales (Rahimi and Recht 2007). Their frequencies are normal, with
/// these variances, `[draws, 1, count]`.
Tensor fourier_features(const Tensor& x, const Tensor& variances, const Tensor& log_variance) {
  const Tensor frequencies =
      normal({x.size(0), x.size(2), variances.size(2)}, x.options()) * variances.sqrt();
  const Tensor phases = turn * torch::special_ndtr(normal(variances.sizes(), x.options()));
  return phases.baddbmm(x, frequencies).cos() * (2 * log_variance.exp()).sqrt();
}

}  // namespace

void StationaryKernel::initialise(const char* where, std::int64_t inputs,
                                  const KernelOptions& options) {
  std::tie(log_lengthscale, log_variance) = first_scales(where, inputs, options);
}

Tensor StationaryKernel::diagonal(const Tensor& x) const {
  return log_variance.exp().to(x.dtype()).expand({x.size(0)});
}

Tensor StationaryKernel::exponent(const Tensor& x, const Tensor& z, const Tensor& offset) const {
  check_inputs(x, z, log_lengthscale);
  // Centring keeps the expanded square accurate for inputs far from zero.
  const Tensor centre = z.detach().to(torch::kFloat64).mean(0);
  const Tensor unit = (-log_lengthscale).exp();
  const Tensor a = (x - centre) * unit;
  const Tensor b = (z - centre) * unit;
  const auto half_norm = [](const Tensor& t) { return -0.5 * (t * t).sum(1, true); };
  const auto ones = [](const Tensor& t) { return t.new_ones({t.size(0), 1}); };
  return torch::cat({a, half_norm(a), ones(a)}, 1)
      .mm(torch::cat({b, ones(b), half_norm(b) + offset}, 1).t());
}

RbfKernelImpl::RbfKernelImpl(std::int64_t inputs, const KernelOptions& options) {
  initialise("gvi::RbfKernel", inputs, options);
  reset();
}

void RbfKernelImpl::reset() {
  own("log_lengthscale", log_lengthscale);
  own("log_variance", log_variance);
}

Tensor RbfKernelImpl::forward(const Tensor& x, const Tensor& z) const {
  return exponent(x, z, log_variance).exp_().to(x.dtype());
}

Tensor RbfKernelImpl::random_features(const Tensor& x, std::int64_t count) const {
  return fourier_features(x / log_lengthscale.exp(), x.new_ones({x.size(0), 1, count}),
                          log_variance);
}

MaternKernelImpl::MaternKernelImpl(std::int64_t inputs, double nu, const KernelOptions& options)
    : nu_(detail::require(nu == 0.5 || nu == 1.5 || nu == 2.5, "gvi::MaternKernel", "nu", nu,
                          "0.5, 1.5 or 2.5")) {
  initialise("gvi::MaternKernel", inputs, options);
  reset();
}

void MaternKernelImpl::reset() {
  own("log_lengthscale", log_lengthscale);
  own("log_variance", log_variance);
}

Tensor MaternKernelImpl::forward(const Tensor& x, const Tensor& z) const {
  const Tensor r = detail::safe_sqrt(-4 * nu_ * exponent(x, z, log_variance.new_zeros({})));
  const Tensor decay = (log_variance - r).exp();
  if (nu_ == 0.5) return decay.to(x.dtype());
  return (decay * (nu_ == 1.5 ? 1 + r : 1 + r + r * r / 3)).to(x.dtype());
}

// Its spectrum is Student's t, with 2ν degrees of freedom.
Tensor MaternKernelImpl::random_features(const Tensor& x, std::int64_t count) const {
  const Tensor squares = normal({x.size(0), std::lround(2 * nu_), count}, x.options()).square();
  return fourier_features(x / log_lengthscale.exp(), 1 / (squares.mean(1, true) + 1e-20),
                          log_variance);
}

RationalQuadraticKernelImpl::RationalQuadraticKernelImpl(std::int64_t inputs, double alpha,
                                                         const KernelOptions& options)
    : log_alpha(log_parameter({}, detail::positive("gvi::RationalQuadraticKernel", "alpha", alpha),
                              options)) {
  initialise("gvi::RationalQuadraticKernel", inputs, options);
  reset();
}

void RationalQuadraticKernelImpl::reset() {
  own("log_lengthscale", log_lengthscale);
  own("log_variance", log_variance);
  own("log_alpha", log_alpha);
}

Tensor RationalQuadraticKernelImpl::forward(const Tensor& x, const Tensor& z) const {
  const Tensor alpha = log_alpha.exp();
  const Tensor half_square = (-exponent(x, z, log_variance.new_zeros({}))).clamp_min(0);
  return (log_variance - alpha * (half_square / alpha).log1p()).exp().to(x.dtype());
}

// It is an RBF whose 1 / lengthscale² is gamma, with shape and rate α.
Tensor RationalQuadraticKernelImpl::random_features(const Tensor& x, std::int64_t count) const {
  const Tensor alpha = detail::on_host(log_alpha.exp());
  const Tensor gammas = at::_standard_gamma(alpha.expand({x.size(0), 1, count}).contiguous(),
                                            at::detail::createCPUGenerator(detail::drawn_seed()));
  return fourier_features(x / log_lengthscale.exp(), (gammas / alpha + 1e-30).to(x.options()),
                          log_variance);
}

PeriodicKernelImpl::PeriodicKernelImpl(std::int64_t inputs, double period,
                                       const KernelOptions& options) {
  initialise("gvi::PeriodicKernel", inputs, options);
  first_period = torch::full({inputs}, detail::positive("gvi::PeriodicKernel", "period", period),
                             torch::kFloat64);
  period_change = log_parameter({inputs}, 1, options);
  reset();
}

void PeriodicKernelImpl::reset() {
  own("log_lengthscale", log_lengthscale);
  own("log_variance", log_variance);
  own("period_change", period_change);
  first_period = register_buffer("first_period", first_period.clone());
}

Tensor PeriodicKernelImpl::on_circles(const Tensor& x) const {
  const Tensor angle = x.to(torch::kFloat64) * (turn / period());
  const Tensor radius = (-log_lengthscale).exp();
  return torch::cat({radius * angle.cos(), radius * angle.sin()}, -1);
}

Tensor PeriodicKernelImpl::forward(const Tensor& x, const Tensor& z) const {
  check_inputs(x, z, log_lengthscale);
  const Tensor offset = log_variance - (-2 * log_lengthscale.to(torch::kFloat64)).exp().sum();
  return (on_circles(x).mm(on_circles(z).t()) + offset).exp().to(x.dtype());
}

// It is an RBF on the circles.
Tensor PeriodicKernelImpl::random_features(const Tensor& x, std::int64_t count) const {
  return fourier_features(on_circles(x).to(x.dtype()), x.new_ones({x.size(0), 1, count}),
                          log_variance);
}

LinearKernelImpl::LinearKernelImpl(std::int64_t inputs, const KernelOptions& options) {
  std::tie(log_lengthscale, log_variance) = first_scales("gvi::LinearKernel", inputs, options);
  reset();
}

void LinearKernelImpl::reset() {
  own("log_lengthscale", log_lengthscale);
  own("log_variance", log_variance);
}

Tensor LinearKernelImpl::basis(const Tensor& x) const {
  return (torch::constant_pad_nd(x / log_lengthscale.exp(), {0, 1}, 1) * (0.5 * log_variance).exp())
      .to(x.dtype());
}

Tensor LinearKernelImpl::forward(const Tensor& x, const Tensor& z) const {
  check_inputs(x, z, log_lengthscale);
  return basis(x).mm(basis(z).to(x.dtype()).t());
}

Tensor LinearKernelImpl::diagonal(const Tensor& x) const { return basis(x).square().sum(1); }

Tensor LinearKernelImpl::random_features(const Tensor& x, std::int64_t count) const {
  return basis(x).bmm(normal({x.size(0), x.size(2) + 1, count}, x.options()));
}

}  // namespace gvi
