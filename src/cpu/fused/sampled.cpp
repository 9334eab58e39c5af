#include "base/simd/subnormals.hpp"
#include "cpu/fused/backend.hpp"
#include "cpu/stage/runner.hpp"

namespace gvi::fused {

// A chunk of rows stays in the cache while every draw passes over it. Each output's values lie
// together, so that a likelihood's formulas run on whole vectors.
Attempt<Tensor> CpuBackend::sampled(const detail::Route& route,
                                    const std::function<Tensor(const Tensor&)>& draws_of,
                                    const Tensor& x) const {
  GVI_TRY(chain, Chain::of(route));
  if (!is_flat_float(x)) return not_flat_float;
  if (x.dim() != 2 || x.size(1) != chain.inputs()) return Declined{"it takes rows of inputs"};
  std::vector<Tensor> weights;
  for (const Stage& stage : chain.stages()) {
    const Tensor& own = weights.emplace_back(draws_of(stage.posterior.mean));
    if (!own.defined() || !is_flat_float(own) || own.size(0) != weights[0].size(0) ||
        own.sizes().slice(1) != stage.posterior.mean.sizes())
      return Declined{"it takes float32 draws of every layer"};
  }
  const std::int64_t draws = weights[0].size(0);
  const std::int64_t rows = x.size(0);
  const Tensor result = torch::empty({chain.outputs(), draws, rows}, torch::kFloat64);
  auto* cells = result.data_ptr<double>();
  constexpr std::int64_t chunk = 64;  // too few for the BLAS, so no row's result depends on others
  Runner runner(chain, loops_, chunk);
  Floats trace(runner.trace_size());
  [[maybe_unused]] const loops::FlushSubnormals flush;
  for (std::int64_t first = 0; first < rows; first += chunk) {
    const std::int64_t count = std::min(chunk, rows - first);
    runner.use(trace.data(), count);
    runner.load(x.const_data_ptr<float>() + first * chain.inputs());
    for (std::int64_t draw = 0; draw < draws; ++draw) {
      for (std::size_t k = 0; k < weights.size(); ++k)
        chain.hold(k, weights[k].const_data_ptr<float>() + draw * weights[k].stride(0));
      runner.forward();
      const Outputs lines = runner.outputs();
      for (std::int64_t j = 0; j < chain.outputs(); ++j)
        std::copy_n(lines.mean + j * lines.layout.cell, count,
                    cells + (j * draws + draw) * rows + first);
    }
  }
  return result.permute({1, 2, 0});
}

}  // namespace gvi::fused
