#include "gvi/blackbox/hmc.hpp"

#include <torch/autograd.h>

#include <algorithm>
#include <numbers>

#include "base/numerics.hpp"
#include "gvi/random.hpp"
#include "inference/blackbox/evaluate.hpp"

namespace gvi {
namespace {

/// Nesterov's dual averaging of the log step size. Hoffman and Gelman (2014), algorithm 5.
class StepSizeTuner {
 public:
  StepSizeTuner(double start, double target)
      : target_(target),
        centre_(std::log(10 * start)),
        current_(std::log(start)),
        average_(current_) {}

  void update(double acceptance) {
    ++count_;
    shortfall_ += (target_ - acceptance - shortfall_) / (count_ + 10);
    current_ = centre_ - std::sqrt(count_) / 0.05 * shortfall_;
    average_ += (current_ - average_) * std::pow(count_, -0.75);
  }
  double step(bool warm) const { return std::exp(warm ? average_ : current_); }

 private:
  double target_, centre_, current_, average_;
  double count_ = 0;
  double shortfall_ = 0;
};

/// All chains move at once, as the draws of the model's loss.
class Sampler {
 public:
  Sampler(const BlackBoxModel& model, const Data& data, const HmcOptions& options)
      : model_(model),
        data_(data),
        most_steps_(static_cast<double>(options.max_leapfrog_steps)),
        root_(torch::eye(model.start.size(0), model.start.options())),
        point_(evaluate(model.start.detach() +
                        options.start_spread *
                            normal({options.chains, model.start.size(0)}, model.start.options()))) {
    if (!point_.energy.isfinite().all().item<bool>()) {
      throw NumericalError("gvi::sample_hmc: the loss is not finite where a chain starts");
    }
  }

  const Tensor& position() const { return point_.theta; }

  /// Returns each chain's log acceptance ratio. The trajectory's length is uniform up to half a
  /// period of a whitened Gaussian, which avoids resonance.
  Tensor transition(double step) {
    const double length =
        uniform({}).item<double>() * std::min(std::numbers::pi / step, most_steps_);
    Tensor momentum = normal(point_.theta.sizes(), point_.theta.options());
    const Tensor before = point_.energy + 0.5 * momentum.square().sum(1);
    Point next = point_;
    for (int i = 0; i <= static_cast<int>(length); ++i) {
      momentum = momentum.addmm(next.slope, root_, 1, -step / 2);
      next = evaluate(next.theta.addmm(momentum, root_.t(), 1, step));
      momentum = momentum.addmm(next.slope, root_, 1, -step / 2);
    }
    const Tensor log_ratio =
        (before - next.energy - 0.5 * momentum.square().sum(1)).nan_to_num(-1e9, -1e9, -1e9);
    const Tensor accept = uniform(log_ratio.sizes()).log() < log_ratio;
    point_ = {.theta = torch::where(accept.unsqueeze(1), next.theta, point_.theta),
              .energy = torch::where(accept, next.energy, point_.energy),
              .slope = torch::where(accept.unsqueeze(1), next.slope, point_.slope)};
    return log_ratio;
  }

  /// Sets the metric to the within-chain covariance, shrunk toward its diagonal.
  void adapt_metric(const Tensor& window) {
    const Tensor gaps = (window - window.mean(1, true)).flatten(0, 1).to(torch::kFloat64);
    const auto n = static_cast<double>(gaps.size(0));
    const Tensor covariance = gaps.t().mm(gaps) / n;
    const double share = std::min(1.0, std::pow(5 * static_cast<double>(gaps.size(1)) / n, 2));
    const auto [root, status] =
        torch::linalg_cholesky_ex(covariance.lerp(covariance.diagonal().diag(), share));
    if (status.item<int>() == 0) root_ = root.to(root_.dtype());
  }

 private:
  struct Point {
    Tensor theta, energy, slope;
  };

  Tensor uniform(at::IntArrayRef shape) const {
    return torch::special_ndtr(normal(shape, root_.options()));
  }

  Point evaluate(const Tensor& position) const {
    const torch::AutoGradMode grad_mode(true);
    const Tensor theta = position.detach().requires_grad_();
    const Tensor energy = detail::losses_of(model_, theta, data_).sum(1) -
                          model_.prior->log_density(theta.unsqueeze(1)).sum({1, 2});
    return {.theta = position,
            .energy = energy.detach(),
            .slope = torch::autograd::grad({energy.sum()}, {theta})[0]};
  }

  const BlackBoxModel& model_;
  const Data& data_;
  double most_steps_;
  Tensor root_;  // of the inverse mass matrix
  Point point_;
};

}  // namespace

Chains sample_hmc(const BlackBoxModel& model, const Data& data, const HmcOptions& options) {
  constexpr const char* where = "gvi::sample_hmc";
  detail::check_model(model);
  detail::positive(where, "chains", options.chains);
  detail::positive(where, "max_leapfrog_steps", options.max_leapfrog_steps);
  detail::probability(where, "target_acceptance", options.target_acceptance);
  detail::require(options.warmup >= 100, where, "warmup", options.warmup, "at least 100");
  detail::require(options.draws >= 8, where, "draws", options.draws, "at least 8");

  const RandomScope scope(options.seed);
  BlackBoxModel placed = model;
  if (!model.prior.ptr()->parameters().empty()) {
    placed.prior = model.prior.clone();
    detail::move_beside(model.start, *placed.prior.ptr());
  }
  const Data rows = detail::rows_beside(model, data);
  Sampler sampler(placed, rows, options);
  StepSizeTuner tuner(0.1, options.target_acceptance);
  const auto acceptance = [](const Tensor& r) {
    return r.clamp_max(0).exp().mean().item<double>();
  };
  std::vector<Tensor> kept;
  // The first window only finds the typical set, and the last only settles the step size.
  const std::vector<std::int64_t> percents{15, 10, 20, 40, 15};
  for (std::size_t window = 0; window < percents.size(); ++window) {
    for (std::int64_t i = 0; i < options.warmup * percents[window] / 100; ++i) {
      tuner.update(acceptance(sampler.transition(tuner.step(false))));
      kept.push_back(sampler.position());
    }
    if (window > 0 && window + 1 < percents.size()) {
      sampler.adapt_metric(torch::stack(kept, 1));
      tuner = StepSizeTuner(0.3, options.target_acceptance);
    }
    kept.clear();
  }
  Chains chains;
  for (std::int64_t i = 0; i < options.draws; ++i) {
    const Tensor log_ratio = sampler.transition(tuner.step(true));
    chains.acceptance += acceptance(log_ratio) / static_cast<double>(options.draws);
    chains.divergent_trajectories += (log_ratio < -1000).sum().item<std::int64_t>();
    kept.push_back(sampler.position());
  }
  chains.draws = torch::stack(kept, 1);
  chains.r_hat = r_hat(chains.draws);
  chains.effective_sample_size = effective_sample_size(chains.draws);
  return chains;
}

}  // namespace gvi
