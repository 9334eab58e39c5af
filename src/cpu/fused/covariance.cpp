#include "cpu/fused/covariance.hpp"

#include "base/error.hpp"
#include "cpu/fused/node.hpp"
#include "cpu/fused/slots.hpp"
#include "gvi/divergence/power.hpp"
#include "pieces/family/gaussian_family.hpp"

// A full covariance's factor is U diag(s), where U is the identity plus the strictly lower part of
// `mixing`, and s = exp(log_variance / 2).
namespace gvi::fused {
namespace {

const detail::GaussianFamily* built_in_full(const Family& family) {
  const auto* gaussian = family.as<detail::GaussianFamily>();
  return gaussian != nullptr && gaussian->shape == detail::GaussianFamily::Shape::full ? gaussian
                                                                                       : nullptr;
}

/// With A the inverse, dA = -Φ(A dK A') A, where Φ is the lower triangle, its diagonal halved.
struct InverseRoot : torch::autograd::Function<InverseRoot> {
  static Tensor forward(AutogradContext* context, const Tensor& gram, const Factorise& factorise) {
    // LAPACK's threads slow a small matrix down, and it starts none inside a slot.
    const std::int64_t slots = gram.size(0) <= 256 ? slots_for(2) : 1;
    Tensor inverse;
    over_slots(slots, slots, [&](const Slot& slot) {
      if (slot.index > 0) return;
      const Tensor identity = torch::eye(gram.size(0), gram.options());
      inverse =
          at::linalg_solve_triangular(factorise(gram), identity, /*upper=*/false).contiguous();
    });
    context->save_for_backward({inverse});
    return inverse;
  }

  static variable_list backward(AutogradContext* context, const variable_list& upstream) {
    refuse_second_derivatives();
    const Tensor inverse = context->get_saved_variables()[0];
    const Tensor lower = upstream[0].mm(inverse.t()).tril_();
    lower.diagonal().mul_(0.5);
    return {inverse.t().mm((lower + lower.t()).mul_(-0.5)).mm(inverse), Tensor()};
  }
};

struct Forms : torch::autograd::Function<Forms> {
  static Tensor forward(AutogradContext* context, const Tensor& inverse, const Tensor& mixing,
                        const Tensor& scales) {
    const std::int64_t groups = mixing.size(0);
    const Tensor explained = inverse.t().mm(inverse);
    const Tensor factors = mixing.new_empty(mixing.sizes());
    const Tensor spreads = at::empty_like(factors);
    const Tensor forms = at::empty_like(factors);
    over_tasks(groups, [&](std::int64_t g) {
      Tensor factor = factors[g];
      Tensor spread = spreads[g];
      Tensor form = forms[g];
      at::mul_out(factor, mixing[g], scales[g]).tril_().diagonal().copy_(scales[g]);
      at::mm_out(spread, inverse.t(), factor);
      at::addmm_out(form, explained, spread, spread.t(), -1);
    });
    context->save_for_backward({inverse, scales, factors, spreads});
    return forms;
  }

