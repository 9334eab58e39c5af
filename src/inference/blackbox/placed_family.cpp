#include "inference/blackbox/placed_family.hpp"

#include "pieces/family/gaussian_family.hpp"

namespace gvi::detail {

PlacedFamily::PlacedFamily(const FamilyFactory& family, const Place& place, const Tensor& like,
                           double base_scale)
    : base(family(torch::zeros_like(like), base_scale)),
      shift(torch::zeros_like(like).requires_grad_()),
      travel(beside(like, place.root)),
      centre_(beside(like, place.centre).unsqueeze(0)) {
  const auto* gaussian = base.as<GaussianFamily>();
  if (gaussian != nullptr && gaussian->shape == GaussianFamily::Shape::full)
    factor_ = travel.unsqueeze(0);
  // The best mean field has each coordinate's sd given the others.
  const Tensor inverse = torch::linalg_solve_triangular(
      place.root, torch::eye(like.size(1), torch::kFloat64), /*upper=*/false);
  log_scale_ =
      beside(like, factor_.defined() ? place.root.diagonal().log() : -inverse.norm(2, 0).log())
          .unsqueeze(0);
  reset();
  if (gaussian != nullptr)
    base.as<GaussianFamily>()->location.requires_grad_(false);  // the shift does its job
}

void PlacedFamily::reset() {
  own("base", base);
  own("shift", shift);
  travel = register_buffer("travel", travel.clone());
  centre_ = register_buffer("centre", centre_.clone());
  log_scale_ = register_buffer("log_scale", log_scale_.clone());
  if (factor_.defined()) factor_ = register_buffer("factor", factor_.clone());
}

Gaussian PlacedFamily::frame() const {
  return {.mean = centre_.addmm(shift, travel.t()), .log_scale = log_scale_, .factor = factor_};
}

Tensor PlacedFamily::sample(std::int64_t count) const {
  const Tensor draws = base->sample(count);
  return frame().mean +
         (factor_.defined() ? draws.matmul(factor_[0].t()) : draws * log_scale_.exp());
}

Tensor PlacedFamily::log_density(const Tensor& x) const {
  if (const auto q = gaussian()) return q->log_density(x);
  const Tensor terms = base->log_density((x - frame().mean) * (-log_scale_).exp());
  return terms - (terms.size(2) == x.size(2) ? log_scale_ : log_scale_.sum());
}

std::optional<Gaussian> PlacedFamily::gaussian() const {
  const auto q = base->gaussian();
  if (!q) return std::nullopt;
  const auto scaled = [&](const Tensor& columns) {
    if (!columns.defined()) return columns;
    return factor_.defined() ? factor_.bmm(columns) : log_scale_.exp().unsqueeze(2) * columns;
  };
  return Gaussian{.mean = frame().mean + scaled(q->mean.unsqueeze(2)).squeeze(2),
                  .log_scale = q->log_scale + log_scale_,
                  .factor = scaled(q->factor),
                  .loadings = scaled(q->loadings)};
}

void PlacedFamily::assign(const Gaussian& value) {
  const torch::NoGradGuard no_grad;
  base->assign(value.standardised(frame()));
}

void PlacedFamily::set_stride(double stride) {
  const torch::NoGradGuard no_grad;
  centre_.copy_(frame().mean);
  shift.zero_();
  travel.mul_(stride / std::exchange(stride_, stride));
}

}  // namespace gvi::detail
