// Each weight has a mean m and a curvature h, which give it the variance v = 1 / (s h + 1 / v0),
// where s is the rows over the divergence's weight. The mean takes Adam's step. With H the loss's
// curvature and D the divergence, the precision grows by the share
//
//     x = pace (s H v + ∂D/∂log sd) / stiffness,    as 1 + x + x²/2,
//
// where the stiffness, 2 v² ∂²D/∂v², is 1 under KL. H v is estimated by the gradient times the
// draw's offset. Where that is too noisy, the gradient's variance stands in for H, at the scale
// that makes the two agree over all the weights.

#include "inference/optimiser/weight_rule.hpp"

#include <torch/autograd.h>

#include "gvi/divergence/power.hpp"
#include "gvi/random.hpp"

namespace gvi::detail {
namespace {

/// One value for each part, repeated for each of its weights.
Tensor spread_over(const FlatWeights& weights, const auto& value_of) {
  std::vector<double> values;
  std::vector<std::int64_t> sizes;
  for (const FlatWeights::Part& part : weights.parts) {
    values.push_back(value_of(part));
    sizes.push_back(part.parameter.numel());
  }
  const auto beside = [&](const Tensor& t) {
    return t.to(weights.mean.device(), t.scalar_type(), /*non_blocking=*/true);
  };
  return beside(at::tensor(values, weights.mean.scalar_type()))
      .repeat_interleave(beside(at::tensor(sizes)), 0, weights.mean.numel());
}

/// A parameter with no gradient gives its own values, which are then masked.
Tensor gathered(const FlatWeights& weights, bool gradients) {
  std::vector<Tensor> all;
  all.reserve(weights.parts.size());
  for (const FlatWeights::Part& part : weights.parts) {
    const Tensor& own = gradients && part.has_gradient() ? part.parameter.grad() : part.parameter;
    all.push_back(own.is_sparse() ? own.to_dense() : own);
  }
  return at::flatten_dense_tensors(all).to(weights.mean.scalar_type());
}

}  // namespace

double usual_prior_sd(at::IntArrayRef shape) {
  return shape.size() < 2
             ? 0.1
             : 1 / std::sqrt(std::max<std::int64_t>(c10::multiply_integers(shape.slice(1)), 1));
}

WeightRule::WeightRule(const Divergence& divergence, Prior prior, bool fuses)
    : divergence_(divergence),
      prior_(std::move(prior)),
      fuses_(fuses),
      is_kl_(!prior_ && divergence.as<KlDivergenceImpl>() != nullptr),
      formula_(fused::CoordinateFormula::of(divergence)) {}

std::pair<Tensor, Tensor> WeightRule::slopes(const FlatWeights& weights,
                                             const Tensor& prior_precision,
                                             const Tensor& log_sd) const {
  const auto family = [](const Tensor& mean, const Tensor& log_scale) {
    Family made = mean_field()(mean.unsqueeze(0), 1);
    made->assign({.mean = mean.unsqueeze(0), .log_scale = log_scale.unsqueeze(0)});
    return made;
  };
  const Family q = family(weights.mean, log_sd);
  const Prior prior =
      prior_ ? prior_
             : Prior(FittedPrior(family(weights.prior_mean, -0.5 * prior_precision.log())));
  const torch::AutoGradMode graph(true);
  const auto both =
      torch::autograd::grad({divergence_->evaluate(Pair(*q, *prior, 4))}, q.ptr()->parameters());
  return {both[0].flatten(), 2 * both[1].flatten()};
}

Tensor WeightRule::update_all(const FlatWeights& w, const loops::WeightUpdate& u,
                              const StepFigures& figures, const Tensor& prior_precision,
                              const Tensor& is_random) const {
  const Tensor& share = figures.data_share;
  const Tensor moves = spread_over(w, [](const auto& part) { return part.has_gradient() ? 1 : 0; });
  const Tensor learns = moves * is_random;
  const Tensor precision = share * w.curvature + prior_precision;
  Tensor pull = (w.mean - w.prior_mean) * prior_precision;
  Tensor widening = prior_precision / precision - 1;
  Tensor give = torch::ones({}, w.mean.options());
  if (!is_kl_) {
    const std::uint64_t seed = next_seed();
    const auto at = [&](double nudge) {
      const RandomScope same_draws(seed);
      return slopes(w, prior_precision, nudge - 0.5 * precision.log());
    };
    std::tie(pull, widening) = at(0);
    const Tensor stiffness =
        (at(loops::WeightRun::nudge).second - widening) * (0.5 / loops::WeightRun::nudge) -
        widening;
    give = 1 / stiffness.maximum(0.5 * widening.abs() + 1e-12);
  }
  const Tensor g = gathered(w, /*gradients=*/true).nan_to_num(0, 0, 0) +
                   figures.clipping / share * pull * is_random;
  const Tensor surprise = (g - w.first) / figures.clipping * learns;
  const Tensor change = surprise * (gathered(w, /*gradients=*/false) - w.mean);
  w.first.lerp_(g, moves * (1 - u.adam.beta1));
  w.second.lerp_(g.square(), moves * (1 - u.adam.beta2));
  w.mean.add_(moves * ((u.decay - 1) * w.mean -
                       u.adam.rate * w.first / (w.second.sqrt() + u.adam.epsilon)));

  const Tensor square = surprise.square() / precision;
  const Tensor usual = w.second * u.square_factor / figures.clipping.square() / precision * learns;
  const auto noise_of = [&](const Tensor& squares) {
    return share * (squares * (u.pace / 2 + 1e-30)).sqrt();
  };
  const Tensor bound = loops::WeightUpdate::most_square / (share * u.batch_size);
  const Tensor noise = give * noise_of(usual.minimum(bound.masked_fill(
                                  noise_of(bound) >= loops::WeightUpdate::most_noise, INFINITY)));
  const Tensor trust = (loops::WeightUpdate::most_noise / noise).clamp_max(1);
  const Tensor growth =
      u.pace * trust * (share * change + widening) +
      u.square_pace * (1 - trust) * (share * figures.squares_to_curvature * square + widening);
  const Tensor x = (growth * give * learns).clamp(-1, 1);
  w.curvature.add_(precision / share * x * (1 + x / 2)).clamp_(0, 1e15);
  return torch::stack({change.sum(), square.sum()});
}

Tensor WeightRule::pass_over(const FlatWeights& weights, loops::WeightUpdate update,
                             const StepFigures& figures, bool updates, bool draws) const {
  if (fuses_ && factorises() && fused::is_fusable(weights)) {
    update.data_share = figures.data_share.item<float>();
    update.next_data_share = figures.next_data_share.item<float>();
    update.squares_to_curvature = figures.squares_to_curvature.item<float>();
    update.clipping = figures.clipping.item<float>();
    const auto sums = fused::pass_over(weights, update, is_kl_ || !formula_ ? nullptr : &*formula_,
                                       updates, draws);
    return at::tensor({sums.pinned, sums.change, sums.squares}, torch::kFloat32);
  }
  const Tensor noise = draws ? normal(weights.mean.sizes(), weights.mean.options()) : Tensor();
  const Tensor sd = spread_over(
      weights, [](const auto& part) { return *part.prior_sd.template const_data_ptr<double>(); });
  const Tensor is_random = (sd > 0).to(sd.dtype());
  const Tensor prior_precision = (sd + (1 - is_random)).pow(-2);
  const Tensor sums = updates ? update_all(weights, update, figures, prior_precision, is_random)
                              : sd.new_zeros({2});
  const Tensor variance =
      is_random / (figures.next_data_share * weights.curvature + prior_precision);
  const auto is_drawn = [](const auto& part) { return part.parameter.requires_grad() ? 1 : 0; };
  const Tensor values =
      draws ? weights.mean + variance.sqrt() * noise * spread_over(weights, is_drawn)
            : weights.mean;
  std::vector<Tensor> parameters;
  parameters.reserve(weights.parts.size());
  for (const FlatWeights::Part& part : weights.parts) parameters.push_back(part.parameter);
  at::_foreach_copy_(parameters, at::unflatten_dense_tensors(values, parameters));
  const Tensor pinned = (figures.next_data_share * weights.curvature * variance).sum();
  return torch::cat({pinned.unsqueeze(0), sums}).to(torch::kFloat32);
}

}  // namespace gvi::detail
