#pragma once

#include "cpu/fused/node.hpp"
#include "gvi/gp/kernel.hpp"

/// The RBF kernel's exponent as a product of two factors. With a and b the centred inputs in
/// lengthscales, their rows are [a, -|a|²/2, 1] and [b, 1, log variance - |b|²/2]. Centring keeps
/// the expanded square accurate far from zero.
namespace gvi::fused {

/// `side` is 0 for the left factor and 1 for the right.
inline Tensor factor_of(const Tensor& points, const Tensor& centre, const Tensor& unit,
                        double offset, int side) {
  const std::int64_t width = points.size(1);
  const Tensor factor = points.new_empty({points.size(0), width + 2});
  const double* in = points.data_ptr<double>();
  const double* shift = centre.data_ptr<double>();
  const double* scale = unit.data_ptr<double>();
  auto* out = factor.data_ptr<double>();
  for (const double* end = out + factor.numel(); out != end; in += width, out += width + 2) {
    double norm = 0;
    for (std::int64_t d = 0; d < width; ++d) {
      out[d] = (in[d] - shift[d]) * scale[d];
      norm += out[d] * out[d];
    }
    out[width + side] = offset - 0.5 * norm;
    out[width + 1 - side] = 1;
  }
  return factor;
}

/// Returns the points' gradient, and adds to that of the log lengthscales.
inline Tensor factor_backward(const Tensor& factor, const Tensor& d_factor, const Tensor& unit,
                              int side, const Tensor& d_log_lengthscale) {
  const std::int64_t width = unit.size(0);
  const Tensor d_points = factor.new_empty({factor.size(0), width});
  const double* a = factor.data_ptr<double>();
  const double* from = d_factor.data_ptr<double>();
  const double* scale = unit.data_ptr<double>();
  auto* d_log = d_log_lengthscale.data_ptr<double>();
  auto* out = d_points.data_ptr<double>();
  for (const double* end = out + d_points.numel(); out != end;
       a += width + 2, from += width + 2, out += width) {
    for (std::int64_t d = 0; d < width; ++d) {
      const double d_a = from[d] - a[d] * from[width + side];
      out[d] = d_a * scale[d];
      d_log[d] -= d_a * a[d];
    }
  }
  return d_points;
}

struct ExponentFactors : torch::autograd::Function<ExponentFactors> {
  static variable_list forward(AutogradContext* context, const Tensor& x, const Tensor& z,
                               const Tensor& log_lengthscale, const Tensor& log_variance) {
    const Tensor centre = z.mean(0);
    const Tensor unit = (-log_lengthscale).exp_();
    const Tensor left = factor_of(x.contiguous(), centre, unit, 0, 0);
    const Tensor right = factor_of(z.contiguous(), centre, unit, log_variance.item<double>(), 1);
    context->save_for_backward({left, right, unit});
    return {left, right};
  }

  static variable_list backward(AutogradContext* context, const variable_list& upstream) {
    refuse_second_derivatives();
    const variable_list saved = context->get_saved_variables();
    const Tensor& unit = saved[2];
    const Tensor d_log_lengthscale = at::zeros_like(unit);
    return {factor_backward(saved[0], upstream[0].contiguous(), unit, 0, d_log_lengthscale),
            factor_backward(saved[1], upstream[1].contiguous(), unit, 1, d_log_lengthscale),
            d_log_lengthscale, upstream[1].select(1, -1).sum()};
  }
};

/// Two matrices, a row for each row of `x` and of `z`, whose dot products are log k(x, z). All is
/// float64 on the CPU, and the widths agree.
inline std::pair<Tensor, Tensor> exponent_factors(const RbfKernelImpl& kernel, const Tensor& x,
                                                  const Tensor& z) {
  const variable_list factors =
      ExponentFactors::apply(x, z, kernel.log_lengthscale.to(torch::kFloat64), kernel.log_variance);
  return {factors[0], factors[1]};
}

}  // namespace gvi::fused
