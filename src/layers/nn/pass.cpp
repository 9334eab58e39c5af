#include "layers/nn/pass.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/numerics.hpp"
#include "gvi/random.hpp"

namespace gvi::detail {
namespace {

thread_local Pass* current_pass = nullptr;

}  // namespace

Pass::Pass(const ForwardOptions& options, bool ambient) : options_(options), outer_(current_pass) {
  if (ambient) current_pass = this;
}

Pass::~Pass() { current_pass = outer_; }

Pass* Pass::current() { return current_pass; }

bool Pass::claim_local(const RandomTensorImpl& block) {
  if (options_.estimator != Estimator::local && options_.estimator != Estimator::moments) {
    return false;
  }
  if (std::ranges::find(claimed_, &block) != claimed_.end()) {
    refuse("gvi::forward: a layer is used twice, which needs the weights estimator");
  }
  claimed_.push_back(&block);
  return true;
}

Tensor Pass::weights(const RandomTensorImpl& block) {
  for (const auto& [owner, values] : drawn_) {
    if (owner == &block) return values;
  }
  const FamilyBase& family = *block.family();
  const std::int64_t draws = options_.draws;
  Tensor values;
  if (options_.estimator == Estimator::mean) {
    values = family.mean().unsqueeze(0);
  } else if (options_.same_for_rows && draws % 2 == 0 && family.gaussian()) {
    const Tensor half = family.sample(draws / 2);  // mirrored pairs steady the predictive mean
    values = torch::cat({half, 2 * family.mean() - half});
  } else {
    values = family.sample(draws);
  }
  return drawn_.emplace_back(&block, values).second;
}

Tensor Pass::sample(const Activation& activation) const {
  const auto& [mean, variance] = activation;
  if (!variance.defined() || options_.estimator == Estimator::mean) return mean;
  const Tensor noise = options_.same_for_rows
                           ? antithetic({options_.draws, 1, mean.size(2)}, mean.options())
                           : normal({options_.draws, mean.size(1), mean.size(2)}, mean.options());
  return mean.addcmul(safe_sqrt(variance), noise);
}

Tensor Layer::draw_output(const Tensor& x) const {
  Pass single({.estimator = Estimator::weights});
  Pass& pass = Pass::current() != nullptr ? *Pass::current() : single;
  return pass.sample(propagate(x.unsqueeze(0), pass)).squeeze(0);
}

}  // namespace gvi::detail
