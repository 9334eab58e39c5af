#include "inference/linear/row_losses.hpp"

#include <torch/autograd.h>

#include "base/numerics.hpp"
#include "layers/step.hpp"
#include "pieces/family/gaussian_algebra.hpp"

namespace gvi::detail {
namespace {

/// While it lives, the noise is a constant.
class HeldNoise {
 public:
  explicit HeldNoise(const NamedTensors& noise) : noise_(noise) { set(false); }
  ~HeldNoise() { set(true); }
  HeldNoise(const HeldNoise&) = delete;
  HeldNoise& operator=(const HeldNoise&) = delete;

 private:
  void set(bool trains) const {
    for (const auto& [name, parameter] : noise_) parameter.requires_grad_(trains);
  }

  const NamedTensors& noise_;
};

/// Nodes `[points, outputs]` for a standard normal, and their weights. With one output, there are
/// more of them as the `variance` grows beside the loss's own width of about 1.
Quadrature rule_for(std::int64_t outputs, double variance) {
  if (outputs > 1) {  // exact for cubics
    const Tensor axes = std::sqrt(outputs) * torch::eye(outputs, torch::kFloat64);
    return {torch::cat({axes, -axes}),
            axes.new_full({2 * outputs}, 0.5 / static_cast<double>(outputs))};
  }
  static const std::array rules{gauss_hermite(3), gauss_hermite(8), gauss_hermite(32)};
  const Quadrature& rule = rules.at(variance < 0.02 ? 0 : variance < 0.3 ? 1 : 2);
  return {rule.nodes.unsqueeze(1), rule.weights};
}

Latent as_latent(const Tensor& mean, const Tensor& covariance) {
  return {mean.unsqueeze(0), (mean.size(1) == 1 ? covariance.squeeze(2) : covariance).unsqueeze(0)};
}

}  // namespace

RowLosses::RowLosses(const LinearModel& model, const Design& design)
    : kind(kind_of(model.objective->loss()->likelihood())),
      drops_first(kind.classes == model.objective->loss()->outputs(model.y.size(1)) &&
                  model.y.size(1) == 1),
      outputs(model.objective->loss()->outputs(model.y.size(1)) - (drops_first ? 1 : 0)),
      loss_weight(model.objective->options().loss_weight / model.objective->blocks()[0].weight),
      weights(loss_weight * model.weights),
      model_(model),
      design_(design),
      loss_(model.objective->loss()),
      noise_(trainable_parameters(*loss_.ptr())),
      chunk_(rows_at_once(design.size() * outputs * outputs)) {
  const Tensor unit = torch::eye(outputs, torch::kFloat64);
  has_closed_form_ =
      !drops_first && loss_
                          ->closed_form(as_latent(unit.slice(0, 0, 1), unit.unsqueeze(0)),
                                        Targets(model.y.slice(0, 0, 1), unit.options()))
                          .defined();
}

OutputMoments RowLosses::moments(const Estimate& estimate) const {
  const std::int64_t rows = design_.x.size(0);
  const Tensor mean = design_.to_seen.mm(estimate.mean.view({-1, outputs}));
  const Tensor factor = by_output(design_.to_seen, estimate.factor).view({design_.size(), -1});
  OutputMoments at{mean.new_empty({rows, outputs}), mean.new_empty({rows, outputs, outputs})};
  for (std::int64_t first = 0; first < rows; first += chunk_) {
    const auto part = [&](const Tensor& all) { return all.slice(0, first, first + chunk_); };
    const Tensor x = design_.centred(part(design_.x));
    const Tensor spread = x.mm(factor).view({x.size(0), outputs, -1});
    part(at.mean).copy_(x.mm(mean));
    part(at.covariance)
        .copy_(outputs == 1 ? spread.square_().sum(2, true) : spread.bmm(spread.mT()));
  }
  return at;
}

// Each point of the quadrature is given to the loss as a row, since a loss averages its draws.
Tensor RowLosses::expected(const Tensor& mean, const Tensor& covariance, const Tensor& y,
                           const Tensor& like) const {
  if (has_closed_form_) return loss_->expectation(as_latent(mean, covariance), {y, y.options()});
  const Tensor log_variance =
      loss_->likelihood() ? loss_->likelihood()->noise_log_variance() : Tensor();
  const double width = log_variance.defined() ? std::exp(log_variance.min().item<double>()) : 1;
  const auto [nodes, node_weights] = rule_for(outputs, like.max().item<double>() / width);
  const Tensor offsets = outputs == 1
                             ? nodes.unsqueeze(1) * safe_sqrt(covariance.squeeze(2))
                             : cholesky_or_nan(covariance).matmul(nodes.t()).permute({2, 0, 1});
  const Tensor points = torch::constant_pad_nd(mean + offsets, {drops_first ? 1 : 0, 0});
  const Tensor values =
      loss_->expectation(points.flatten(0, 1), {y.repeat({nodes.size(0), 1}), y.options()});
  return node_weights.matmul(values.view({nodes.size(0), -1}));
}

double RowLosses::sum(const OutputMoments& at, const OutputMoments& like) const {
  double result = 0;
  for (std::int64_t first = 0; first < at.mean.size(0); first += 4 * chunk_) {
    const auto part = [&](const Tensor& all) { return all.slice(0, first, first + 4 * chunk_); };
    result += expected(part(at.mean), part(at.covariance), part(model_.y), part(like.covariance))
                  .dot(part(weights))
                  .item<double>();
  }
  return result;
}

double RowLosses::total(const OutputMoments& at, const OutputMoments& like) const {
  const HeldNoise held(noise_);
  return sum(at, like);
}

// The expected curvature is twice the derivative in the covariance (Price 1958), so a loss with
// corners has one too.
RowSlopes RowLosses::slopes(const OutputMoments& at) const {
  const HeldNoise held(noise_);
  RowSlopes all{torch::empty_like(weights), torch::empty_like(at.mean),
                torch::empty_like(at.covariance)};
  for (std::int64_t first = 0; first < at.mean.size(0); first += 4 * chunk_) {
    const auto part = [&](const Tensor& each) { return each.slice(0, first, first + 4 * chunk_); };
    const torch::AutoGradMode with_grad(true);
    const Tensor mean = part(at.mean).detach().requires_grad_();
    const Tensor covariance = part(at.covariance).detach().requires_grad_();
    const Tensor values = expected(mean, covariance, part(model_.y), covariance.detach());
    const std::vector<Tensor> found = torch::autograd::grad({values.sum()}, {mean, covariance});
    part(all.value).copy_(values.detach());
    part(all.slope).copy_(found[0]);
    part(all.curvature).copy_(found[1] + found[1].mT());
  }
  return all;
}

Tensor RowLosses::gradient(const Tensor& slope) const {
  const Tensor weighted = slope * weights.unsqueeze(1);
  const Tensor intercept = weighted.sum(0, true);
  const Tensor inputs = design_.x.t().mm(weighted) - design_.centre.unsqueeze(1) * intercept;
  return design_.to_seen.t().mm(torch::cat({inputs, intercept})).flatten();
}

Tensor RowLosses::hessian(const Tensor& curvature) const {
  const std::int64_t size = design_.size();
  const Tensor sums = weights.new_zeros({size, outputs * outputs * size});
  for (std::int64_t first = 0; first < weights.size(0); first += chunk_) {
    const auto part = [&](const Tensor& all) { return all.slice(0, first, first + chunk_); };
    const Tensor x = design_.centred(part(design_.x));
    const Tensor each = part(curvature).flatten(1) * part(weights).unsqueeze(1);
    sums.addmm_(x.t(), (each.unsqueeze(2) * x.unsqueeze(1)).flatten(1));
  }
  const Tensor whitened = design_.to_seen.t().mm(sums).view({-1, size}).mm(design_.to_seen);
  return whitened.view({size, outputs, outputs, size})
      .transpose(2, 3)
      .reshape({size * outputs, -1});
}

Tensor RowLosses::noise() const {
  std::vector<Tensor> parts{weights.new_empty({0})};
  for (const auto& [name, parameter] : noise_) parts.push_back(parameter.detach().flatten());
  return torch::cat(parts);
}

void RowLosses::set_noise(const Tensor& values) const {
  std::int64_t first = 0;
  for (const auto& [name, parameter] : noise_) {
    parameter.detach().copy_(values.narrow(0, first, parameter.numel()).view_as(parameter));
    first += parameter.numel();
  }
}

void RowLosses::project() const {
  if (loss_->likelihood()) loss_->likelihood()->project();
  for (const auto& [name, parameter] : noise_) {
    if (name.ends_with("log_variance")) parameter.detach().clamp_min_(std::log(least_variance));
  }
}

void RowLosses::set_variance(const Tensor& variance) const {
  for (const auto& [name, parameter] : noise_) {
    if (name.ends_with("log_variance") && parameter.sizes() == variance.sizes())
      parameter.detach().copy_(variance.log());
  }
  project();
}

bool RowLosses::is_at_noise_floor() const {
  const Likelihood& likelihood = loss_->likelihood();
  return likelihood && likelihood->noise_log_variance().defined() &&
         std::exp(likelihood->noise_log_variance().min().item<double>() / 2) <
             2 * likelihood->noise_floor();
}

double RowLosses::improve_noise(const OutputMoments& at, double stride) const {
  const Tensor start = noise();
  if (start.numel() == 0) return 0;
  const double before = sum(at, at);
  const Tensor nudges = nudge * torch::eye(start.size(0), start.options());
  const auto change = [&](const Tensor& step) {
    set_noise(start + step);
    return sum(at, at) - before;
  };
  const Tensor step = torch::zeros_like(start);
  for (std::int64_t j = 0; j < start.size(0); ++j) {
    const double up = change(nudges[j]);
    const double down = change(-nudges[j]);
    const double slope = (up - down) / (2 * nudge);
    step[j] = -slope / std::max({(up + down) / (nudge * nudge), std::abs(slope), 1e-9});
  }
  for (int halvings = 0; halvings < 6; ++halvings, step.div_(2)) {
    set_noise(start + step);
    project();
    const double fall = before - sum(at, at);
    if (!(fall > 0)) continue;
    set_noise(start + (stride * step).clamp(-1, 1));
    project();
    return fall;
  }
  set_noise(start);
  return 0;
}

}  // namespace gvi::detail
