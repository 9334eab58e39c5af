#include <ATen/Parallel.h>
#include <torch/autograd.h>

#include "fused/functions.hpp"
#include "kernels/kernels.hpp"

// With k a row of Kxz and L = chol(Kzz), output o has mean k' L^-T m and variance k(x, x) + k' B k,
// where B = L^-T (S - I) L^-1. Forming B first leaves one large product for the forward pass and
// one for the backward pass, which reuses B k.
namespace gvi::fused {
namespace {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

/// Runs work(first row, rows, slot) over pieces that fit the cache. The slots, one per thread, are
/// fixed runs of rows, so sums come out the same every time.
template <class Work>
void over_pieces(std::int64_t rows, std::int64_t width, std::int64_t slots, const Work& work) {
  const std::int64_t piece = std::max<std::int64_t>(128, 32768 / width);
  at::parallel_for(0, slots, 1, [&](std::int64_t first, std::int64_t last) {
    const at::AutoDispatchBelowADInplaceOrView below_autograd;
    for (std::int64_t slot = first; slot < last; ++slot) {
      const std::int64_t end = rows * (slot + 1) / slots;
      for (std::int64_t row = rows * slot / slots; row < end; row += piece) {
        work(row, std::min(piece, end - row), slot);
      }
    }
  });
}

struct QuadraticForms : torch::autograd::Function<QuadraticForms> {
  /// `k` is [rows, points]; `forms` is [outputs, points, points], symmetric; `weights` is
  /// [outputs, points]. Returns k weights' and k' forms k.
  static variable_list forward(AutogradContext* context, const Tensor& k, const Tensor& forms,
                               const Tensor& weights) {
    const std::int64_t rows = k.size(0);
    const std::int64_t points = k.size(1);
    const std::int64_t outputs = forms.size(0);
    const Tensor stacked = forms.view({-1, points}).t();
    const Tensor products = at::empty({rows, outputs * points}, k.options());
    const Tensor linear = at::empty({rows, outputs}, k.options());
    const Tensor quadratic = at::empty({rows, outputs}, k.options());
    over_pieces(rows, outputs * points, at::get_num_threads(),
                [&](std::int64_t row, std::int64_t count, std::int64_t /*slot*/) {
                  const Tensor piece = k.narrow(0, row, count);
                  Tensor product = products.narrow(0, row, count);
                  Tensor mean = linear.narrow(0, row, count);
                  at::mm_out(product, piece, stacked);
                  at::mm_out(mean, piece, weights.t());
                  kernels::best().row_dots(count, outputs, points, piece.data_ptr<double>(),
                                           product.data_ptr<double>(),
                                           quadratic.data_ptr<double>() + row * outputs);
                });
    context->save_for_backward({k, weights});
    context->saved_data["products"] = products;
    return {linear, quadratic};
  }

  static variable_list backward(AutogradContext* context, const variable_list& upstream) {
    refuse_second_derivatives();
    const variable_list saved = context->get_saved_variables();
    const Tensor& k = saved[0];
    const Tensor& weights = saved[1];
    const Tensor& products = context->saved_data["products"].toTensor();
    const Tensor d_linear = upstream[0].contiguous();
    const Tensor d_quadratic = upstream[1].contiguous();
    const std::int64_t points = k.size(1);
    const std::int64_t outputs = weights.size(0);
    const std::int64_t slots = at::get_num_threads();
    const Tensor d_k = at::empty_like(k);
    const Tensor d_forms = at::zeros({slots, outputs * points, points}, k.options());
    const Tensor d_weights = at::zeros({slots, outputs, points}, k.options());
    over_pieces(k.size(0), outputs * points, slots,
                [&](std::int64_t row, std::int64_t count, std::int64_t slot) {
                  const Tensor piece = k.narrow(0, row, count);
                  const Tensor d_mean = d_linear.narrow(0, row, count);
                  const Tensor scaled = at::empty({count, outputs * points}, k.options());
                  Tensor d_piece = d_k.narrow(0, row, count);
                  at::mm_out(d_piece, d_mean, weights);
                  kernels::best().row_dots_backward(
                      count, outputs, points, piece.data_ptr<double>(),
                      products.data_ptr<double>() + row * outputs * points,
                      d_quadratic.data_ptr<double>() + row * outputs, scaled.data_ptr<double>(),
                      d_piece.data_ptr<double>());
                  d_forms[slot].addmm_(scaled.t(), piece);
                  d_weights[slot].addmm_(d_mean.t(), piece);
                });
    return {d_k, d_forms.sum(0).view({outputs, points, points}), d_weights.sum(0)};
  }
};

}  // namespace

std::optional<detail::Activation> conditional(const Tensor& cross, const Tensor& root,
                                              const Gaussian& q) {
  if (!cross.is_cpu() || cross.scalar_type() != torch::kFloat64) return std::nullopt;
  const std::int64_t points = root.size(0);
  const Tensor inverse =
      torch::linalg_solve_triangular(root, torch::eye(points, root.options()), /*upper=*/false);
  const Tensor spread =
      q.cholesky().mT().reshape({-1, points}).mm(inverse).view({-1, points, points});
  const Tensor forms = spread.mT().bmm(spread) - inverse.t().mm(inverse);
  const variable_list moments =
      QuadraticForms::apply(cross.contiguous(), forms.contiguous(), q.mean.mm(inverse));
  return detail::Activation{.mean = moments[0], .variance = moments[1]};
}

}  // namespace gvi::fused
