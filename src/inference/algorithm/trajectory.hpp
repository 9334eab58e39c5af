#pragma once

#include <cstdint>
#include <vector>

namespace gvi::detail {

/// Transitions of the No-U-Turn sampler with a unit metric, in Stan's multinomial form (Betancourt
/// 2017). It asks for one gradient at a time, so that several chains can share each evaluation. It
/// keeps its memory from one transition to the next.
class Trajectory {
 public:
  using Vector = std::vector<double>;
  struct Point {
    Vector position;
    Vector slope;
    double energy = 0;
  };

  /// Begins a transition from `point`, with a fresh momentum.
  void begin(double step, std::int64_t max_depth, std::uint64_t seed);
  /// Where it needs the energy and its slope next.
  const Vector& wanted() const { return ends_[side_].point.position; }
  /// Where that slope goes, before take() is called.
  Vector& wanted_slope() { return ends_[side_].point.slope; }
  /// Returns whether the transition is over.
  bool take(double energy);

  double acceptance() const { return acceptance_ / static_cast<double>(steps); }
  std::int64_t depth() const { return whole_.depth; }

  Point point;             // the start, and afterwards the one that was chosen
  double first_total = 0;  // the energy with the momentum's
  std::int64_t steps = 0;
  bool diverged = false;

 private:
  struct End {
    Point point;
    Vector momentum;
  };
  /// A run of steps, with the momenta at its ends, in the order in which they were taken.
  struct Tree {
    void start(const Point& only, const Vector& momentum, double own_weight);

    Vector first;
    Vector last;
    Vector sum;
    double weight = 0;
    Point chosen;
    std::int64_t depth = 0;
  };

  bool toss(double probability);
  void kick();
  void begin_step();
  /// Whether the transition is over.
  bool extend(double energy);
  /// Appends `next` to `tree`, and returns whether they turn back on themselves. It spoils `next`.
  bool join(Tree& tree, Tree& next, bool favours_next);

  double step_ = 0;
  std::int64_t max_depth_ = 0;
  std::uint64_t seed_ = 0;
  std::uint64_t tosses_ = 0;
  std::vector<float> noise_;
  std::vector<End> ends_{2};  // backward, then forward
  std::size_t side_ = 1;      // the one that is growing, which `whole_.last` belongs to
  Tree whole_;
  std::vector<Tree> parts_;  // finished parts of the next doubling, the largest first
  std::size_t growing_ = 0;  // how many of them there are
  double acceptance_ = 0;
};

}  // namespace gvi::detail
