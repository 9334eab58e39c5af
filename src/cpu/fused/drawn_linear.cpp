#include "cpu/fused/backend.hpp"
#include "cpu/fused/node.hpp"
#include "cpu/fused/slots.hpp"
#include "gvi/random.hpp"
#include "pieces/family/gaussian_family.hpp"

// Plain operations take all the draws through each step in turn, and a wide layer's draws do not
// fit the cache together. This takes one draw through all the steps.
namespace gvi::fused {
namespace {

struct DrawnLinear : torch::autograd::Function<DrawnLinear> {
  /// `h` is [draws, rows, inputs]. `mean`, `sd` and each draw of `noise` are [inputs + 1, outputs].
  static Tensor forward(AutogradContext* context, const Tensor& h, const Tensor& mean,
                        const Tensor& sd, const Tensor& noise, bool rectify) {
    const std::int64_t draws = h.size(0);
    const std::int64_t inputs = h.size(2);
    const Tensor outputs = h.new_empty({draws, h.size(1), mean.size(1)});
    over_slots(draws, slots_for(draws), [&](const Slot& slot) {
      Tensor values = at::empty_like(mean);
      for (std::int64_t s = slot.first; s < slot.end; ++s) {
        Tensor output = outputs[s];
        at::addcmul_out(values, mean, sd, noise[s]);
        at::addmm_out(output, values[inputs], h[s], values.narrow(0, 0, inputs));
        if (rectify) output.relu_();
      }
    });
    context->save_for_backward({h, mean, sd, noise, rectify ? outputs : Tensor()});
    return outputs;
  }

  static variable_list backward(AutogradContext* context, const variable_list& upstream) {
    refuse_second_derivatives();
    const variable_list saved = context->get_saved_variables();
    const auto& [h, mean, sd, noise, rectified] =
        std::tie(saved[0], saved[1], saved[2], saved[3], saved[4]);
    const std::int64_t inputs = h.size(2);
    const std::int64_t slots = slots_for(h.size(0));
    const Tensor d_h = context->needs_input_grad(0) ? h.new_empty(h.sizes()) : Tensor();
    const Tensor d_mean = h.new_zeros({slots, mean.size(0), mean.size(1)});
    const Tensor d_sd = at::zeros_like(d_mean);
    over_slots(h.size(0), slots, [&](const Slot& slot) {
      Tensor values = at::empty_like(mean);  // one draw's gradient, and then the draw itself
      Tensor weights = values.narrow(0, 0, inputs);
      Tensor bias = values[inputs];
      for (std::int64_t s = slot.first; s < slot.end; ++s) {
        const Tensor d_output = rectified.defined()
                                    ? at::threshold_backward(upstream[0][s], rectified[s], 0)
                                    : upstream[0][s];
        at::mm_out(weights, h[s].t(), d_output);
        at::sum_out(bias, d_output, 0);
        d_mean[slot.index].add_(values);
        d_sd[slot.index].addcmul_(values, noise[s]);
        if (!d_h.defined()) continue;
        Tensor d_input = d_h[s];
        at::addcmul_out(values, mean, sd, noise[s]);
        at::mm_out(d_input, d_output, weights.t());
      }
    });
    return {d_h, d_mean.sum(0), d_sd.sum(0), Tensor(), Tensor()};
  }
};

}  // namespace

Attempt<Tensor> CpuBackend::drawn_linear(const BayesLinearImpl& layer, const Tensor& h,
                                         std::int64_t draws, bool rectify) const {
  // Below this many products, dispatching each draw costs more than it gains.
  constexpr std::int64_t least_products = 1 << 19;
  const std::int64_t outputs = layer.outputs();
  if (!h.is_cpu() || !layer.has_bias() || h.dim() != 3 || h.size(2) != layer.inputs()) {
    return Declined{"it takes rows of inputs on the CPU, and a bias"};
  }
  if (h.size(1) * h.size(2) * outputs < least_products)
    return Declined{"the layer is too small to gain"};
  // A family of the user's own may draw in a way of its own.
  const auto* family = layer.block->family().as<detail::GaussianFamily>();
  if (family == nullptr || family->mixing.defined() || family->location.dtype() != h.dtype()) {
    return Declined{"it takes the mean-field family, in the input's dtype"};
  }
  const Tensor noise = normal({draws, layer.inputs() + 1, outputs}, family->location.options());
  return DrawnLinear::apply(h.expand({draws, -1, -1}), family->location.reshape({-1, outputs}),
                            (0.5 * family->log_variance).exp().reshape({-1, outputs}), noise,
                            rectify);
}

}  // namespace gvi::fused
