// Likelihoods for times to an event, and for other positive amounts. The log of the time is
// f + scale * noise, so exp of a coefficient multiplies the time.
#pragma once

#include "gvi/likelihood/likelihood.hpp"

namespace gvi {

struct TimeOptions {
  /// With this, the two targets are the bounds of a time. They are equal if it is known. A lower
  /// bound of 0 censors it on the left, and a missing upper bound on the right. Under the
  /// beta and gamma losses, such a row has only a gradient, so it can be fitted but not sampled.
  bool censored = false;
  double scale = 1;  // of the log time's noise, at the start
};

/// What the two share.
class TimeLikelihood : public LikelihoodBase {
 public:
  std::int64_t targets() const final { return censored_ ? 2 : 1; }
  std::int64_t outputs() const final { return 1; }
  std::int64_t predicted() const final { return 1; }
  void check(const Targets& y) const final;
  void project() final;
  Tensor start(const TargetFacts& facts) final;
  Tensor linked(const Targets& y) const final;
  NamedTensors summary() const final { return {{"scale", (0.5 * log_variance).exp()}}; }

  Tensor log_variance;  // the log of scale², `[1]`

 protected:
  void initialise(const char* where, const TimeOptions& options);

 private:
  const char* name_ = "";
  bool censored_ = false;
};

/// The noise is a standard normal.
class LogNormalLikelihoodImpl final : public PieceModule<LogNormalLikelihoodImpl, TimeLikelihood> {
 public:
  explicit LogNormalLikelihoodImpl(const TimeOptions& options = {});
  void reset() override { own("log_variance", log_variance); }
  void pretty_print(std::ostream& out) const override { out << "gvi::LogNormalLikelihood()"; }

  ForecastPtr forecast(const Tensor& f) const override;
};
TORCH_MODULE(LogNormalLikelihood);

/// The noise is the log of a standard exponential, so the time is Weibull, of shape 1 / scale.
class WeibullLikelihoodImpl final : public PieceModule<WeibullLikelihoodImpl, TimeLikelihood> {
 public:
  explicit WeibullLikelihoodImpl(const TimeOptions& options = {});
  void reset() override { own("log_variance", log_variance); }
  void pretty_print(std::ostream& out) const override { out << "gvi::WeibullLikelihood()"; }

  ForecastPtr forecast(const Tensor& f) const override;
};
TORCH_MODULE(WeibullLikelihood);

}  // namespace gvi
