#pragma once

#include "gvi/blackbox/draws.hpp"
#include "gvi/train/problem.hpp"
#include "inference/blackbox/evaluator.hpp"

namespace gvi::detail {

/// A user's own model with its rows, for the algorithms that move points.
class BlackBoxProblem : public Problem {
 public:
  /// With an `obstacle`, the model is not recorded, and the log gives that as the reason.
  BlackBoxProblem(const BlackBoxModel& given, const Data& data, double prior_weight = 1,
                  std::string obstacle = {});
  /// The posterior of one part of another's model.
  BlackBoxProblem(std::shared_ptr<const Evaluator> evaluator, Evaluator::Part part);

  std::unique_ptr<Energy> energy() override;
  Posterior drawn(const Tensor& theta) override;
  /// It throws Untraceable if the draws show that the tape was wrong.
  void check_draws(FitSummary& summary) override;

  /// Its posterior, less the draws or the family.
  Posterior::Source source() const;
  std::vector<Decision> decisions() const;
  /// Says if any of the work is left to autograd.
  void report_route(std::vector<Message>& messages) const;

  BlackBoxModel model;
  Data data;
  std::shared_ptr<const Evaluator> evaluator;

 private:
  Evaluator::Part part_ = Evaluator::Part::energy;
};

/// Calls `solve` with no obstacle. If it finds that the tape was wrong, calls it again with that.
auto with_sound_tape(const auto& solve) {
  try {
    return solve(std::string());
  } catch (const Untraceable& error) {
    return solve(std::string(error.what()));
  }
}

/// The posterior of a run that was not stopped.
ParameterDraws finished_draws(const FitSummary& summary);

}  // namespace gvi::detail
