// With s the log variance and J the objective, both updates are scaled by the divergence's
// stiffness c = 2 v² ∂²D/∂v², which under KL is its weight over the rows:
//
//     s -= pace * 2 (∂J/∂s) / c          mean -= 10 rate * v * momentum(∂J/∂mean) / c

#include "gvi/train/natural.hpp"

#include <torch/autograd.h>

#include "base/error.hpp"
#include "cpu/formula/match.hpp"
#include "gvi/gp/layer.hpp"
#include "gvi/random.hpp"
#include "inference/optimiser/natural.hpp"
#include "inference/optimiser/natural_full.hpp"
#include "inference/optimiser/rprop.hpp"
#include "layers/nn/route.hpp"
#include "pieces/family/gaussian_family.hpp"

namespace gvi {
namespace {

/// A full covariance converges in few steps, so all else must keep up.
constexpr double haste = 3;

class Natural final : public Optimiser {
 public:
  Natural(OptimiserSetup setup, bool last_only)
      : objective_(setup.objective),
        steps_(setup.steps),
        first_rate_(setup.learning_rate),
        divergence_factor_(setup.divergence_factor),
        evaluate_(setup.is_exact ? setup.evaluate : nullptr) {
    if (!objective_) detail::refuse("gvi::natural_gradient: it needs a network's Objective");
    std::vector<ObjectiveImpl::Block> blocks = objective_->blocks();
    if (last_only) blocks.erase(blocks.begin(), blocks.end() - 1);
    for (const ObjectiveImpl::Block& block : blocks) adopt(block, setup.parameters);
    has_full_ = std::ranges::any_of(slots_, [](const Slot& slot) { return slot.full != nullptr; });
    points_ = setup.is_exact ? std::make_unique<detail::Rprop>(setup.parameters) : adam()(setup);
  }

  void update(double rate, std::int64_t step) override {
    const std::int64_t interval = std::max<std::int64_t>(16, steps_ / 200);
    const auto is_new = [](const Slot& slot) { return !slot.stiffness.any().item<bool>(); };
    const bool starts = !std::exchange(started_, true) && std::ranges::any_of(slots_, is_new);
    if (starts || ((step - 1) % interval == 0 && !slots_.empty())) measure_stiffness(step);
    if (evaluate_) {
      alternate(rate, step);
      return;
    }
    for (const auto& full : full_steps()) full.take(std::min(1.0, 10 * rate));
    // The memory spans about an epoch, so that a weight that few rows use is damped as much between
    // its gradients as at them.
    const std::int64_t memory =
        std::min(step, std::max<std::int64_t>(10, steps_ > 0 ? steps_ / 50 : step / 20));
    using loops::NaturalUpdate;
    const NaturalUpdate update{
        .rate = static_cast<float>(rate),
        .pace = static_cast<float>(pace(step)),
        .momentum_share = static_cast<float>(1 - std::pow(NaturalUpdate::momentum_decay, step)),
        .square_share = 1 / static_cast<float>(memory),
        .stiffness_factor = static_cast<float>(stiffness_factor())};
    for (const Slot& slot : slots_) {
      if (slot.flat) {
        loops::best().natural(update, *slot.flat);
      } else if (slot.full == nullptr) {
        slot.update(update);
      }
    }
    points_->update(has_full_ ? haste * rate : rate, step);
  }

  NamedTensors state() const override {
    NamedTensors all = points_->state();
    if (evaluate_) all.emplace_back("natural.value", last_value_);

    for (const Slot& slot : slots_) {
      all.emplace_back("natural.momentum." + slot.name, slot.momentum);
      all.emplace_back("natural.square." + slot.name, slot.square);
      all.emplace_back("natural.stiffness." + slot.name, slot.stiffness);
    }
    return all;
  }

