#pragma once

#include "gvi/train/loader.hpp"
#include "inference/algorithm/stochastic.hpp"
#include "inference/optimiser/natural.hpp"
#include "inference/predict/rows.hpp"
#include "inference/problem/autograd_step.hpp"
#include "inference/problem/distributed.hpp"

namespace gvi::detail {

/// A loader, with what one pass over it showed.
struct Stream {
  Batches batches = {};
  std::int64_t steps = 0;       // in an epoch
  std::int64_t batch_size = 0;  // the largest
};

/// gvi::fit in two halves: the constructor checks the data and makes the plan, and run() follows
/// it.
class PlannedFit {
 public:
  /// With a `stream`, `data` is only a subset of its rows.
  PlannedFit(const Network& network, const Objective& objective, const Data& data,
             const FitOptions& options, Stream stream = {});

  const Plan& plan() const { return plan_; }
  /// How much of the check after a fit to run. A caller that does less must do the rest itself.
  enum class Review : std::uint8_t { none, noise, all };
  FitSummary run(Review review = Review::all) &&;

 private:
  /// Settles the optimiser.
  Stepping choose_stepping();
  void decide();
  std::unique_ptr<AutogradStep> autograd_step();
  /// Hands each of the stream's batches to `step`, and then its row numbers to `visit`.
  void feed(AutogradStep& step, const Extras::Visit& visit);
  double validation_score() const;
  void add_remarks(FitSummary& summary) const;
  void add_review(FitSummary& summary, Review review) const;

  Network network_;
  Objective objective_;
  FitOptions options_;
  Stream stream_;
  Rows rows_;
  Rows validation_;
  bool scores_predictive_ = false;  // whether the loss can, for validation
  Positions step_positions_;        // of the rows that the step has now
  Shard shard_{};
  Stepping stepping_ = Stepping::ordinary;
  Plan plan_;
  std::unique_ptr<Step> fused_step_;
};

}  // namespace gvi::detail
