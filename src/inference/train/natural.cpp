// With s the log variance and J the objective, both updates are scaled by the divergence's
// stiffness c = 2 v² ∂²D/∂v², which under KL is its weight over the rows:
//
//     s -= pace * 2 (∂J/∂s) / c          mean -= 10 rate * v * momentum(∂J/∂mean) / c

#include "gvi/train/natural.hpp"

#include <torch/autograd.h>

#include "base/error.hpp"
#include "cpu/fused/match.hpp"
#include "gvi/random.hpp"
#include "pieces/family/gaussian_family.hpp"

namespace gvi {
namespace {

class Natural final : public Optimiser {
 public:
  explicit Natural(OptimiserSetup setup)
      : objective_(setup.objective),
        steps_(setup.steps),
        divergence_factor_(setup.divergence_factor) {
    if (!objective_) detail::refuse("gvi::natural_gradient: it needs a network's Objective");
    for (const ObjectiveImpl::Block& block : objective_->blocks()) adopt(block, setup.parameters);
    points_ = adam()(setup);
  }

  void update(double rate, std::int64_t step) override {
    const std::int64_t interval = std::max<std::int64_t>(16, steps_ / 200);
    const auto is_new = [](const Slot& slot) { return !slot.stiffness.any().item<bool>(); };
    const bool starts = !std::exchange(started_, true) && std::ranges::any_of(slots_, is_new);
    if (starts || ((step - 1) % interval == 0 && !slots_.empty())) measure_stiffness(step);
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
        .stiffness_factor =
            static_cast<float>(divergence_factor_ ? std::max(divergence_factor_(), 0.1) : 1)};
    for (const Slot& slot : slots_) {
      if (slot.flat) {
        loops::best().natural(update, *slot.flat);
      } else {
        slot.update(update);
      }
    }
    points_->update(rate, step);
  }

  NamedTensors state() const override {
    NamedTensors all = points_->state();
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
  };

  /// Takes the block's parameters out of `parameters`.
  void adopt(const ObjectiveImpl::Block& block, NamedTensors& parameters) {
    const Family& family = block.tensor->family();
    const std::vector<Tensor> own = family.ptr()->parameters();
    if (std::ranges::none_of(own, [](const Tensor& p) { return p.requires_grad(); })) return;
    const auto* q = family.as<detail::GaussianFamily>();
    if (q == nullptr || q->mixing.defined()) {
      detail::refuse("gvi::natural_gradient: block \"", block.name, "\" has the family ",
                     family.describe(),
                     ", but natural gradients need the mean-field one; use Adam");
    }
    if (!q->location.requires_grad() || !q->log_variance.requires_grad()) return;
    std::erase_if(parameters, [&](const auto& item) {
      return item.second.is_same(q->location) || item.second.is_same(q->log_variance);
    });
    const auto zeros = [&] { return torch::zeros_like(q->location); };
    Slot& s = slots_.emplace_back(
        Slot{block.name, q->location, q->log_variance, zeros(), zeros(), zeros()});
    if (!fused::is_flat_float(s.mean) || !fused::is_flat_float(s.log_variance)) return;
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
  std::function<double()> divergence_factor_;
  bool started_ = false;
  std::vector<Slot> slots_;
  std::unique_ptr<Optimiser> points_;
};

}  // namespace

OptimiserFactory natural_gradient() {
  return [](const OptimiserSetup& setup) { return std::make_unique<Natural>(setup); };
}

}  // namespace gvi
