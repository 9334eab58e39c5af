#include <torch/autograd.h>

#include "fused/covariance.hpp"
#include "fused/functions.hpp"
#include "fused/slots.hpp"
#include "gp/exponent.hpp"
#include "kernels/kernels.hpp"

// With k a row of Kxz and L = chol(Kzz), output o has mean k' L^-T m and variance k(x, x) + k' B k,
// where B = L^-T (S - I) L^-1. Forming B first leaves one large product for the forward pass and
// one for the backward pass, which reuses B k.
namespace gvi::fused {
namespace {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

/// Runs work(first row, rows, slot) over pieces that fit the cache.
template <class Work>
void over_pieces(std::int64_t rows, std::int64_t width, std::int64_t slots, const Work& work) {
  const std::int64_t piece = std::max<std::int64_t>(128, 32768 / width);
  over_slots(rows, slots, [&](const Slot& slot) {
    for (std::int64_t row = slot.first; row < slot.end; row += piece) {
      work(row, std::min(piece, slot.end - row), slot.index);
    }
  });
}

constexpr std::int64_t least_rows_per_slot = 32;

struct QuadraticForms : torch::autograd::Function<QuadraticForms> {
  /// k is `left`, [rows, points], or else exp(left right'). `forms` is [outputs, points, points],
  /// symmetric, and `weights` is [outputs, points]. Returns k weights' and k' forms k.
  static variable_list forward(AutogradContext* context, const Tensor& left, const Tensor& forms,
                               const Tensor& weights, const std::optional<Tensor>& right) {
    const std::int64_t rows = left.size(0);
    const std::int64_t points = forms.size(1);
    const std::int64_t outputs = forms.size(0);
    const Tensor stacked = forms.view({-1, points}).t();
    const Tensor k = right ? left.new_empty({rows, points}) : left;
    const Tensor products = left.new_empty({rows, outputs * points});
    const Tensor linear = left.new_empty({rows, outputs});
    const Tensor quadratic = left.new_empty({rows, outputs});
    over_pieces(rows, outputs * points, slots_for(rows, least_rows_per_slot),
                [&](std::int64_t row, std::int64_t count, std::int64_t /*slot*/) {
                  Tensor piece = k.narrow(0, row, count);
                  Tensor product = products.narrow(0, row, count);
                  Tensor mean = linear.narrow(0, row, count);
                  if (right) at::mm_out(piece, left.narrow(0, row, count), right->t()).exp_();
                  at::mm_out(product, piece, stacked);
                  at::mm_out(mean, piece, weights.t());
                  kernels::best().row_dots(count, outputs, points, piece.data_ptr<double>(),
                                           product.data_ptr<double>(),
                                           quadratic.data_ptr<double>() + row * outputs);
                });
    context->save_for_backward({left, weights, right.value_or(Tensor()), k, products});
    return {linear, quadratic};
  }

  static variable_list backward(AutogradContext* context, const variable_list& upstream) {
    refuse_second_derivatives();
    const variable_list saved = context->get_saved_variables();
    const auto& [left, weights, right, k, products] =
        std::tie(saved[0], saved[1], saved[2], saved[3], saved[4]);
    const Tensor d_linear = upstream[0].contiguous();
    const Tensor d_quadratic = upstream[1].contiguous();
    const std::int64_t points = k.size(1);
    const std::int64_t outputs = weights.size(0);
    const std::int64_t slots = slots_for(k.size(0), least_rows_per_slot);
    const Tensor d_left = at::empty_like(left);
    const Tensor d_forms = k.new_zeros({slots, outputs * points, points});
    const Tensor d_weights = k.new_zeros({slots, outputs, points});
    const Tensor d_right = right.defined() ? k.new_zeros({slots, left.size(1), points}) : Tensor();
    over_pieces(k.size(0), outputs * points, slots,
                [&](std::int64_t row, std::int64_t count, std::int64_t slot) {
                  const Tensor piece = k.narrow(0, row, count);
                  const Tensor d_mean = d_linear.narrow(0, row, count);
                  const Tensor scaled = k.new_empty({count, outputs * points});
                  Tensor d_rows = d_left.narrow(0, row, count);
                  Tensor d_piece = right.defined() ? at::empty_like(piece) : d_rows;
                  at::mm_out(d_piece, d_mean, weights);
                  kernels::best().row_dots_backward(
                      count, outputs, points, piece.data_ptr<double>(),
                      products.data_ptr<double>() + row * outputs * points,
                      d_quadratic.data_ptr<double>() + row * outputs, scaled.data_ptr<double>(),
                      d_piece.data_ptr<double>());
                  d_forms[slot].addmm_(scaled.t(), piece);
                  d_weights[slot].addmm_(d_mean.t(), piece);
                  if (!right.defined()) return;
                  at::mm_out(d_rows, d_piece.mul_(piece), right);
                  d_right[slot].addmm_(left.narrow(0, row, count).t(), d_piece);
                });
    return {d_left, d_forms.sum(0).view({outputs, points, points}), d_weights.sum(0),
            right.defined() ? d_right.sum(0).t() : Tensor()};
  }
};

}  // namespace

detail::Activation conditional(const Kernel& kernel, const Tensor& x, const Tensor& z,
                               const Tensor& inverse, const Family& family) {
  Tensor left;
  std::optional<Tensor> right;
  if (const auto* rbf = kernel.as<RbfKernelImpl>()) {
    std::tie(left, right) = detail::exponent_factors(*rbf, x, z, rbf->log_variance);
  } else {
    left = kernel->forward(x, z).contiguous();
  }
  const variable_list moments = QuadraticForms::apply(left, quadratic_forms(inverse, family),
                                                      family->mean().mm(inverse), right);
  return {.mean = moments[0], .variance = moments[1]};
}

}  // namespace gvi::fused
