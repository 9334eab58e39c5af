#include "pieces/family/draws.hpp"

namespace gvi::detail {
namespace {

thread_local BlockDraws* current_draws = nullptr;

}  // namespace

BlockDraws::BlockDraws(std::int64_t count, Kind kind, bool ambient)
    : count_(count), kind_(kind), outer_(current_draws) {
  if (ambient) current_draws = this;
}

BlockDraws::~BlockDraws() { current_draws = outer_; }

BlockDraws* BlockDraws::current() { return current_draws; }

Tensor BlockDraws::of(const RandomTensorImpl& block) {
  for (const auto& [owner, values] : drawn_) {
    if (owner == &block) return values;
  }
  // A first use with no graph must not cut off the gradients of later ones.
  const torch::AutoGradMode graph(with_graph_ || torch::GradMode::is_enabled());
  const FamilyBase& family = *block.family();
  Tensor values;
  if (kind_ == Kind::mean) {
    values = family.mean().unsqueeze(0);
  } else if (kind_ == Kind::mirrored && count_ % 2 == 0 && family.gaussian()) {
    const Tensor half = family.sample(count_ / 2);
    values = torch::cat({half, 2 * family.mean() - half});
  } else {
    values = family.sample(count_);
  }
  return drawn_.emplace_back(&block, values).second;
}

}  // namespace gvi::detail
