#include "inference/algorithm/trajectory.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/seed.hpp"
#include "base/simd/normal.hpp"

namespace gvi::detail {
namespace {

using Vector = Trajectory::Vector;

double kinetic_energy(const Vector& momentum) {
  return std::transform_reduce(momentum.begin(), momentum.end(), momentum.begin(), 0.0) / 2;
}

void add_to(Vector& to, const Vector& from, double factor) {
  for (std::size_t i = 0; i < to.size(); ++i) to[i] += factor * from[i];
}

/// Whether either end's momentum opposes the sum of `a` and `b`.
bool turns(const Vector& first, const Vector& last, const Vector& a, const Vector& b) {
  double at_first = 0;
  double at_last = 0;
  for (std::size_t i = 0; i < a.size(); ++i) {
    at_first += first[i] * (a[i] + b[i]);
    at_last += last[i] * (a[i] + b[i]);
  }
  return at_first <= 0 || at_last <= 0;
}

}  // namespace

void Trajectory::Tree::start(const Point& only, const Vector& momentum, double own_weight) {
  first = last = sum = momentum;
  weight = own_weight;
  chosen = only;
  depth = 0;
}

void Trajectory::begin(double step, std::int64_t max_depth, std::uint64_t seed) {
  std::tie(step_, max_depth_, seed_) = std::tie(step, max_depth, seed);
  noise_.resize(point.position.size());
  loops::normal(seed, noise_.data(), std::ssize(noise_));
  for (End& end : ends_) {
    end.point = point;
    end.momentum.assign(noise_.begin(), noise_.end());
  }
  first_total = point.energy + kinetic_energy(ends_[0].momentum);
  whole_.start(point, ends_[0].momentum, 1);
  side_ = 1;
  tosses_ = growing_ = steps = 0;
  acceptance_ = 0;
  begin_step();
}

bool Trajectory::toss(double probability) {
  return static_cast<double>(mix(~seed_, tosses_++) >> 11U) * 0x1p-53 < probability;
}

void Trajectory::kick() {
  add_to(ends_[side_].momentum, ends_[side_].point.slope, side_ == 1 ? -step_ / 2 : step_ / 2);
}

void Trajectory::begin_step() {
  if (growing_ == 0 && toss(0.5)) {
    side_ = 1 - side_;
    std::swap(whole_.first, whole_.last);
  }
  kick();
  add_to(ends_[side_].point.position, ends_[side_].momentum, side_ == 1 ? step_ : -step_);
}

bool Trajectory::join(Tree& tree, Tree& next, bool favours_next) {
  // For two single steps, the three tests are the same.
  const bool turned = turns(tree.first, next.last, tree.sum, next.sum) ||
                      (tree.depth > 0 && (turns(tree.first, next.first, tree.sum, next.first) ||
                                          turns(tree.last, next.last, tree.last, next.sum)));
  const double total = tree.weight + next.weight;
  if (toss(next.weight / (favours_next ? tree.weight : total))) std::swap(tree.chosen, next.chosen);
  tree.weight = total;
  std::swap(tree.last, next.last);
  add_to(tree.sum, next.sum, 1);
  ++tree.depth;
  return turned;
}

bool Trajectory::take(double energy) {
  const bool is_over = extend(energy);
  is_over ? std::swap(point, whole_.chosen) : begin_step();
  return is_over;
}

bool Trajectory::extend(double energy) {
  End& end = ends_[side_];
  end.point.energy = energy;
  kick();
  ++steps;
  const double gain = first_total - energy - kinetic_energy(end.momentum);
  diverged = !(gain > -1000);
  if (diverged) return true;
  const double weight = std::exp(std::min(gain, 600.0));
  acceptance_ += std::min(weight, 1.0);

  if (parts_.size() == growing_) parts_.emplace_back();
  parts_[growing_++].start(end.point, end.momentum, weight);
  for (; growing_ > 1 && parts_[growing_ - 2].depth == parts_[growing_ - 1].depth; --growing_) {
    if (join(parts_[growing_ - 2], parts_[growing_ - 1], /*favours_next=*/false)) return true;
  }
  if (parts_[0].depth < whole_.depth) return false;
  growing_ = 0;
  return join(whole_, parts_[0], /*favours_next=*/true) || whole_.depth == max_depth_;
}

}  // namespace gvi::detail
