#pragma once

#include <cstdint>
#include <random>
#include <vector>

namespace gvi::detail {

/// One transition of the No-U-Turn sampler with a unit metric, in Stan's multinomial form
/// (Betancourt 2017). It asks for one gradient at a time, so that several chains can share each
/// evaluation.
class Trajectory {
 public:
  using Vector = std::vector<double>;
  struct Point {
    Vector position;
    Vector slope;
    double energy = 0;
  };

  /// `noise` is a standard normal momentum.
  Trajectory(const Point& start, const Vector& noise, double step, std::int64_t max_depth,
             std::uint64_t seed);

  /// Where it needs the energy and its slope next.
  const Vector& wanted() const { return ends_[side_].point.position; }
  /// Returns whether the transition is over.
  bool take(double energy, const Vector& slope);

  const Point& chosen() const { return whole_.chosen; }
  double acceptance() const { return acceptance_ / static_cast<double>(steps_); }
  bool diverged() const { return diverged_; }
  bool was_cut_short() const { return cut_short_; }

 private:
  struct End {
    Point point;
    Vector momentum;
  };
  /// A run of steps, with the momenta at its ends, in the order in which they were taken.
  struct Tree {
    Vector first;
    Vector last;
    Vector sum;
    double log_weight = 0;
    Point chosen;
    std::int64_t depth = 0;
  };

  bool toss(double log_probability);
  void kick();
  void begin_step();
  /// Appends `next` to `tree`, and returns whether they turn back on themselves.
  bool join(Tree& tree, Tree next, bool favours_next);

  double step_;
  std::int64_t max_depth_;
  std::mt19937_64 random_;
  double first_total_;
  std::vector<End> ends_;  // backward, then forward
  std::size_t side_ = 1;   // the one that is growing, which `whole_.last` belongs to
  Tree whole_;
  std::vector<Tree> growing_;  // finished parts of the next doubling, the largest first
  double acceptance_ = 0;
  std::int64_t steps_ = 0;
  bool diverged_ = false;
  bool cut_short_ = false;
};

}  // namespace gvi::detail
