#include "cpu/formula/replay.hpp"

#include <torch/autograd.h>

namespace gvi::fused {

Replay::Replay(const detail::Tape& tape, std::span<const detail::Affine> results,
               const loops::Loops& loops)
    : schedule_(std::make_shared<Schedule>(tape, results)),
      loops_(&loops),
      memory_(schedule_->values * sizeof(double) / sizeof(loops::AlignedVector)),
      graphs_(schedule_->calls.size()) {}

void Replay::run(const double* inputs) {
  const Schedule& schedule = *schedule_;
  std::copy_n(inputs, schedule.inputs, values() + 1);
  loops::Steps steps{schedule.steps.data(), schedule.steps.data(), schedule.constants.data(),
                     schedule.places.data(), values()};
  const auto run_until = [&](std::size_t end) {
    steps.first = std::exchange(steps.end, schedule.steps.data() + end);
    loops_->run_steps(steps);
  };
  for (std::size_t k = 0; k < schedule.calls.size(); ++k) {
    run_until(schedule.calls[k].step);
    call(k);
  }
  run_until(schedule.steps.size());
}

void Replay::call(std::size_t k) {
  const Schedule::Call& call = schedule_->calls[k];
  const torch::AutoGradMode graph(true);
  const Tensor given = torch::empty({std::ssize(call.operands)}, torch::kFloat64);
  std::ranges::transform(call.operands, given.data_ptr<double>(),
                         [&](const detail::Affine& x) { return value_of(x); });
  Tensor found;
  try {
    if (call.function) {
      graphs_[k] = {};
      graphs_[k] = {given, found = call.function(given.requires_grad_())};
    } else if (const auto& [operands, results] = graphs_[call.origin]; results.defined()) {
      found = results.requires_grad() ? torch::autograd::grad({results}, {operands}, {given})[0]
                                      : torch::zeros_like(operands);
    }
  } catch (const c10::Error&) {  // NOLINT(bugprone-empty-catch): the operands are out of its range
  }
  if (!found.defined()) found = torch::full({call.results}, NAN, torch::kFloat64);
  std::copy_n(found.contiguous().const_data_ptr<double>(), call.results, values() + call.out);
}

}  // namespace gvi::fused
