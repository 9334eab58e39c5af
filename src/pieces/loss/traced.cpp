// The formula of a loss that is written with tensor operations. The fused step checks it.

#include "base/draws.hpp"
#include "base/trace/trace.hpp"
#include "gvi/loss/formula.hpp"
#include "gvi/random.hpp"

namespace gvi {
namespace {

using detail::SymbolicLatent;
using detail::SymbolicTargets;

/// For one draw of one row: the closed form if `f` has a covariance, and else the loss itself.
Symbol traced_row(const LossBase& loss, const SymbolicLatent& f, const SymbolicTargets& y) {
  detail::Tape& tape = *f.mean.tape();
  detail::Trace trace(tape);
  const auto stand_in = [&](const Symbol& cells, at::IntArrayRef shape, double value) {
    Tensor made = torch::full(shape, value, torch::kFloat32).requires_grad_().clone();
    trace.bind(made, cells);
    return made;
  };
  const auto& module = dynamic_cast<const torch::nn::Module&>(loss);
  for (const std::vector<Tensor>& tensors : {module.parameters(), module.buffers()}) {
    for (const Tensor& own : tensors) {
      if (own.scalar_type() == torch::kFloat32 && own.is_contiguous() && own.numel() <= 1024)
        trace.bind(own, tape.parameter(own));
    }
  }
  const std::vector<std::int64_t> shape{1, 1, f.mean.size(-1)};
  const Latent latent(stand_in(f.mean, shape, 0.25),
                      f.covariance.defined() ? stand_in(f.covariance, shape, 0.25) : Tensor());
  Targets targets(torch::zeros({1, y.values.size(-1)}), latent.mean.options());
  targets.values = stand_in(y.values, targets.values.sizes(), 0);
  targets.observed = stand_in(y.observed, targets.values.sizes(), 1);
  Tensor value;
  trace.record([&] {
    value = f.covariance.defined() ? loss.closed_form(latent, targets)
                                   : loss.evaluate(latent.mean, targets);
  });
  if (!value.defined()) return {};
  if (value.numel() != 1 || trace.surprises().scale != 0 || trace.saw(torch::kFloat64))
    throw detail::Untraceable("it branches, or needs float64");
  return {&tape, trace.cells_of(value)};
}

}  // namespace

Symbol LossBase::symbolic(const SymbolicLatent& f, const SymbolicTargets& y) const {
  if (couples_draws() || f.mean.tape() == nullptr || f.mean.tape()->once()) return {};
  const torch::AutoGradMode graph(true);
  const RandomScope aside(0);
  const auto each_draw = [&](const SymbolicLatent& all) {
    Symbol values;
    for (std::int64_t k = 0; k < all.mean.draws() && (k == 0 || values.defined()); ++k) {
      const Symbol one = traced_row(
          *this, {detail::draws_from(all.mean, k, 1), detail::draws_from(all.covariance, k, 1)}, y);
      values = k == 0 ? one : detail::joined_draws(values, one);
    }
    return values;
  };
  try {
    const Symbol exact = f.covariance.defined() ? each_draw(f) : Symbol();
    if (exact.defined()) return detail::estimate(*this, {exact}, std::identity());
    return detail::estimate(*this, f, [&](const Symbol& values) { return each_draw({values}); });
  } catch (const std::exception&) {  // as it may well throw, when it is given a single row
    return {};
  }
}

}  // namespace gvi
