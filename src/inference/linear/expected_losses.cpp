#include "inference/linear/expected_losses.hpp"

#include <torch/autograd.h>

#include "base/numerics.hpp"
#include "gvi/random.hpp"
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

/// Of the noise around the output, whether it is fixed or learned; undefined if there is none.
Tensor log_variance_of(const Likelihood& likelihood, const NamedTensors& noise) {
  const auto found = std::ranges::find_if(
      noise, [](const auto& item) { return item.first.ends_with("log_variance"); });
  return found != noise.end() ? found->second : likelihood->noise_log_variance();
}

}  // namespace

ExpectedLosses::ExpectedLosses(const Loss& loss, const Tensor& y, const Tensor& row_weights,
                               double weight, std::int64_t chunk)
    : kind(kind_of(loss->likelihood())),
      drops_first(kind.classes == loss->outputs(y.size(1)) && y.size(1) == 1),
      outputs(loss->outputs(y.size(1)) - (drops_first ? 1 : 0)),
      only_slopes(has_only_slopes(loss)),
      loss_weight(weight),
      weights(weight * row_weights),
      loss_(loss),
      y_(y),
      noise_(trainable_parameters(*loss_.ptr())),
      chunk_(chunk) {
  const Tensor unit = torch::eye(outputs, torch::kFloat64);
  has_closed_form_ =
      !drops_first && loss_
                          ->closed_form(as_latent(unit.slice(0, 0, 1), unit.unsqueeze(0)),
                                        Targets(y.slice(0, 0, 1), unit.options()))
                          .defined();
}

Tensor ExpectedLosses::linked(std::int64_t k) const {
  if (const Likelihood& likelihood = loss_->likelihood()) {
    if (Tensor own = likelihood->linked({y_, y_.options()}); own.defined()) return own;
  }
  const Tensor given = y_.select(1, k);
  if (kind.classes > 0) return torch::zeros_like(given);
  const Tensor y = given.isnan().any().item<bool>()
                       ? torch::where(given.isnan(), given.nanmedian().nan_to_num(), given)
                       : given;
  return kind.discrete ? (y + 0.5).log() : y;
}

Tensor ExpectedLosses::untied(const Tensor& linked) const {
  if (!only_slopes) return linked;
  return linked +
         0.5 * normal(linked.sizes(), linked.options()) * (y_.select(1, 0) != y_.select(1, 1));
}

