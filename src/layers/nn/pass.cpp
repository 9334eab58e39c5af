#include "layers/nn/pass.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/numerics.hpp"
#include "gvi/random.hpp"

namespace gvi::detail {
namespace {

thread_local Pass* current_pass = nullptr;

BlockDraws::Kind kind_of_draws(const ForwardOptions& options) {
  if (options.estimator == Estimator::mean) return BlockDraws::Kind::mean;
  return options.same_for_rows ? BlockDraws::Kind::mirrored : BlockDraws::Kind::independent;
}

}  // namespace

Pass::Pass(const ForwardOptions& options, const Backend& backend, bool ambient)
    : options_(options),
      backend_(backend),
      draws_(options.draws, kind_of_draws(options), ambient),
      outer_(current_pass) {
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

Activation Pass::propagate(const Layer& layer, const Tensor& h) {
  const FullPrecision full;
  return layer.propagate(widened(h), *this);
}

Tensor Pass::draw(const Activation& activation) const {
  const auto& [mean, variance] = activation;
  if (!variance.defined() || options_.estimator == Estimator::mean) return mean;
  const Tensor noise = options_.same_for_rows
                           ? antithetic({options_.draws, 1, mean.size(2)}, mean.options())
                           : normal({options_.draws, mean.size(1), mean.size(2)}, mean.options());
  return mean.addcmul(safe_sqrt(variance), noise);
}

std::uint64_t Pass::seed_for(const RandomTensorImpl& block) {
  const auto [entry, is_new] = seeds_.try_emplace(&block);
  if (is_new) entry->second = drawn_seed();
  return entry->second;
}

Tensor Layer::draw_output(const Tensor& x, bool as_function) const {
  Pass single({.estimator = Estimator::weights, .functions = as_function}, backend_for(false));
  Pass& pass = Pass::current() != nullptr ? *Pass::current() : single;
  return pass.draw(pass.propagate(*this, x.unsqueeze(0))).squeeze(0);
}

}  // namespace gvi::detail
