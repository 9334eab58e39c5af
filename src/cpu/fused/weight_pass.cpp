#include "cpu/fused/weight_pass.hpp"

#include <torch/csrc/autograd/variable.h>

#include <array>

#include "base/simd/normal.hpp"
#include "base/simd/subnormals.hpp"
#include "cpu/formula/match.hpp"
#include "cpu/fused/slots.hpp"
#include "gvi/random.hpp"

namespace gvi::fused {
namespace {

/// A run's scratch lines stay in the first cache.
constexpr std::int64_t run_size = 1024;
using Line = std::array<float, run_size + loops::normal_run>;

/// One thread's way to the divergence's slopes.
class Slopes {
 public:
  explicit Slopes(CoordinateFormula formula) : own_(std::move(formula)) {}

  void give(loops::WeightRun& run, float data_share) {
    const loops::Loops& loops = loops::best();
    loops.weight_coordinates(run, data_share, shift_.data(), log_ratio_.data());
    const float log_scale = -0.5F * std::log(run.prior_precision);
    own_.formula.bind(own_.prior_log_scale, &log_scale, nullptr, {.row = 0});
    for (const int line : {0, 1}) {
      own_.formula.bind(own_.shift, shift_.data(), line == 0 ? d_shift_.data() : nullptr);
      own_.formula.bind(own_.log_ratio, log_ratio_.data(), d_log_ratio_[line].data());
      loops.run_program(own_.formula.program(), run.size, 1);
      for (float& value : log_ratio_) value += loops::WeightRun::nudge;
    }
    run.d_shift = d_shift_.data();
    run.d_log_ratio = d_log_ratio_[0].data();
    run.wider_d_log_ratio = d_log_ratio_[1].data();
  }

 private:
  CoordinateFormula own_;
  Line shift_{}, log_ratio_{}, d_shift_{};
  std::array<Line, 2> d_log_ratio_{};
};

void update_points(const loops::WeightUpdate& update, const loops::WeightRun& run) {
  if (run.gradient != nullptr) {
    for (float& mean : std::span(run.mean, run.size)) mean *= update.decay;
    loops::best().adam(update.adam, run.size, run.mean, run.gradient, run.first, run.second);
  }
  std::copy_n(run.mean, run.size, run.value);
}

}  // namespace

std::optional<CoordinateFormula> CoordinateFormula::of(const Divergence& divergence) {
  detail::Tape tape;
  const Coordinate<Symbol> x{tape.input(1), tape.input(1), tape.input(1)};
  const Symbol value = divergence->symbolic(x);
  if (value.cells().size() != 1 || !tape.parameters().empty()) return std::nullopt;
  Formula formula = Formula::compile(tape, value, {x.shift, x.log_ratio});
  if (formula.totals()) return std::nullopt;
  return CoordinateFormula{std::move(formula), x.shift, x.log_ratio, x.prior_log_scale};
}

bool is_fusable(const FlatWeights& weights) {
  return std::ranges::all_of(weights.parts, [](const FlatWeights::Part& part) {
    const Tensor& gradient = part.parameter.grad();
    return is_flat_float(part.parameter) &&
           (!part.has_gradient() || (!gradient.is_sparse() && is_flat_float(gradient)));
  });
}

bool is_finite(const Tensor& gradient) {
  if (gradient.is_sparse() || !is_flat_float(gradient))
    return gradient.sum().isfinite().item<bool>();
  return loops::best().all_finite(gradient.numel(), gradient.const_data_ptr<float>());
}

loops::WeightSums pass_over(const FlatWeights& weights, const loops::WeightUpdate& update,
                            const CoordinateFormula* formula, bool updates, bool draws) {
  struct Task {
    loops::WeightRun run;
    std::int64_t offset;
    bool draws;
    loops::WeightSums sums = {};
  };
  std::vector<Task> tasks;
  const std::array state{weights.mean.data_ptr<float>(), weights.prior_mean.data_ptr<float>(),
                         weights.curvature.data_ptr<float>(), weights.first.data_ptr<float>(),
                         weights.second.data_ptr<float>()};
  for (const FlatWeights::Part& part : weights.parts) {
    const double sd = *part.prior_sd.const_data_ptr<double>();
    auto* value = part.parameter.data_ptr<float>();
    const float* gradient =
        updates && part.has_gradient() ? part.parameter.grad().const_data_ptr<float>() : nullptr;
    const std::int64_t size = part.parameter.numel();
    for (std::int64_t i = 0, at = part.offset; i < size; i += run_size, at += run_size) {
      tasks.push_back(
          {{std::min(run_size, size - i), static_cast<float>(sd == 0 ? 0 : 1 / (sd * sd)),
            value + i, gradient != nullptr ? gradient + i : nullptr, nullptr, state[0] + at,
            state[1] + at, state[2] + at, state[3] + at, state[4] + at},
           at,
           draws && part.parameter.requires_grad()});
    }
    torch::autograd::impl::bump_version(part.parameter);
  }

  const std::uint64_t seed = detail::next_seed();
  const loops::Loops& loops = loops::best();
  over_slots(std::ssize(tasks), slots_for(weights.mean.numel(), 16 * run_size),
             [&](const Slot& slot) {
               [[maybe_unused]] const loops::FlushSubnormals flush;
               Line noise;
               const auto slopes =
                   formula != nullptr && updates ? std::make_unique<Slopes>(*formula) : nullptr;
               for (Task& task : std::span(tasks).subspan(slot.first, slot.count())) {
                 if (task.run.prior_precision == 0) {
                   update_points(update, task.run);
                   continue;
                 }
                 if (const std::int64_t early = task.offset % loops::normal_run; task.draws) {
                   loops::normal(seed, noise.data(), early + task.run.size, loops.set,
                                 task.offset - early);
                   task.run.noise = noise.data() + early;
                 }
                 if (slopes && task.run.gradient != nullptr)
                   slopes->give(task.run, update.data_share);
                 task.sums = loops.update_weights(update, task.run);
               }
             });
  loops::WeightSums total{};
  for (const Task& task : tasks)
    total = {total.pinned + task.sums.pinned, total.change + task.sums.change,
             total.squares + task.sums.squares};
  return total;
}

}  // namespace gvi::fused