  static variable_list backward(AutogradContext* context, const variable_list& upstream) {
    refuse_second_derivatives();
    const variable_list saved = context->get_saved_variables();
    const auto& [inverse, scales, factors, spreads] =
        std::tie(saved[0], saved[1], saved[2], saved[3]);
    const std::int64_t groups = factors.size(0);
    const Tensor d_mixing = at::empty_like(factors);
    const Tensor d_log_scales = scales.new_empty(scales.sizes());
    const Tensor d_inverse = factors.new_empty({groups + 1, factors.size(1), factors.size(2)});
    over_tasks(groups + 1, [&](std::int64_t g) {
      Tensor part = d_inverse[g];
      if (g == groups) {  // for the -A'A in every form
        at::mm_out(part, inverse, upstream[0].sum(0)).mul_(-2);
        return;
      }
      const Tensor d_spread = upstream[0][g].mm(spreads[g]).mul_(2);
      Tensor d_factor = d_mixing[g];
      at::mm_out(d_factor, inverse, d_spread);
      at::mm_out(part, factors[g], d_spread.t());
      d_log_scales[g].copy_((d_factor * factors[g]).sum(0));
      d_factor.mul_(scales[g]).tril_(-1);
    });
    return {d_inverse.sum(0), d_mixing, d_log_scales / scales};
  }
};

/// Runs visit(index in mixing, index of its column in log_variance) over the strictly lower parts.
template <class Visit>
void below_diagonals(const Tensor& mixing, const Visit& visit) {
  const std::int64_t size = mixing.size(1);
  over_slots(mixing.size(0), slots_for(mixing.size(0)), [&](const Slot& slot) {
    for (std::int64_t g = slot.first; g < slot.end; ++g) {
      for (std::int64_t i = 0; i < size; ++i) {
        for (std::int64_t j = 0; j < i; ++j) visit((g * size + i) * size + j, g * size + j);
      }
    }
  });
}

/// The squared length of each of U's columns.
struct ColumnNorms : torch::autograd::Function<ColumnNorms> {
  static Tensor forward(AutogradContext* context, const Tensor& mixing) {
    const Tensor norms = mixing.new_ones({mixing.size(0), mixing.size(1)});
    below_diagonals(
        mixing, [m = mixing.data_ptr<double>(), out = norms.data_ptr<double>()](
                    std::int64_t cell, std::int64_t column) { out[column] += m[cell] * m[cell]; });
    context->save_for_backward({mixing});
    return norms;
  }

  static variable_list backward(AutogradContext* context, const variable_list& upstream) {
    refuse_second_derivatives();
    const Tensor mixing = context->get_saved_variables()[0];
    const Tensor d_norms = upstream[0].contiguous();
    const Tensor d_mixing = at::zeros_like(mixing);
    below_diagonals(mixing,
                    [m = mixing.data_ptr<double>(), d = d_norms.data_ptr<double>(),
                     out = d_mixing.data_ptr<double>()](std::int64_t cell, std::int64_t column) {
                      out[cell] = 2 * m[cell] * d[column];
                    });
    return {d_mixing};
  }
};

}  // namespace

Tensor inverse_root(const Tensor& gram, const Factorise& factorise) {
  return InverseRoot::apply(gram, factorise);
}

Tensor quadratic_forms(const Tensor& inverse, const Family& family) {
  if (const auto* full = built_in_full(family)) {
    return Forms::apply(inverse, full->mixing, (0.5 * full->log_variance).exp());
  }
  const auto q = family->gaussian();
  if (!q) detail::refuse("gvi::GpLayer: the family is not Gaussian");
  const Tensor factors = q->cholesky();
  const Tensor scales = factors.diagonal(0, 1, 2);
  return Forms::apply(inverse, factors / scales.unsqueeze(1), scales);
}

bool has_full_covariance(const Family& family) { return built_in_full(family) != nullptr; }

Attempt<Tensor> full_covariance_kl(const ObjectiveImpl::Block& block) {
  constexpr std::int64_t least_size = 32;
  const auto* q = built_in_full(block.tensor->family());
  const auto* prior = block.tensor->prior().as<GaussianPriorImpl>();
  if (prior == nullptr || block.divergence.as<KlDivergenceImpl>() == nullptr) {
    return Declined{"a full covariance takes only KL from one Gaussian prior"};
  }
  if (!q->mixing.is_cpu() || q->mixing.scalar_type() != torch::kFloat64 ||
      !q->mixing.is_contiguous()) {
    return Declined{"a full covariance takes contiguous float64 on the CPU"};
  }
  if (q->mixing.size(1) < least_size) return Declined{"the block is too small to gain"};
  const double variance = prior->scale() * prior->scale();
  const Tensor gap = q->location - prior->mean();
  const Tensor spread = (gap * gap).addcmul(q->log_variance.exp(), ColumnNorms::apply(q->mixing));
  Tensor kl = 0.5 * (spread / variance - q->log_variance + (std::log(variance) - 1)).sum();
  if (!std::isfinite(kl.item<double>())) return not_finite;
  return kl;
}

}  // namespace gvi::fused
