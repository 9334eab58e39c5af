#pragma once

#include "gvi/train/fit.hpp"
#include "inference/train/distributed.hpp"

namespace gvi::detail {

/// gvi::fit in two halves: the constructor checks the data and makes the plan, and run() follows
/// it.
class PlannedFit {
 public:
  PlannedFit(const Network& network, const Objective& objective, const Data& data,
             const FitOptions& options);

  const Plan& plan() const { return plan_; }
  /// How much of the check after a fit to run. A caller that does less must do the rest itself.
  enum class Review : std::uint8_t { none, noise, all };
  FitSummary run(Review review = Review::all) &&;

 private:
  void decide();
  std::unique_ptr<Step> autograd_step() const;
  void add_remarks(FitSummary& summary) const;
  void add_review(FitSummary& summary, Review review) const;

  Network network_;
  Objective objective_;
  FitOptions options_;
  Data data_;
  Shard shard_{};
  Plan plan_;
  std::unique_ptr<Step> fused_step_;
};

}  // namespace gvi::detail