 private:
  struct Slot {
    /// The definition, which the vector loop follows.
    void update(const loops::NaturalUpdate& u) const {
      using Rule = loops::NaturalUpdate;
      const Tensor c = stiffness * u.stiffness_factor;
      momentum.lerp_(mean.grad(), 1 - Rule::momentum_decay);
      const Tensor sd = (0.5 * log_variance).exp();
      const Tensor reach = (Rule::reach_in_sds * sd).clamp_min(1);
      const Tensor newton = sd.square() * momentum / (c * (u.momentum_share / Rule::newton_steps));
      mean.sub_(newton.clamp(-reach, reach), u.rate);
      const Tensor slope = (2 * log_variance.grad() / c).clamp(-1e12, 1e12);
      square.lerp_(slope.square(), u.square_share);
      const Tensor damped = Rule::typical_change * (square + 1e-12).rsqrt();
      log_variance.sub_(slope * damped.clamp_max(u.pace));
    }

    std::string name;
    Tensor mean, log_variance, momentum, square, stiffness;
    std::optional<loops::NaturalBlock> flat = {};  // if the vector loop can take these tensors
    const detail::GaussianFamily* full = nullptr;  // if its covariance is full: it has another rule
  };

  double stiffness_factor() const {
    return divergence_factor_ ? std::max(divergence_factor_(), 0.1) : 1;
  }

  std::vector<detail::FullCovarianceStep> full_steps() const {
    std::vector<detail::FullCovarianceStep> steps;
    for (const Slot& slot : slots_) {
      if (slot.full != nullptr)
        steps.emplace_back(*slot.full, slot.stiffness.max() * stiffness_factor());
    }
    return steps;
  }

  /// With no noise in the objective, the posterior goes to its optimum after each step of the rest.
  /// The kernel then has the gradient of the collapsed bound, and can go much faster.
  void alternate(double rate, std::int64_t step) {
    // Rprop slows by itself, so the schedule need only still it at the end.
    if (step > 1) points_->update(std::min(5 * rate, first_rate_), step);
    objective_->project();
    double value = settle(evaluate_());
    // Unless the model is conjugate, one step may not do, and the rest may have gone too far.
    const auto is_worse = [&] { return step > 1 && value > last_value_.item<double>() + 1e-3; };
    for (int extra = 0; extra < 3 && is_worse(); ++extra) value = settle(value);
    if (is_worse()) dynamic_cast<detail::Rprop&>(*points_).slow_down();
    last_value_.fill_(value);
  }

  /// The longest natural step that keeps the objective at most `before`. Returns its new value.
  double settle(double before) const {
    const std::vector<detail::FullCovarianceStep> steps = full_steps();
    for (int halvings = 0; halvings < 12; ++halvings) {
      for (const auto& full : steps) full.take(std::ldexp(1.0, -halvings));
      try {
        const double after = evaluate_();
        if (after <= before + 1e-6 * (1 + std::abs(before))) return after;
      } catch (const NumericalError&) {  // NOLINT(bugprone-empty-catch): a shorter step follows
      }
    }
    for (const auto& full : steps) full.take(0);
    return evaluate_();
  }

  /// Takes the block's parameters out of `parameters`.
  void adopt(const ObjectiveImpl::Block& block, NamedTensors& parameters) {
    const Family& family = block.tensor->family();
    const std::vector<Tensor> own = family.ptr()->parameters();
    if (std::ranges::none_of(own, [](const Tensor& p) { return p.requires_grad(); })) return;
    const auto* q = family.as<detail::GaussianFamily>();
    if (q == nullptr || q->shape == detail::GaussianFamily::Shape::low_rank) {
      detail::refuse("gvi::natural_gradient: block \"", block.name, "\" has the family ",
                     family.describe(),
                     ", but natural gradients need the mean-field or the full one; use Adam");
    }
    if (!std::ranges::all_of(own, [](const Tensor& p) { return p.requires_grad(); })) return;
    std::erase_if(parameters, [&](const auto& item) {
      return std::ranges::any_of(own, [&](const Tensor& p) { return p.is_same(item.second); });
    });
    const auto zeros = [&] { return torch::zeros_like(q->location); };
    Slot& s = slots_.emplace_back(
        Slot{block.name, q->location, q->log_variance, zeros(), zeros(), zeros()});
    if (q->mixing.defined()) s.full = q;
    if (s.full != nullptr || !fused::is_flat_float(s.mean) || !fused::is_flat_float(s.log_variance))
      return;
    const auto at = [](const Tensor& t) { return t.data_ptr<float>(); };
    s.flat = {s.mean.numel(),
              at(s.mean),
              at(s.log_variance),
              at(s.mean.grad()),
              at(s.log_variance.grad()),
              at(s.momentum),
              at(s.square),
              at(s.stiffness)};
  }

