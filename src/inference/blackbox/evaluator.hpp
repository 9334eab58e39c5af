#pragma once

#include <atomic>
#include <mutex>

#include "base/trace/trace.hpp"
#include "cpu/formula/replay.hpp"
#include "inference/blackbox/evaluation.hpp"

namespace gvi::detail {

/// A user's own model on all its rows. It replays a tape where it can, and uses autograd for a
/// model that has none, or at a point where the model takes another branch than the one recorded.
class Evaluator {
 public:
  /// What is computed at each point. The first three are a value and then its gradient.
  enum class Part : std::uint8_t {
    energy,   ///< The weighted loss, less the weighted log prior.
    loss,     ///< The weighted sum over the rows.
    prior,    ///< Minus the log prior.
    density,  ///< The energy, with no gradient.
    rows,     ///< Each row's log density, and then each one's weighted loss.
    values,   ///< The named values of a model of one draw.
  };

  /// It records the model, unless there is already an `obstacle` to that.
  Evaluator(BlackBoxModel model, Data data, double prior_weight, std::string obstacle);

  /// From `[count, size]` to `[count, numbers]`, in float64 on the CPU. A gradient that cannot be
  /// computed is NaN. Any thread may call it.
  Tensor operator()(Part part, const Tensor& points) const;
  Tensor under_autograd(Part part, const Tensor& points) const;
  /// The same, for one point at which a replay's first result is not 0.
  Tensor off_tape(Part part, const Tensor& point, double surprises) const;
  /// The part's value at `theta` as a tensor `[count]` that autograd can differentiate.
  Tensor differentiable(Part part, const Tensor& theta) const;
  NamedTensors values(const Tensor& theta) const;

  bool is_recorded() const { return obstacle_.empty(); }
  /// Why it is not, as words that can follow "because".
  const std::string& obstacle() const { return obstacle_; }
  /// Whether it was tried on all the rows, and could not be recorded.
  bool has_failed() const { return has_failed_; }
  /// Whether any point so far has left the recorded branch while it was being checked.
  bool branches() const { return branches_; }
  /// One for this thread. Its first result is 0 unless the point has left the recorded branch.
  fused::Replay replay(Part part) const;
  /// Throws Untraceable if the tape and autograd disagree on the energy at any of the points.
  void check(const Tensor& points) const;

  const BlackBoxModel model;
  const Data data;
  const double prior_weight;

 private:
  void record();
  bool record_at(const Tensor& point);
  Tensor value_of(Part part, const Evaluation& found) const;
  Tensor value_at(Part part, const Tensor& theta) const;
  void compare(Part part, const Tensor& point, const Tensor& wanted) const;

  std::string obstacle_;
  bool has_failed_ = false;
  std::unique_ptr<Tape> tape_;
  Symbol inputs_;
  Affine surprises_;
  std::map<Part, Symbol::Cells> cells_;
  std::vector<std::pair<std::string, std::int64_t>> widths_;  // of the named values
  double tolerance_ = 1e-6;
  mutable bool branches_ = false;
  mutable std::atomic<std::int64_t> rejections_ = 0;  // that autograd has confirmed
  mutable std::map<Part, fused::Replay> compiled_;
  mutable std::recursive_mutex mutex_;  // for those, and for the user's code
};

}  // namespace gvi::detail
