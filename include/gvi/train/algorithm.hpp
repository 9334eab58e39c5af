// How a problem is solved: a named state and a step. An algorithm has no clock, no output, no
// threads and no retries of its own. gvi::run supplies those.
#pragma once

#include "gvi/train/problem.hpp"

namespace gvi {

/// The threads and ranks of a run, for work that comes in independent items, such as chains.
struct Team {
  /// Shares the items from 0 to `count` among the ranks, and this rank's among `threads`. If any
  /// throws, every rank does.
  void share(std::int64_t count, std::int64_t threads,
             const std::function<void(std::int64_t item, std::int64_t thread)>& work) const;
  /// Gives every rank each item's slice of `items`, `[count, ...]`, from the rank that has it.
  void gather(const Tensor& items) const;

  int workers = 1;  // the most threads that should be used
  Cluster cluster = {};
};

class Algorithm {
 public:
  /// Where a run is.
  struct Turn {
    std::int64_t epoch;  // from 0
    std::uint64_t seed;  // of the RandomScope that is open for this epoch
    double rate_factor;  // multiplies the step's size; below 1 after a retry
  };

  virtual ~Algorithm() = default;

  /// Does one epoch's work. If that depends only on `turn` and state(), a run resumes bit for bit.
  virtual Epoch step(const Turn& turn) = 0;
  /// All that it remembers between epochs, under distinct names that never change.
  virtual NamedTensors state() const = 0;
  /// Gives the answer, and may add messages and figures to `summary`.
  virtual Posterior finish(FitSummary& summary) = 0;

  /// Takes back copies of what state() gave. Unless it is overridden, it copies them into state()'s
  /// tensors, which must then be the algorithm's own, and exist from the start.
  virtual void restore(const std::vector<Tensor>& saved);
  /// Whether to end after this many epochs, short of the plan's.
  virtual bool has_settled(std::int64_t /*epochs*/) const { return false; }

  // The constructor sets these.
  std::int64_t epochs = 1;  // the most that step() is called
  std::uint64_t seed = 0;
  Plan plan = {};
  bool finishes_early = false;    // whether finish() has an answer after a stop
  std::int64_t retry_epochs = 0;  // between the states that a retry goes back to; 0 never retries
  double learning_rate = 1;       // for a retry's message
};

}  // namespace gvi
