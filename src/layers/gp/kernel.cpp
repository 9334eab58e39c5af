#include "gvi/gp/kernel.hpp"

#include "base/error.hpp"
#include "base/numerics.hpp"

namespace gvi {

void StationaryKernel::initialise(const char* where, std::int64_t inputs,
                                  const KernelOptions& options) {
  const auto type = torch::dtype(torch::kFloat64).requires_grad(options.learn);
  log_lengthscale =
      torch::full({detail::positive(where, "inputs", inputs)},
                  std::log(detail::positive(where, "lengthscale", options.lengthscale)), type);
  log_variance =
      torch::full({}, std::log(detail::positive(where, "variance", options.variance)), type);
}

Tensor StationaryKernel::diagonal(const Tensor& x) const {
  return log_variance.exp().to(x.dtype()).expand({x.size(0)});
}

Tensor StationaryKernel::exponent(const Tensor& x, const Tensor& z, const Tensor& offset) const {
  if (x.dim() != 2 || z.dim() != 2 || x.size(1) != log_lengthscale.size(0) ||
      z.size(1) != x.size(1)) {
    detail::refuse("gvi::Kernel: the inputs' shapes are ", x.sizes(), " and ", z.sizes(),
                   ", but both must be [rows, ", log_lengthscale.size(0), "]");
  }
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

}  // namespace gvi
