// A graph saves a parameter by reference, so its backward pass would read whatever the parameter
// holds by then. Each node that uses one therefore repeats the substitution while it runs. A
// built-in node that is not reached from the results throws, because the parameter is a leaf again.

#include "layers/wrapped/substitution.hpp"

#include <ATen/SequenceNumber.h>
#include <ATen/autocast_mode.h>
#include <c10/util/ScopeExit.h>
#include <torch/csrc/autograd/function.h>

#include <unordered_map>
#include <unordered_set>

#include "base/numerics.hpp"

namespace gvi::detail {
namespace {

namespace autograd = torch::autograd;

void swap_all(std::vector<Substitution>& substitutions) {
  for (Substitution& substitution : substitutions) substitution.swap();
}

void repeat_in_backward(const std::vector<Substitution>& substitutions,
                        const std::vector<Tensor>& results, std::uint64_t first_node);

/// The substitutions that one node needs.
struct Repeat {
  std::vector<Substitution> substitutions;
  std::uint64_t first_node = 0;
};

struct BeforeNode final : autograd::FunctionPreHook {
  autograd::variable_list operator()(const autograd::variable_list& gradients) override {
    repeat->first_node = at::sequence_number::peek();
    swap_all(repeat->substitutions);
    return gradients;
  }

  std::shared_ptr<Repeat> repeat;
};

struct AfterNode final : autograd::FunctionPostHook {
  autograd::variable_list operator()(const autograd::variable_list& gradients,
                                     const autograd::variable_list& /*upstream*/) override {
    swap_all(repeat->substitutions);
    // For second derivatives, the backward pass has made nodes of its own.
    if (torch::GradMode::is_enabled())
      repeat_in_backward(repeat->substitutions, gradients, repeat->first_node);
    return gradients;
  }

  std::shared_ptr<Repeat> repeat;
};

void add_hooks(autograd::Node& node, std::vector<Substitution> substitutions) {
  auto before = std::make_unique<BeforeNode>();
  auto after = std::make_unique<AfterNode>();
  before->repeat = after->repeat =
      std::make_shared<Repeat>(Repeat{.substitutions = std::move(substitutions)});
  node.add_pre_hook(std::move(before));
  node.add_post_hook(std::move(after));
}

/// Walks back from `results`, through the nodes numbered from `first_node`.
void repeat_in_backward(const std::vector<Substitution>& substitutions,
                        const std::vector<Tensor>& results, std::uint64_t first_node) {
  std::unordered_map<const autograd::Node*, const Substitution*> by_receiver;
  for (const Substitution& substitution : substitutions)
    by_receiver[substitution.receiver()] = &substitution;
  std::unordered_set<const autograd::Node*> seen{nullptr};
  std::vector<autograd::Node*> pending;
  const auto reach = [&](autograd::Node* node) {
    if (seen.insert(node).second && node->sequence_nr() >= first_node) pending.push_back(node);
  };
  for (const Tensor& result : results) {
    if (result.defined()) reach(result.grad_fn().get());
  }
  while (!pending.empty()) {
    autograd::Node& node = *pending.back();
    pending.pop_back();
    std::vector<Substitution> needed;
    for (const autograd::Edge& edge : node.next_edges()) {
      autograd::Node* next = edge.function.get();
      const auto substitution = by_receiver.find(next);
      if (substitution == by_receiver.end()) {
        reach(next);
      } else if (std::ranges::count(needed, next, &Substitution::receiver) == 0) {
        needed.push_back(*substitution->second);
      }
    }
    if (!needed.empty()) add_hooks(node, std::move(needed));
  }
}

}  // namespace

Substitution::Substitution(Tensor parameter, const Tensor& value)
    : parameter_(std::move(parameter)),
      receiver_(value.grad_fn().get()),
      data_(value.tensor_data()),
      edge_(value.grad_fn(), value.output_nr()) {}

void Substitution::swap() {
  const Tensor data = parameter_.tensor_data();
  const autograd::Edge edge(parameter_.grad_fn(), parameter_.output_nr());
  parameter_.set_data(std::exchange(data_, data));
  autograd::impl::set_gradient_edge(parameter_, std::exchange(edge_, edge));
}

void run_substituted(std::vector<Substitution> substitutions,
                     const std::function<std::vector<Tensor>()>& work) {
  const std::uint64_t first_node = at::sequence_number::peek();
  const auto swap = [&] {
    swap_all(substitutions);
    at::autocast::clear_cache();  // it remembers casts of leaves
  };
  std::vector<Tensor> results;
  {
    swap();
    const auto afterwards = c10::make_scope_exit(swap);
    results = work();
  }
  if (torch::GradMode::is_enabled()) repeat_in_backward(substitutions, results, first_node);
}

void end_substitution(const Tensor& parameter) { autograd::impl::set_gradient_edge(parameter, {}); }

std::vector<Substitution> substitutions_of(const std::vector<BayesianModule::Slot>& slots,
                                           const std::function<Tensor(const RandomTensor&)>& draw) {
  const bool with_graph = torch::GradMode::is_enabled();
  // The graph can be traced back to such a draw, even from a frozen block.
  const auto traceable = [&](const BayesianModule::Slot& slot) {
    const c10::InferenceMode ordinary(false);  // an inference tensor cannot become a parameter
    const torch::AutoGradMode graph(with_graph);
    const FullPrecision full;
    Tensor value = draw(slot.block);
    if (slot.padding) value = value.select_scatter(slot.mean[*slot.padding], 0, *slot.padding);
    if (!with_graph) return value.is_inference() ? value.clone() : value.detach();
    return (value.requires_grad() ? value : value.detach().requires_grad_()).view_as(value);
  };
  std::vector<Substitution> substitutions;
  substitutions.reserve(slots.size());
  for (const auto& slot : slots) substitutions.emplace_back(slot.parameter, traceable(slot));
  return substitutions;
}

}  // namespace gvi::detail
