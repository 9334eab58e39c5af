#include "gvi/random.hpp"

#include "base/seed.hpp"
#include "base/simd/normal.hpp"

namespace gvi {
namespace {

thread_local RandomScope* innermost_scope = nullptr;

}  // namespace

RandomScope::RandomScope(std::uint64_t seed, bool on_cpu)
    : seed_(detail::mix(seed, 0)), on_cpu_(on_cpu), outer_(innermost_scope) {
  innermost_scope = this;
}

RandomScope::~RandomScope() { innermost_scope = outer_; }

std::uint64_t detail::next_seed() { return mix(innermost_scope->seed_, innermost_scope->calls_++); }

std::uint64_t detail::drawn_seed() {
  return innermost_scope != nullptr
             ? next_seed()
             : torch::randint(1LL << 62, {}, torch::kLong).item<std::int64_t>();
}

Tensor normal(at::IntArrayRef shape, const torch::TensorOptions& options) {
  RandomScope* scope = innermost_scope;
  if (scope == nullptr) return torch::randn(shape, options);
  if (!options.device().is_cpu() && !scope->on_cpu_) {
    if (!scope->generator_ || scope->generator_->device() != options.device()) {
      scope->generator_ = at::globalContext().defaultGenerator(options.device()).clone();
      scope->generator_->set_current_seed(detail::next_seed());
    }
    return torch::randn(shape, scope->generator_, options);
  }
  // Every dtype gets the same numbers, so float32 and float64 runs can be compared draw by draw.
  const Tensor draws = torch::empty(shape, torch::kFloat32);
  loops::normal(detail::next_seed(), draws.data_ptr<float>(), draws.numel());
  return draws.to(options.dtype()).to(options.device()).requires_grad_(options.requires_grad());
}

}  // namespace gvi
