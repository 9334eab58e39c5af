#include "base/simd/subnormals.hpp"
#include "cpu/fused/backend.hpp"
#include "cpu/fused/node.hpp"
#include "cpu/fused/slots.hpp"
#include "cpu/stage/runner.hpp"

namespace gvi::fused {
namespace {

/// What a forward pass leaves for the backward one.
struct SavedPass : torch::CustomClassHolder {
  SavedPass(Chain tail, const loops::Loops& loops, std::int64_t rows)
      : chain(std::move(tail)),
        loops(loops),
        rows(rows),
        slots(slots_for(rows, 32 + least_products / chain.weights())),
        chunk(std::min(chain.chunk(), (rows + slots - 1) / slots)),
        runners(slots),
        traces(slots) {}

  /// Calls visit(runner, slot, first row) for each chunk. Unless `keeps`, a slot's share one trace.
  void each_chunk(bool keeps, const auto& visit) {
    over_slots(rows, slots, [&](const Slot& slot) {
      [[maybe_unused]] const loops::FlushSubnormals flush;
      std::optional<Runner>& own = runners[slot.index];
      Runner& runner = own ? *own : own.emplace(chain, loops, chunk);
      Tensor& trace = traces[slot.index];
      const std::int64_t size = runner.trace_size();
      if (!trace.defined())
        trace = at::empty({keeps ? slot.count() / chunk + 1 : 1, size}, at::kFloat);
      auto* next = trace.data_ptr<float>();
      for (std::int64_t first = slot.first; first < slot.end; first += chunk) {
        runner.use(std::exchange(next, next + (keeps ? size : 0)),
                   std::min(chunk, slot.end - first));
        visit(runner, slot.index, first);
      }
    });
  }

  static constexpr std::int64_t least_products = 1 << 20;  // for each thread

  Chain chain;
  const loops::Loops& loops;
  std::int64_t rows;
  std::int64_t slots;
  std::int64_t chunk;
  std::vector<std::optional<Runner>> runners;
  std::vector<Tensor> traces;
};

struct TailMoments : torch::autograd::Function<TailMoments> {
  /// `inputs` holds the rows, and then each block's mean and log variance.
  static variable_list forward(AutogradContext* context, at::TensorList inputs,
                               const c10::intrusive_ptr<SavedPass>& pass, bool differentiable) {
    const Tensor& h = inputs[0];
    Chain& chain = pass->chain;
    chain.prepare(pass->loops);
    const std::int64_t width = chain.outputs();
    const Tensor mean = at::empty({h.size(0), h.size(1), width}, at::kFloat);
    const Tensor covariance = width == 1
                                  ? at::empty_like(mean)
                                  : at::empty({h.size(0), h.size(1), width, width}, at::kFloat);
    pass->each_chunk(differentiable,
                     [&](Runner& runner, std::int64_t /*slot*/, std::int64_t first) {
                       runner.load(h.data_ptr<float>() + first * chain.inputs());
                       runner.forward();
                       runner.write_outputs(mean.data_ptr<float>() + first * width,
                                            covariance.data_ptr<float>() + first * width * width);
                     });
    context->save_for_backward(inputs.vec());
    context->saved_data["pass"] = c10::IValue::make_capsule(pass);
    return {mean, covariance};
  }

  static variable_list backward(AutogradContext* context, const variable_list& upstream) {
    refuse_second_derivatives();
    const variable_list saved = context->get_saved_variables();
    const auto pass =
        c10::static_intrusive_pointer_cast<SavedPass>(context->saved_data["pass"].toCapsule());
    const Chain& chain = pass->chain;
    const std::int64_t width = chain.outputs();
    const Tensor d_mean = upstream[0].contiguous();
    const Tensor d_covariance = upstream[1].contiguous();
    const Tensor d_h = saved[0].requires_grad() ? at::empty_like(saved[0]) : Tensor();
    const Tensor parts = at::empty({pass->slots, 2 * chain.weights()}, at::kFloat);
    std::fill_n(parts.data_ptr<float>(), parts.numel(), 0.0F);
    pass->each_chunk(true, [&](Runner& runner, std::int64_t slot, std::int64_t first) {
      std::array<loops::Block, 2> blocks{};
      float* next = parts.data_ptr<float>() + slot * parts.size(1);
      for (std::size_t k = 0; k < 2; next += 2 * blocks[k++].size) {
        const MeanField& posterior = chain.stages()[k].posterior;
        blocks[k] = posterior.block(next, next + posterior.mean.numel());
      }
      runner.read_gradients(d_mean.data_ptr<float>() + first * width,
                            d_covariance.data_ptr<float>() + first * width * width);
      runner.backward(blocks,
                      d_h.defined() ? d_h.data_ptr<float>() + first * chain.inputs() : nullptr);
    });
    const Tensor total = pass->slots == 1 ? parts : parts.sum(0);
    variable_list gradients{d_h};
    std::int64_t offset = 0;
    for (std::size_t i = 1; i < saved.size(); offset += saved[i++].numel()) {
      gradients.push_back(total.as_strided(saved[i].sizes(), saved[i].strides(), offset));
    }
    gradients.resize(gradients.size() + 2);
    return gradients;
  }
};

}  // namespace

Attempt<Latent> CpuBackend::tail(const BayesLinearImpl& hidden, const BayesLinearImpl& last,
                                 const Tensor& h) const {
  GVI_TRY(chain, Chain::of_tail(hidden, last));
  if (h.size(2) != hidden.inputs() || h.numel() == 0) return Declined{"it takes rows of inputs"};
  variable_list inputs{h.contiguous()};
  if (!is_flat_float(inputs[0])) return not_flat_float;
  for (const Stage& stage : chain.stages())
    inputs.insert(inputs.end(), {stage.posterior.mean, stage.posterior.log_variance});
  const auto pass = c10::make_intrusive<SavedPass>(std::move(chain), loops_, h.size(0) * h.size(1));
  const variable_list moments =
      TailMoments::apply(at::TensorList(inputs), pass, torch::GradMode::is_enabled());
  return Latent(moments[0], moments[1]);
}

}  // namespace gvi::fused