  /// The share of the way to its optimum that a log variance goes in this step. Over a run the
  /// shares add up to 30, which forgets any start, and they end small, which averages out noise.
  double pace(std::int64_t step) const {
    const auto t = static_cast<double>(step);
    const auto all = static_cast<double>(steps_);
    return steps_ == 0 ? 4 / (t + 100) : std::min(0.2, 60 / all * std::max(1 - t / all, 0.01));
  }

  /// By a difference of slopes that is exact under KL. It narrows the posterior, which stays inside
  /// any divergence's domain.
  void measure_stiffness(std::int64_t step) {
    constexpr double shift = 0.1;
    std::vector<Tensor> log_variances;
    std::vector<Tensor> saved;
    for (const Slot& slot : slots_) {
      log_variances.push_back(slot.log_variance);
      saved.push_back(slot.log_variance.clone());
    }
    const auto slopes = [&] {
      const torch::AutoGradMode graph(true);
      const RandomScope scope(step);  // the same draws twice, where there is no closed form
      return torch::autograd::grad({objective_->divergence()}, log_variances);
    };
    const std::vector<Tensor> here = slopes();
    for (const Tensor& log_variance : log_variances) log_variance.sub_(shift);
    const std::vector<Tensor> narrower = slopes();
    for (std::size_t i = 0; i < slots_.size(); ++i) {
      log_variances[i].copy_(saved[i]);
      // Where a divergence is not convex in the variance, its slope gives the scale.
      const Tensor c = torch::maximum(
          (here[i] - std::exp(shift) * narrower[i]) * (2 / std::expm1(shift)), here[i].abs());
      slots_[i].stiffness.copy_(torch::maximum(c, 1e-3 * c.mean() + 1e-30));
    }
  }

  std::shared_ptr<ObjectiveImpl> objective_;
  std::int64_t steps_;
  double first_rate_;
  std::function<double()> divergence_factor_;
  std::function<double()> evaluate_;  // only if it is exact
  Tensor last_value_ = torch::zeros({1}, torch::kFloat64);
  bool has_full_ = false;
  bool started_ = false;
  std::vector<Slot> slots_;
  std::unique_ptr<Optimiser> points_;
};

struct MakeNatural {
  std::unique_ptr<Optimiser> operator()(const OptimiserSetup& setup) const {
    return std::make_unique<Natural>(setup, last_only);
  }

  bool last_only = false;
};

}  // namespace

OptimiserFactory natural_gradient() { return MakeNatural(); }

OptimiserFactory detail::natural_for_last_block() { return MakeNatural{.last_only = true}; }

bool detail::is_natural(const OptimiserFactory& factory) {
  return factory.target<MakeNatural>() != nullptr;
}

bool detail::is_full_linear(const Network& network) {
  const Route route(network, Estimator::automatic);
  const auto* layer = route.stages.size() == 1
                          ? dynamic_cast<const BayesLinearImpl*>(route.stages[0].layer)
                          : nullptr;
  const auto* q = layer != nullptr ? layer->block->family().as<GaussianFamily>() : nullptr;
  return q != nullptr && q->shape == GaussianFamily::Shape::full;
}

bool detail::is_gp_stack(const Network& network) {
  const Route route(network, Estimator::automatic);
  return !route.stages.empty() && std::ranges::all_of(route.stages, [](const Route::Stage& stage) {
    const auto* layer = dynamic_cast<const GpLayerImpl*>(stage.layer);
    const auto* q = layer != nullptr ? layer->block->family().as<GaussianFamily>() : nullptr;
    return q != nullptr && q->shape == GaussianFamily::Shape::full;
  });
}

}  // namespace gvi
