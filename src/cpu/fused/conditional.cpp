#include "cpu/fused/backend.hpp"
#include "cpu/fused/covariance.hpp"
#include "cpu/fused/exponent.hpp"
#include "cpu/fused/node.hpp"
#include "cpu/fused/slots.hpp"

// With k a row of Kxz and L = chol(Kzz), output o has mean k' L^-T m and variance k(x, x) + k' B k,
// where B = L^-T (S - I) L^-1. Forming B first leaves one large product for the forward pass and
// one for the backward pass, which reuses B k.
namespace gvi::fused {
namespace {

/// Rows cut into `count` nearly equal chunks.
struct Chunks {
  /// Chunks that fit the cache, and enough of them to keep the threads level.
  static Chunks of(std::int64_t rows, std::int64_t width) {
    const std::int64_t threads = slots_for(rows, 32);
    const std::int64_t round = threads * std::max<std::int64_t>(128, 32768 / width);
    return {.rows = rows, .count = threads * std::max<std::int64_t>(1, (rows + round - 1) / round)};
  }

  Tensor operator()(const Tensor& t, std::int64_t chunk) const {
    return t.slice(0, rows * chunk / count, rows * (chunk + 1) / count);
  }

  std::int64_t rows;
  std::int64_t count;
};

struct QuadraticForms : torch::autograd::Function<QuadraticForms> {
  /// k is `left`, [rows, points], or else exp(left right'). `forms` is [outputs, points, points],
  /// symmetric, and `weights` is [outputs, points]. Returns k weights' and k' forms k.
  static variable_list forward(AutogradContext* context, const Tensor& left, const Tensor& forms,
                               const Tensor& weights, const std::optional<Tensor>& right,
                               loops::InstructionSet set) {
    const std::int64_t rows = left.size(0);
    const std::int64_t points = forms.size(1);
    const std::int64_t outputs = forms.size(0);
    const Tensor stacked = forms.view({-1, points}).t();
    const Tensor k = right ? left.new_empty({rows, points}) : left;
    const Tensor products = left.new_empty({rows, outputs * points});
    const Tensor linear = left.new_empty({rows, outputs});
    const Tensor quadratic = left.new_empty({rows, outputs});
    const Chunks chunks = Chunks::of(rows, outputs * points);
    over_tasks(chunks.count, [&](std::int64_t i) {
      Tensor chunk = chunks(k, i);
      Tensor product = chunks(products, i);
      Tensor mean = chunks(linear, i);
      if (right) at::mm_out(chunk, chunks(left, i), right->t()).exp_();
      at::mm_out(product, chunk, stacked);
      at::mm_out(mean, chunk, weights.t());
      loops::loops_for(set).row_dots(chunk.size(0), outputs, points, chunk.data_ptr<double>(),
                                     product.data_ptr<double>(),
                                     chunks(quadratic, i).data_ptr<double>());
    });
    context->save_for_backward({left, weights, right.value_or(Tensor()), k, products});
    context->saved_data["set"] = static_cast<std::int64_t>(set);  // for the same loops in backward
    return {linear, quadratic};
  }

  static variable_list backward(AutogradContext* context, const variable_list& upstream) {
    refuse_second_derivatives();
    const variable_list saved = context->get_saved_variables();
    const auto& [left, weights, right, k, products] =
        std::tie(saved[0], saved[1], saved[2], saved[3], saved[4]);
    const loops::Loops& loops =
        loops::loops_for(static_cast<loops::InstructionSet>(context->saved_data["set"].toInt()));
    const Tensor d_linear = upstream[0].contiguous();
    const Tensor d_quadratic = upstream[1].contiguous();
    const std::int64_t points = k.size(1);
    const std::int64_t outputs = weights.size(0);
    const Chunks chunks = Chunks::of(k.size(0), outputs * points);
    // Each run of chunks has sums of its own. More runs than threads keep those level, if the sums
    // are small.
    const std::int64_t threads = slots_for(chunks.count);
    const std::int64_t runs =
        std::min(chunks.count, threads > 1 && outputs <= 2 ? 4 * threads : threads);
    const Tensor d_left = at::empty_like(left);
    const Tensor d_forms = k.new_empty({runs, outputs * points, points});
    const Tensor d_weights = k.new_empty({runs, outputs, points});
    const Tensor d_right = k.new_empty({runs, right.defined() ? left.size(1) : 0, points});
    over_tasks(runs, [&](std::int64_t run) {
      const std::int64_t first = chunks.count * run / runs;
      for (std::int64_t i = first; i < chunks.count * (run + 1) / runs; ++i) {
        const int kept = i == first ? 0 : 1;
        const Tensor chunk = chunks(k, i);
        const Tensor d_mean = chunks(d_linear, i);
        const Tensor scaled = k.new_empty({chunk.size(0), outputs * points});
        Tensor d_rows = chunks(d_left, i);
        Tensor d_chunk = right.defined() ? at::empty_like(chunk) : d_rows;
        at::mm_out(d_chunk, d_mean, weights);
        loops.row_dots_backward(chunk.size(0), outputs, points, chunk.data_ptr<double>(),
                                chunks(products, i).data_ptr<double>(),
                                chunks(d_quadratic, i).data_ptr<double>(),
                                scaled.data_ptr<double>(), d_chunk.data_ptr<double>());
        d_forms[run].addmm_(scaled.t(), chunk, kept);
        d_weights[run].addmm_(d_mean.t(), chunk, kept);
        if (!right.defined()) continue;
        at::mm_out(d_rows, d_chunk.mul_(chunk), right);
        d_right[run].addmm_(chunks(left, i).t(), d_chunk, kept);
      }
    });
    return {d_left, (runs == 1 ? d_forms : d_forms.sum(0)).view({outputs, points, points}),
            d_weights.sum(0), right.defined() ? d_right.sum(0).t() : Tensor(), Tensor()};
  }
};

}  // namespace

Attempt<detail::Activation> CpuBackend::conditional(const detail::Conditional& layer) const {
  // This route multiplies by the inverse of Kzz, which squares the factor's condition number.
  constexpr double least_jitter = 1e-7;
  const auto& [kernel, x, z, family, jitter, factorise] = layer;
  if (!x.is_cpu() || x.scalar_type() != torch::kFloat64)
    return Declined{"it takes float64 on the CPU"};
  if (jitter < least_jitter) return Declined{"its jitter is below 1e-7"};
  Tensor gram;
  Tensor left;
  std::optional<Tensor> right;
  const auto* rbf = kernel.as<RbfKernelImpl>();
  if (rbf != nullptr && rbf->log_lengthscale.size(0) == z.size(1)) {
    const auto [own_left, own_right] = exponent_factors(*rbf, z, z);
    gram = own_left.mm(own_right.t()).exp_();
    std::tie(left, right) = exponent_factors(*rbf, x, z);
  } else {
    gram = kernel->forward(z, z);
    left = kernel->forward(x, z).contiguous();
  }
  const Tensor inverse = inverse_root(gram, factorise);
  const variable_list moments = QuadraticForms::apply(
      left, quadratic_forms(inverse, family), family->mean().mm(inverse), right, loops_.set);
  return detail::Activation{.mean = moments[0], .variance = moments[1]};
}

}  // namespace gvi::fused