// Each point of the quadrature is given to the loss as a row, since a loss averages its draws.
Tensor ExpectedLosses::expected(const Tensor& mean, const Tensor& covariance, const Tensor& y,
                                const Tensor& like) const {
  if (has_closed_form_) return loss_->expectation(as_latent(mean, covariance), {y, y.options()});
  const Tensor log_variance =
      loss_->likelihood() ? log_variance_of(loss_->likelihood(), noise_) : Tensor();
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

double ExpectedLosses::sum(const OutputMoments& at, const OutputMoments& like) const {
  double result = 0;
  for (std::int64_t first = 0; first < at.mean.size(0); first += chunk_) {
    const auto part = [&](const Tensor& all) { return all.slice(0, first, first + chunk_); };
    result += expected(part(at.mean), part(at.covariance), part(y_), part(like.covariance))
                  .dot(part(weights))
                  .item<double>();
  }
  return result;
}

double ExpectedLosses::total(const OutputMoments& at, const OutputMoments& like) const {
  if (!only_slopes) {
    const HeldNoise held(noise_);
    return sum(at, like);
  }
  const OutputMoments step{at.mean - like.mean, at.covariance - like.covariance};
  double result = sum(like, like);
  for (const double node : {-std::sqrt(0.15), 0.0, std::sqrt(0.15)}) {  // Gauss and Legendre's
    const RowSlopes there = slopes(
        {like.mean + (0.5 + node) * step.mean, like.covariance + (0.5 + node) * step.covariance});
    const Tensor rises =
        (there.slope * step.mean).sum(1) + (there.curvature * step.covariance).sum({1, 2}) / 2;
    result += weights.dot(rises).item<double>() * (node == 0 ? 8 : 5) / 18;
  }
  return result;
}

// The expected curvature is twice the derivative in the covariance (Price 1958), so a loss with
// corners has one too.
RowSlopes ExpectedLosses::slopes(const OutputMoments& at) const {
  const HeldNoise held(noise_);
  RowSlopes all{torch::empty_like(weights), torch::empty_like(at.mean),
                torch::empty_like(at.covariance)};
  for (std::int64_t first = 0; first < at.mean.size(0); first += chunk_) {
    const auto part = [&](const Tensor& each) { return each.slice(0, first, first + chunk_); };
    const torch::AutoGradMode with_grad(true);
    const Tensor mean = part(at.mean).detach().requires_grad_();
    const Tensor covariance = part(at.covariance).detach().requires_grad_();
    const Tensor values = expected(mean, covariance, part(y_), covariance.detach());
    const std::vector<Tensor> found = torch::autograd::grad({values.sum()}, {mean, covariance});
    part(all.value).copy_(values.detach());
    part(all.slope).copy_(found[0]);
    part(all.curvature).copy_(found[1] + found[1].mT());
  }
  return all;
}

Tensor ExpectedLosses::noise() const {
  std::vector<Tensor> parts{weights.new_empty({0})};
  for (const auto& [name, parameter] : noise_) parts.push_back(parameter.detach().flatten());
  return torch::cat(parts);
}

void ExpectedLosses::set_noise(const Tensor& values) const {
  std::int64_t first = 0;
  for (const auto& [name, parameter] : noise_) {
    parameter.detach().copy_(values.narrow(0, first, parameter.numel()).view_as(parameter));
    first += parameter.numel();
  }
}

void ExpectedLosses::project() const {
  if (loss_->likelihood()) loss_->likelihood()->project();
  for (const auto& [name, parameter] : noise_) {
    if (name.ends_with("log_variance")) parameter.detach().clamp_min_(std::log(least_variance));
  }
}

void ExpectedLosses::set_variance(const Tensor& variance) const {
  for (const auto& [name, parameter] : noise_) {
    if (name.ends_with("log_variance") && parameter.sizes() == variance.sizes())
      parameter.detach().copy_(variance.log());
  }
  project();
}

bool ExpectedLosses::is_at_noise_floor() const {
  const Likelihood& likelihood = loss_->likelihood();
  return likelihood && likelihood->noise_log_variance().defined() &&
         std::exp(likelihood->noise_log_variance().min().item<double>() / 2) <
             2 * likelihood->noise_floor();
}

// A backward pass is linear in the rows' weights, so a second one gives each row's part.
Tensor ExpectedLosses::noise_slopes(const OutputMoments& at) const {
  const Tensor all = weights.new_empty({weights.size(0), noise().size(0)});
  std::vector<Tensor> parameters;
  for (const auto& [name, parameter] : noise_) parameters.push_back(parameter);
  for (std::int64_t first = 0; first < at.mean.size(0); first += chunk_) {
    const auto part = [&](const Tensor& each) { return each.slice(0, first, first + chunk_); };
    const torch::AutoGradMode with_grad(true);
    const Tensor values =
        expected(part(at.mean), part(at.covariance), part(y_), part(at.covariance));
    const Tensor shares = torch::ones_like(values).requires_grad_();
    std::int64_t j = 0;
    for (const Tensor& sums : torch::autograd::grad({values}, parameters, {shares}, true, true)) {
      for (const Tensor& each : sums.flatten().unbind())
        part(all).select(1, j++).copy_(torch::autograd::grad({each}, {shares}, {}, true)[0]);
    }
  }
  return all;
}

double ExpectedLosses::improve_noise(const OutputMoments& at, double stride) const {
  const Tensor start = noise();
  if (start.numel() == 0) return 0;
  const double before = only_slopes ? 0 : sum(at, at);
  const Tensor nudges = nudge * torch::eye(start.size(0), start.options());
  const auto change = [&](const Tensor& step) {
    set_noise(start + (only_slopes ? step / 2 : step));
    return only_slopes ? weights.dot(noise_slopes(at).mv(step)).item<double>()
                       : sum(at, at) - before;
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
    const double fall = -change(noise() - start);
    if (!(fall > 0)) continue;
    set_noise(start + (stride * step).clamp(-1, 1));
    project();
    return fall;
  }
  set_noise(start);
  return 0;
}

}  // namespace gvi::detail
