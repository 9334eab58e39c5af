#include "inference/linear/penalty.hpp"

#include <torch/optim/lbfgs.h>

#include "base/numerics.hpp"
#include "gvi/divergence/power.hpp"
#include "inference/problem/locate.hpp"
#include "pieces/family/gaussian_family.hpp"

namespace gvi::detail {
namespace {

/// A step may widen a variance tenfold at most, which also mends an indefinite Hessian.
constexpr double least_precision = 0.1;

// The weak prior's sds. The first two are for the outputs' own sd in any direction of the inputs.
constexpr double number_sd = 1000;  // in the targets' sds
constexpr double log_sd = 10;       // for log odds, rates and times, and for an indicator's effect
constexpr double unseen_sd = 10;

Gaussian triangular(const Tensor& mean, const Tensor& factor) {
  const Tensor lower = lower_root(factor).unsqueeze(0);
  return {.mean = mean.unsqueeze(0), .log_scale = lower.diagonal(0, 1, 2).log(), .factor = lower};
}

}  // namespace

double NewtonStep::size() const {
  return (shift.square().sum() + precisions.log().square().sum() / 2).item<double>();
}

Estimate NewtonStep::from(const Estimate& start, double share) const {
  return {start.mean + share * start.factor.mv(shift),
          start.factor.mm(axes * (1 - share + share * precisions).rsqrt()).contiguous()};
}

Penalty::Penalty(const LinearModel& model, const Design& design, const RowLosses& losses,
                 bool wants_weak)
    : design_(design), losses_(losses), divergence_(model.objective->blocks()[0].divergence) {
  const RandomTensor block = model.objective->blocks()[0].tensor;
  is_kl = divergence_.as<KlDivergenceImpl>() != nullptr;
  is_update = block->prior().as<FittedPriorImpl>() != nullptr;
  is_weak = wants_weak && is_kl && !is_update;
  if (!is_weak) {
    take_given(block);
    return;
  }
  const Tensor y = model.y.size(1) == 1 || has_compound_rows(model.objective->loss()->likelihood())
                       ? losses.linked(0)
                       : model.y;
  if (const auto sd = y.masked_select(y.isfinite()).std(false).item<double>();
      !losses.kind.discrete && sd > 0)
    unit = sd;
  mean = model.y.new_zeros({design.size() * losses.outputs});
  learns_scale = (model.weights.sum() < 2 * design.is_seen.sum()).item<bool>();
  learns_scale ? set_scale(unit) : make_weak();
}

void Penalty::take_given(const RandomTensor& block) {
  given_ = block->prior()->gaussian(block->family()->mean().detach()).value_or(Gaussian());
  if (losses_.drops_first) {
    const auto against_first = [&](const Tensor& values) {
      const Tensor each = values.reshape({design_.size(), losses_.outputs + 1, -1});
      return (each.slice(1, 1) - each.slice(1, 0, 1)).flatten(0, 1);
    };
    given_ = triangular(against_first(given_.mean).flatten(), against_first(given_.cholesky()));
  }
  const Tensor map =
      torch::kron(design_.to_block.contiguous(), torch::eye(losses_.outputs, torch::kFloat64));
  const Tensor root = solve_lower(given_.cholesky()[0], map);
  mean = torch::linalg_solve(map, given_.mean[0]);
  precision = root.t().mm(root);
}

// Since it is stated in whitened coordinates, nearly collinear inputs are not shrunk.
void Penalty::make_weak() {
  const double sd = losses_.can_separate() ? log_sd * std::max(unit, 1.0) : number_sd * unit;
  const Tensor own = (design_.is_seen / sd + (1 - design_.is_seen) / unseen_sd).square();
  own[-1].mul_(1e-6);
  Tensor each = own.diag();
  if (losses_.can_separate()) {  // or else a rare level could have a vast effect
    const Tensor effects = design_.gap.unsqueeze(1) * design_.to_block.slice(0, 0, -1) / sd;
    each += effects.t().mm(effects);
  }
  precision = torch::kron(each, torch::eye(losses_.outputs, torch::kFloat64));
}

void Penalty::set_scale(double scale) {
  const Tensor own = design_.to_standard.square().sum(0) / (scale * scale);
  own[-1] = std::pow(number_sd * log_sd * unit, -2);
  precision = own.repeat_interleave(losses_.outputs).diag();
}

// MacKay's (1992) update, under a gamma prior of shape 2 that keeps the scale off 0.
double Penalty::better_scale(const Estimate& estimate, double scale) const {
  const Tensor slopes = by_output(design_.to_standard.slice(0, 0, -1), estimate.mean);
  const double count = std::max(pinned(estimate) - static_cast<double>(losses_.outputs), 1e-9);
  const double best = std::sqrt((slopes.square().sum().item<double>() + scale * scale) / count);
  return std::min(std::clamp(std::sqrt(best * scale), scale / 2, 2 * scale), 2.5 * unit);
}

double Penalty::pinned(const Estimate& estimate) const {
  return static_cast<double>(mean.size(0)) -
         (estimate.factor * precision.mm(estimate.factor)).sum().item<double>();
}

Tensor Penalty::divergence_of(const Estimate& estimate) const {
  const FixedGaussian posterior(triangular(by_output(design_.to_block, estimate.mean),
                                           by_output(design_.to_block, estimate.factor)));
  const FixedGaussian prior(given_);
  return divergence_->evaluate(Pair(posterior, prior));
}

double Penalty::value(const Estimate& estimate, bool as_kl) const {
  if (!as_kl) return divergence_of(estimate).item<double>();
  const Tensor shift = estimate.mean - mean;
  const auto log_det = [](const Tensor& m) { return std::get<1>(torch::linalg_slogdet(m)); };
  return (0.5 * (shift.dot(precision.mv(shift)) - pinned(estimate) - log_det(precision)) -
          log_det(estimate.factor))
      .item<double>();
}

NewtonStep Penalty::step(const Estimate& estimate, const Tensor& gradient, const Tensor& hessian,
                         bool as_kl) const {
  const Tensor& factor = estimate.factor;
  const auto [values, axes] =
      torch::linalg_eigh(factor.t().mm(as_kl ? hessian + precision : hessian).mm(factor));
  if (as_kl) {
    const Tensor precisions = values.abs().clamp_min(least_precision);
    const Tensor slope = factor.t().mv(gradient + precision.mv(estimate.mean - mean));
    return {-axes.mv(axes.t().mv(slope) / precisions), precisions, axes};
  }

  // Under another divergence there is no formula, but L-BFGS needs no more passes over the rows.
  const Tensor slope = factor.t().mv(gradient);
  const Tensor root = (axes * values.abs().sqrt()).t();
  const Tensor moves = factor.new_zeros({factor.size(0) + 1, factor.size(0)}).requires_grad_();
  const auto lower = [&] { return moves.slice(0, 1).tril(-1) + moves.diagonal(-1).exp().diag(); };
  torch::optim::LBFGS search({moves}, torch::optim::LBFGSOptions(1)
                                          .max_iter(100)
                                          .history_size(10)
                                          .tolerance_change(1e-12)
                                          .line_search_fn("strong_wolfe"));
  search.step([&] {
    search.zero_grad(/*set_to_none=*/false);
    const Tensor shift = moves[0];
    const Tensor objective = slope.dot(shift) +
                             (root.mv(shift).square().sum() + root.mm(lower()).square().sum()) / 2 +
                             divergence_of({estimate.mean + factor.mv(shift), factor.mm(lower())});
    if (!objective.isfinite().item<bool>()) return torch::full({}, 1e30, torch::kFloat64);
    objective.backward();
    return objective.detach();
  });
  const auto [variances, new_axes] = torch::linalg_eigh(lower().mm(lower().t()));
  return {moves[0].detach(), 1 / variances, new_axes};
}

}  // namespace gvi::detail
