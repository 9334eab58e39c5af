#include "inference/algorithm/trajectory.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

namespace gvi::detail {
namespace {

using Vector = Trajectory::Vector;

double dot(const Vector& a, const Vector& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

void add_to(Vector& to, const Vector& from, double factor) {
  for (std::size_t i = 0; i < to.size(); ++i) to[i] += factor * from[i];
}

/// Whether either end's momentum opposes the sum of `a` and `b`.
bool turns(const Vector& first, const Vector& last, const Vector& a, const Vector& b) {
  return dot(first, a) + dot(first, b) <= 0 || dot(last, a) + dot(last, b) <= 0;
}

}  // namespace

Trajectory::Trajectory(const Point& start, const Vector& noise, double step, std::int64_t max_depth,
                       std::uint64_t seed)
    : step_(step),
      max_depth_(max_depth),
      random_(seed),
      first_total_(start.energy + dot(noise, noise) / 2),
      ends_(2, {start, noise}),
      whole_{.first = noise, .last = noise, .sum = noise, .chosen = start} {
  begin_step();
}

bool Trajectory::toss(double log_probability) {
  return static_cast<double>(random_() >> 11U) * 0x1p-53 < std::exp(log_probability);
}

void Trajectory::kick() {
  add_to(ends_[side_].momentum, ends_[side_].point.slope, side_ == 1 ? -step_ / 2 : step_ / 2);
}

void Trajectory::begin_step() {
  if (growing_.empty() && toss(-std::numbers::ln2)) {
    side_ = 1 - side_;
    std::swap(whole_.first, whole_.last);
  }
  kick();
  add_to(ends_[side_].point.position, ends_[side_].momentum, side_ == 1 ? step_ : -step_);
}

bool Trajectory::join(Tree& tree, Tree next, bool favours_next) {
  const bool turned = turns(tree.first, next.last, tree.sum, next.sum) ||
                      turns(tree.first, next.first, tree.sum, next.first) ||
                      turns(tree.last, next.last, tree.last, next.sum);
  const auto [small, large] = std::minmax({tree.log_weight, next.log_weight});
  const double total = large + std::log1p(std::exp(small - large));
  if (toss(next.log_weight - (favours_next ? tree.log_weight : total)))
    tree.chosen = std::move(next.chosen);
  tree.log_weight = total;
  tree.last = std::move(next.last);
  add_to(tree.sum, next.sum, 1);
  ++tree.depth;
  return turned;
}

bool Trajectory::take(double energy, const Vector& slope) {
  auto& [point, momentum] = ends_[side_];
  point.energy = energy;
  point.slope = slope;
  kick();
  ++steps_;
  const double gain = first_total_ - energy - dot(momentum, momentum) / 2;
  diverged_ = !(gain > -1000);
  if (diverged_) return true;
  acceptance_ += std::exp(std::min(gain, 0.0));

  Tree part{
      .first = momentum, .last = momentum, .sum = momentum, .log_weight = gain, .chosen = point};
  while (!growing_.empty() && growing_.back().depth == part.depth) {
    if (join(growing_.back(), std::move(part), /*favours_next=*/false)) return true;
    part = std::move(growing_.back());
    growing_.pop_back();
  }
  if (part.depth < whole_.depth) {
    growing_.push_back(std::move(part));
  } else if (join(whole_, std::move(part), /*favours_next=*/true)) {
    return true;
  }
  cut_short_ = whole_.depth == max_depth_;
  if (!cut_short_) begin_step();
  return cut_short_;
}

}  // namespace gvi::detail
