#pragma once

#include <memory>

#include "cpu/formula/schedule.hpp"

namespace gvi::fused {

/// Runs a whole model's tape in float64. Unless the tape has calls, it uses no tensor and allocates
/// nothing. A copy shares the compiled steps, and may run beside it on another thread.
class Replay {
 public:
  Replay(const detail::Tape& tape, std::span<const detail::Affine> results,
         const loops::Loops& loops = loops::best());

  /// Takes the tape's inputs in order. What cannot be computed is NaN.
  void run(const double* inputs);
  /// After run().
  double result(std::size_t k) const { return value_of(schedule_->results[k]); }
  const Schedule& schedule() const { return *schedule_; }

 private:
  double* values() { return reinterpret_cast<double*>(memory_.data()); }
  double value_of(const detail::Affine& x) const {
    return reinterpret_cast<const double*>(memory_.data())[x.node] * x.scale + x.offset;
  }
  void call(std::size_t k);

  std::shared_ptr<const Schedule> schedule_;
  const loops::Loops* loops_;
  std::vector<loops::AlignedVector> memory_;
  std::vector<std::pair<Tensor, Tensor>> graphs_;  // each call's operands and results
};

}  // namespace gvi::fused
