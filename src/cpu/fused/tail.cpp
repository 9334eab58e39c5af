#include "cpu/fused/backend.hpp"
#include "cpu/fused/node.hpp"
#include "cpu/fused/slots.hpp"

namespace gvi::fused {
namespace {

/// One slot's rows. `saved` is the input, then each block's mean and log variance. `gradients`, if
/// defined, is a flat tensor for those four.
loops::Tail tail_over(const variable_list& saved, const Slot& slot, const Tensor& scratch,
                      const Tensor& gradients = {}) {
  const auto part = [&](const Tensor& t) { return t.data_ptr<float>() + slot.index * t.size(1); };
  const auto block = [&](std::size_t i, std::int64_t offset) {
    const MeanField posterior{.mean = saved[i], .log_variance = saved[i + 1]};
    if (!gradients.defined()) return posterior.block();
    return posterior.block(part(gradients) + offset, part(gradients) + offset + saved[i].numel());
  };
  return {.inputs = saved[0].size(2),
          .hidden = saved[3].numel() - 1,
          .first = block(1, 0),
          .last = block(3, 2 * saved[1].numel()),
          .x = saved[0].data_ptr<float>() + slot.first * saved[0].size(2),
          .scratch = part(scratch)};
}

/// Writes `d_h`, for the slot's rows `h`, from what the backward loop left in `scratch`.
void input_gradient(const loops::Tail& tail, const Tensor& h, const Tensor& scratch, Tensor d_h) {
  const std::int64_t rows = h.size(0);
  const loops::TailScratch parts(tail, rows);
  const auto matrix = [&](const float* start, std::int64_t lines) {
    return scratch.as_strided({lines, tail.hidden}, {parts.stride, 1},
                              start - scratch.data_ptr<float>());
  };
  at::mm_out(d_h, matrix(parts.pre_mean, rows), matrix(parts.mean, tail.inputs).t());
  d_h.addcmul_(h, matrix(parts.pre_variance, rows).mm(matrix(parts.variance, tail.inputs).t()), 2);
}

struct TailMoments : torch::autograd::Function<TailMoments> {
  static variable_list forward(AutogradContext* context, at::TensorList inputs,
                               loops::InstructionSet set) {
    constexpr std::int64_t least_products = 1 << 20;  // for each thread
    variable_list saved = inputs.vec();
    const Tensor& h = saved[0];
    const std::int64_t rows = h.size(0) * h.size(1);
    const std::int64_t slots = slots_for(rows, 32 + least_products / saved[1].numel());
    const std::int64_t size =
        loops::tail_scratch((rows + slots - 1) / slots, h.size(2), saved[3].numel() - 1);
    const Tensor scratch = at::empty({slots, size}, torch::kFloat32);
    const Tensor mean = at::empty({h.size(0), h.size(1), 1}, torch::kFloat32);
    const Tensor variance = at::empty(mean.sizes(), torch::kFloat32);
    over_slots(rows, slots, [&](const Slot& slot) {
      loops::loops_for(set).tail_forward(
          tail_over(saved, slot, scratch),
          {slot.count(), mean.data_ptr<float>() + slot.first,
           variance.data_ptr<float>() + slot.first, nullptr, nullptr});
    });
    saved.push_back(scratch);
    context->save_for_backward(saved);
    save_instruction_set(context, set);
    return {mean, variance};
  }

  static variable_list backward(AutogradContext* context, const variable_list& upstream) {
    refuse_second_derivatives();
    const variable_list saved = context->get_saved_variables();
    const Tensor& h = saved[0];
    const Tensor& scratch = saved.back();
    const loops::Loops& loops = saved_loops(context);
    const Tensor d_mean = upstream[0].contiguous();
    const Tensor d_variance = upstream[1].contiguous();
    const std::int64_t slots = scratch.size(0);
    const Tensor parts =
        at::zeros({slots, 2 * (saved[1].numel() + saved[3].numel())}, torch::kFloat32);
    variable_list gradients{h.requires_grad() ? at::empty_like(h) : Tensor()};
    over_slots(d_mean.numel(), slots, [&](const Slot& slot) {
      const loops::Tail tail = tail_over(saved, slot, scratch, parts);
      loops.tail_backward(tail,
                          {slot.count(), nullptr, nullptr, d_mean.data_ptr<float>() + slot.first,
                           d_variance.data_ptr<float>() + slot.first});
      if (!gradients[0].defined()) return;
      const auto rows = [&](const Tensor& t) {
        return t.flatten(0, 1).slice(0, slot.first, slot.end);
      };
      input_gradient(tail, rows(h), scratch, rows(gradients[0]));
    });
    const Tensor total = slots == 1 ? parts : parts.sum(0);
    std::int64_t offset = 0;
    for (std::size_t i = 1; i + 1 < saved.size(); offset += saved[i++].numel()) {
      gradients.push_back(total.as_strided(saved[i].sizes(), saved[i].strides(), offset));
    }
    gradients.emplace_back();
    return gradients;
  }
};

}  // namespace

Attempt<Latent> CpuBackend::tail(const BayesLinearImpl& hidden, const BayesLinearImpl& last,
                                 const Tensor& h) const {
  GVI_TRY(blocks, match_tail(hidden, last));
  if (last.outputs() != 1 || h.size(2) != hidden.inputs())
    return Declined{"it takes one row of inputs and one output"};
  if (!is_flat_float(h.contiguous())) return not_flat_float;
  const auto& [first, second] = blocks;
  const variable_list inputs{h.contiguous(), first.mean, first.log_variance, second.mean,
                             second.log_variance};
  const variable_list moments = TailMoments::apply(at::TensorList(inputs), loops_.set);
  return Latent(moments[0], moments[1]);
}

}  // namespace gvi::fused
