#include "inference/algorithm/langevin_chain.hpp"

#include <numbers>
#include <numeric>

#include "base/seed.hpp"
#include "gvi/random.hpp"

namespace gvi::detail {
namespace {

constexpr double square_memory = 0.99;

Numbers line_of(const Tensor& state, std::int64_t line) {
  return {state.data_ptr<double>() + line * state.size(1), static_cast<std::size_t>(state.size(1))};
}

double dot(Numbers a, Numbers b) {
  return std::transform_reduce(a.begin(), a.end(), b.begin(), 0.0);
}

void normalise(Numbers v) {
  const double factor = 1 / std::sqrt(dot(v, v));
  for (double& value : v) value *= factor;
}

double share_of(std::int64_t part, std::int64_t whole) {
  return static_cast<double>(part) / static_cast<double>(whole);
}

}  // namespace

LangevinChain::LangevinChain(const ChainPlan& plan, Energy& energy, const Tensor& state)
    : plan_(plan),
      energy_(energy),
      state_(state),
      size_(size_for(energy)),
      now_(*reinterpret_cast<Scalars*>(state.data_ptr<double>())),
      position_(line_of(state, 1)),
      velocity_(line_of(state, 2)),
      gradient_(line_of(state, 3)),
      squares_(line_of(state, 4)),
      metric_(line_of(state, 5)),
      centre_(line_of(state, 6)),
      unit_(energy.unit),
      precision_(energy.precision),
      earlier_(2 * size_),
      order_(energy.rows) {
  std::iota(order_.begin(), order_.end(), 0);
  unit_.resize(size_, 1);
  precision_.resize(size_, 1);
}

void LangevinChain::start(bool afresh) {
  std::copy_n(energy_.start(afresh).contiguous().data_ptr<double>(), energy_.size(),
              position_.begin());
}

double LangevinChain::undone(const ChainPlan& plan, const Tensor& state) {
  return reinterpret_cast<const Scalars*>(state.data_ptr<double>())->undone /
         static_cast<double>(plan.steps);
}

// The rows are shuffled as they are taken.
std::span<const std::int64_t> LangevinChain::next_batch(std::int64_t size) {
  const std::int64_t rows = energy_.rows;
  if (size == rows) return order_;
  if (used_ + size > rows) used_ = 0;
  const std::uint64_t seed = next_seed();
  for (std::int64_t i = used_; i < used_ + size; ++i)
    std::swap(order_[i], order_[i + static_cast<std::int64_t>(mix(seed, i) % (rows - i))]);
  return std::span(order_).subspan(std::exchange(used_, used_ + size), size);
}

void LangevinChain::evaluate(std::int64_t batch) {
  const std::int64_t own = energy_.size();
  const Epoch value =
      energy_.evaluate(position_.first(own), next_batch(batch), gradient_.first(own));
  const Numbers padding = position_.subspan(own);
  std::ranges::copy(padding, gradient_.begin() + own);
  now_.loss = value.loss;
  now_.prior = value.divergence + dot(padding, padding) / 2;
}

// Adam, with the noise that makes it Langevin dynamics (Li et al. 2016), less what the batch's own
// noise already supplies (Ahn et al. 2012).
void LangevinChain::langevin_step(std::int64_t number, std::int64_t batch, double rate,
                                  double temperature) {
  evaluate(batch);
  if (!std::isfinite(now_.loss + dot(gradient_, gradient_))) {
    if (number == 0) throw NumericalError("gvi::langevin: the loss is not finite at the start");
    if (++now_.undone > 20)
      throw NumericalError(
          "gvi::langevin: the loss stopped being finite; use a smaller learning rate");
    std::ranges::copy(centre_, position_.begin());
    std::ranges::fill(velocity_, 0);
    now_.loss = now_.prior = 0;
    return;
  }
  const double fresh = std::max(1 - square_memory, 1 / static_cast<double>(number + 1));
  const double batch_noise = 1 - share_of(batch, energy_.rows);
  const Tensor draws = normal({size_}, torch::kFloat32);
  const auto* noise = draws.const_data_ptr<float>();
  for (std::int64_t i = 0; i < size_; ++i) {
    squares_[i] += fresh * (gradient_[i] * gradient_[i] - squares_[i]);
    const auto root = std::sqrt(static_cast<float>(squares_[i] + precision_[i] + 1e-8));
    const auto step = static_cast<float>(std::min(rate / unit_[i], 0.1));
    const float mobility = step / root;
    const float wanted = static_cast<float>(2 * temperature) * mobility -
                         static_cast<float>(batch_noise * squares_[i]) * mobility * mobility;
    velocity_[i] += 0.1 * (std::sqrt(std::max(wanted, 0.0F)) * noise[i] - mobility * gradient_[i] -
                           velocity_[i]);
    centre_[i] += fresh * (position_[i] - centre_[i]);
    position_[i] += velocity_[i];
  }
}

void LangevinChain::begin_microcanonical() {
  // A batch's gradient varies about as the curvature, times the number of batches.
  for (double& square : squares_) square *= share_of(plan_.start_batch, energy_.rows);
  now_ = {.step_size = 0.1,
          .length = std::sqrt(static_cast<double>(size_)),
          .error_sum = 0,
          .error_weight = 0,
          .loss = 0,
          .prior = 0,
          .undone = 0};
  evaluate(energy_.rows);
  adapt_metric(0);
  refresh(1e6);
}

/// Turns the velocity downhill, and returns the change in kinetic energy.
double LangevinChain::kick(double duration) {
  double square = 0;
  double along = 0;
  for (std::int64_t i = 0; i < size_; ++i) {
    const double force = -metric_[i] * gradient_[i];
    square += force * force;
    along += force * velocity_[i];
  }
  const double norm = std::sqrt(square) + 1e-300;
  const auto freedom = static_cast<double>(size_ - 1);
  const double d = duration * norm / freedom;
  const double z = std::exp(-d);
  const double c = along / norm;
  const double length = 1 + c + (1 - c) * z * z;
  const double pull = (1 - z) * (1 + z + c * (1 - z)) / (norm * length);
  const double kept = 2 * z / length;
  for (std::int64_t i = 0; i < size_; ++i)
    velocity_[i] = kept * velocity_[i] - pull * metric_[i] * gradient_[i];
  return freedom * (d - std::numbers::ln2 + std::log(length));
}

void LangevinChain::refresh(double noise) {
  const Tensor draws = normal({size_}, torch::kFloat32);
  const auto* draw = draws.const_data_ptr<float>();
  for (std::int64_t i = 0; i < size_; ++i) velocity_[i] += noise * draw[i];
  normalise(velocity_);
}

// Under the posterior, the mean square of a gradient's coordinate is its mean curvature.
void LangevinChain::adapt_metric(std::int64_t number) {
  // A network's curvature changes from place to place, so its steps follow that only halfway.
  const double power = plan_.energy_error < 0.01 ? -0.5 : -0.25;
  double spread = 0;
  for (std::int64_t i = 0; i < size_; ++i) {
    if (number % 20 == 0) metric_[i] = std::pow(std::max(squares_[i], precision_[i]) + 1e-8, power);
    squares_[i] += (1 - square_memory) *
                   (std::min(gradient_[i] * gradient_[i], 100 * (1 + squares_[i])) - squares_[i]);
    const double gap = position_[i] - centre_[i];
    centre_[i] += 0.002 * gap;
    spread += gap * gap / (metric_[i] * metric_[i]);
  }
  now_.length += 0.01 * (std::sqrt(spread) - now_.length);
}

// docs/maths.md gives the dynamics and the rule for the step's size.
void LangevinChain::microcanonical_step(std::int64_t number) {
  const std::int64_t warm_up = plan_.steps / 2;
  if (number < warm_up * 4 / 5) adapt_metric(number);
  const Scalars before = now_;
  std::ranges::copy(gradient_, std::ranges::copy(position_, earlier_.begin()).out);
  const double size = now_.step_size;
  double error = kick(size / 2);
  for (std::int64_t i = 0; i < size_; ++i) position_[i] += size * metric_[i] * velocity_[i];
  evaluate(energy_.rows);
  error += kick(size / 2) + (now_.loss - before.loss) + (now_.prior - before.prior);

  const double excess = error * error / (static_cast<double>(size_) * plan_.energy_error) + 1e-8;
  const bool is_wild =
      !(error * error < std::max(100 * plan_.energy_error, 1.0) * static_cast<double>(size_));
  if (is_wild) {
    std::copy_n(earlier_.begin(), size_, position_.begin());
    std::ranges::fill(velocity_, 0);
    evaluate(energy_.rows);
    now_.undone += 1;
    now_.step_size *= 0.8;
    now_.error_sum /= std::pow(0.8, 6);
    refresh(1);
    return;
  }
  const double memory =
      1 - 1 / static_cast<double>(50 + std::max<std::int64_t>(number - warm_up, 0));
  const double weight = std::exp(-0.5 * std::pow(std::log(excess) / 9, 2));
  now_.error_sum = memory * now_.error_sum + weight * excess / std::pow(size, 6);
  now_.error_weight = memory * now_.error_weight + weight;
  now_.step_size = std::min(std::pow(now_.error_sum / now_.error_weight, -1.0 / 6), 2 * size);
  refresh(
      std::sqrt(std::expm1(std::min(2 * size / now_.length, 1.0)) / static_cast<double>(size_)));
}

void LangevinChain::take_step(std::int64_t step) {
  const std::int64_t number = step - plan_.start_steps;
  const bool takes_all_rows = plan_.batch == energy_.rows;
  const auto rate = [&](double last, double progress) {
    return plan_.learning_rate * std::lerp(last, 1, cosine_schedule(progress));
  };
  if (number < 0) {  // the noise comes in early, or learned scales would grow to fit every row
    const double progress = share_of(step, plan_.start_steps);
    langevin_step(step, plan_.start_batch,
                  std::min(1.0, share_of(step + 1, 20)) * rate(takes_all_rows ? 0.1 : 1, progress),
                  std::min(1.0, 2 * progress));
  } else if (takes_all_rows) {
    if (number == 0) begin_microcanonical();
    microcanonical_step(number);
  } else {
    langevin_step(step, plan_.batch, rate(0.02, share_of(number, plan_.steps)), 1);
  }
}

Epoch LangevinChain::advance(std::int64_t first, std::int64_t end) {
  const std::int64_t draws = plan_.draws;
  const std::int64_t stride = plan_.steps / (2 * draws);
  Epoch mean;
  for (std::int64_t step = first; step < end; ++step) {
    take_step(step);
    mean.loss += now_.loss / static_cast<double>(end - first);
    mean.divergence += now_.prior / static_cast<double>(end - first);
    const std::int64_t left = plan_.total() - 1 - step;
    if (left % stride == 0 && left / stride < draws)
      std::ranges::copy(energy_.theta(),
                        line_of(state_, working_lines + draws - 1 - left / stride).begin());
  }
  return mean;
}

}  // namespace gvi::detail
