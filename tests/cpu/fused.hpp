#pragma once

#include "cpu/fused/backend.hpp"
#include "layers/nn/pass.hpp"
#include "layers/objective/terms.hpp"
#include "test.hpp"

#include <catch2/generators/catch_generators_range.hpp>

/// Runs the rest of the test once for each instruction set that this processor has.
#define EACH_INSTRUCTION_SET() loops::loops_for(GENERATE(from_range(loops::instruction_sets())))

namespace gvi::test {

/// The CPU's backend on one instruction set, which remembers the parts that it took.
struct Recorder {
  explicit Recorder(const loops::Loops& loops)
      : backend(
            [this](std::string_view part, std::string_view reason) {
              if (reason.empty()) taken.emplace(part);
            },
            loops) {}

  mutable std::set<std::string> taken;
  fused::CpuBackend backend;
};

using Parts = std::set<std::string>;

/// The objective's value, then its gradient, in float64 with no fast path.
inline Tensor by_autograd(const Objective& objective, const Data& data,
                          const ForwardOptions& options, const Tensor& row_weights = {}) {
  Objective wide = std::dynamic_pointer_cast<ObjectiveImpl>(objective->clone());
  wide->to(f64);
  const RandomScope scope(5);
  const detail::Backend plain;
  const auto network = std::dynamic_pointer_cast<torch::nn::SequentialImpl>(wide->network());
  Tensor losses =
      wide->loss()->per_row(detail::forward(network, data.x.to(f64), options, plain), data.y);
  if (row_weights.defined()) losses = losses * row_weights;
  const Tensor total =
      wide->options().loss_weight * losses.mean() + detail::divergence_term(*wide, plain);
  std::vector<Tensor> trained = wide->parameters();
  std::erase_if(trained, [](const Tensor& parameter) { return !parameter.requires_grad(); });
  return torch::cat({total.view({1}), flat_gradient(total, trained)});
}

/// Float32 rows, with the second one's target missing.
inline Data float_rows(std::int64_t rows, std::int64_t inputs, bool classes) {
  const Tensor y = classes ? torch::arange(rows).remainder(3).to(f32) : torch::randn({rows});
  y[1] = NAN;
  return {.x = torch::randn({rows, inputs}), .y = y};
}

}  // namespace gvi::test
