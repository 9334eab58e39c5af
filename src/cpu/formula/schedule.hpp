#pragma once

#include "base/tape.hpp"
#include "cpu/loops/loops.hpp"

namespace gvi::fused {

/// For each node of a tape, how often it is read on the way to `results`, or as one of them. Nodes
/// that nothing reads need not be computed.
std::vector<std::int32_t> count_reads(const detail::Tape& tape,
                                      std::span<const detail::Affine> results);

/// A whole model's tape, compiled. The tape knows only single numbers, so this finds the runs of
/// like operations again, whether they came from one tensor or from a loop. Here, an Affine's node
/// is a place among the values. Place 0 holds zero, and the tape's inputs follow it in order.
struct Schedule {
  struct Call {
    std::size_t step;  // the first that comes after it
    std::function<Tensor(const Tensor&)> function;
    std::vector<detail::Affine> operands;
    std::int32_t out;
    std::int32_t results;
    std::size_t origin;  // with no function: the call that this is the derivative of
  };

  Schedule(const detail::Tape& tape, std::span<const detail::Affine> wanted);

  std::vector<loops::Step> steps;
  std::vector<Call> calls;
  std::vector<double> constants;
  std::vector<std::int32_t> places;
  std::vector<detail::Affine> results;
  std::int32_t inputs = 0;
  std::int32_t values = 0;
  std::int64_t operations = 0;  // on single numbers
};

}  // namespace gvi::fused
