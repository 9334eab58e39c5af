#include <torch/autograd.h>

#include "fused/functions.hpp"
#include "fused/match.hpp"

namespace gvi::fused {
namespace {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

/// `saved` is the input, then each block's mean and log variance.
kernels::Tail tail_over(const variable_list& saved, const Tensor& scratch,
                        const variable_list& gradients = variable_list(5)) {
  const auto block = [&](std::size_t i) {
    const auto data = [&](std::size_t k) {
      return gradients[k].defined() ? gradients[k].data_ptr<float>() : nullptr;
    };
    return MeanField{.mean = saved[i], .log_variance = saved[i + 1]}.block(data(i), data(i + 1));
  };
  return {.inputs = saved[0].size(2),
          .hidden = saved[3].numel() - 1,
          .first = block(1),
          .last = block(3),
          .x = saved[0].data_ptr<float>(),
          .scratch = scratch.data_ptr<float>()};
}

Tensor input_gradient(const kernels::Tail& tail, const Tensor& h, const Tensor& scratch) {
  const std::int64_t rows = h.size(0) * h.size(1);
  const kernels::TailScratch parts(tail, rows);
  const auto matrix = [&](const float* start, std::int64_t lines) {
    return scratch.as_strided({lines, tail.hidden}, {parts.stride, 1}, start - tail.scratch);
  };
  const Tensor through_mean = matrix(parts.pre_mean, rows).mm(matrix(parts.mean, tail.inputs).t());
  const Tensor through_variance =
      matrix(parts.pre_variance, rows).mm(matrix(parts.variance, tail.inputs).t());
  return through_mean.view_as(h).addcmul_(h, through_variance.view_as(h), 2);
}

struct TailMoments : torch::autograd::Function<TailMoments> {
  static variable_list forward(AutogradContext* context, at::TensorList inputs) {
    const variable_list saved = inputs.vec();
    const Tensor& h = saved[0];
    const std::int64_t rows = h.size(0) * h.size(1);
    const Tensor scratch =
        at::empty({kernels::tail_scratch(rows, h.size(2), saved[3].numel() - 1)}, torch::kFloat32);
    const Tensor mean = at::empty({h.size(0), h.size(1), 1}, torch::kFloat32);
    const Tensor variance = at::empty(mean.sizes(), torch::kFloat32);
    kernels::best().tail_forward(
        tail_over(saved, scratch),
        {rows, mean.data_ptr<float>(), variance.data_ptr<float>(), nullptr, nullptr});
    context->save_for_backward(saved);
    context->saved_data["scratch"] = scratch;
    return {mean, variance};
  }

  static variable_list backward(AutogradContext* context, const variable_list& upstream) {
    refuse_second_derivatives();
    const variable_list saved = context->get_saved_variables();
    const Tensor& scratch = context->saved_data["scratch"].toTensor();
    variable_list gradients(saved.size());
    for (std::size_t i = 1; i < saved.size(); ++i) {
      gradients[i] = at::zeros(saved[i].sizes(), torch::kFloat32);
    }
    const Tensor d_mean = upstream[0].contiguous();
    const Tensor d_variance = upstream[1].contiguous();
    const kernels::Tail tail = tail_over(saved, scratch, gradients);
    kernels::best().tail_backward(tail, {d_mean.numel(), nullptr, nullptr, d_mean.data_ptr<float>(),
                                         d_variance.data_ptr<float>()});
    if (saved[0].requires_grad()) gradients[0] = input_gradient(tail, saved[0], scratch);
    return gradients;
  }
};

}  // namespace

std::optional<Latent> tail(const BayesLinearImpl& hidden, const BayesLinearImpl& last,
                           const Tensor& h) {
  const auto blocks = match_tail(hidden, last);
  if (!blocks || last.outputs() != 1 || h.size(2) != hidden.inputs() || !is_plain(h.contiguous()))
    return std::nullopt;
  const auto& [first, second] = *blocks;
  const variable_list inputs{h.contiguous(), first.mean, first.log_variance, second.mean,
                             second.log_variance};
  const variable_list moments = TailMoments::apply(at::TensorList(inputs));
  return Latent(moments[0], moments[1]);
}

}  // namespace gvi::fused
