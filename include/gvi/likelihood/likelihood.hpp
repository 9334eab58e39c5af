#pragma once

#include "gvi/latent.hpp"
#include "gvi/likelihood/forecast.hpp"
#include "gvi/likelihood/symbolic.hpp"

// The interface of a likelihood. Only `forecast` and `targets` must be defined.
namespace gvi {

/// What a table says of its targets, in the units that a likelihood sees. Each is `[targets]`.
struct TargetFacts {
  Tensor median;
  Tensor spread;      // undefined unless the targets may be far from the usual start
  Tensor resolution;  // the usual gap between tied values, or else 0
};

/// Turns a model's output f into a distribution p(y | f).
class LikelihoodBase {
 public:
  virtual ~LikelihoodBase() = default;

  /// `f` is `[draws, rows, outputs()]`.
  virtual ForecastPtr forecast(const Tensor& f) const = 0;
  /// The columns of y, and of f.
  virtual std::int64_t targets() const = 0;
  virtual std::int64_t outputs() const { return targets(); }
  /// The columns that a forecast describes. They are fewer than targets() if several columns of y
  /// make one observation, as successes and trials do. A row's log density is then in its first
  /// cell, and only the log, beta and gamma losses apply.
  virtual std::int64_t predicted() const { return targets(); }

  /// Throws if an observed target is impossible.
  virtual void check(const Targets& /*y*/) const {}
  /// The least sd that learned noise may take; 0 if none is learned.
  virtual double noise_floor() const { return 0; }
  /// Moves the parameters back inside their bounds.
  virtual void project() {}

  /// Gives its parameters starting values that suit a table. Returns what to add to the model's
  /// outputs, `[outputs()]`, or nothing.
  virtual Tensor start(const TargetFacts& /*facts*/) { return {}; }
  /// If the outputs are on another scale than the targets: roughly the output that suits each row,
  /// `[rows]`. An exact fit starts from those.
  virtual Tensor linked(const Targets& /*y*/) const { return {}; }
  /// If y is f plus noise, and so may be any number: the parameter that is the log of the noise's
  /// squared scale, `[targets]`. A table's model can then fix it, and remember it in updates.
  virtual Tensor noise_log_variance() const { return {}; }
  /// Whether that noise is Gaussian.
  virtual bool is_gaussian() const { return false; }
  /// Whether the first outputs are the targets' means, or a link of them, so that a linear model's
  /// coefficients can be read.
  virtual bool has_means_first() const { return outputs() == predicted(); }
  /// Fitted values that are free of the targets' units, for `gvi inspect`.
  virtual NamedTensors summary() const { return {}; }

  // Closed forms under a Gaussian latent. Each is empty where there is none.

  /// E[log p(y | f)], `[draws, rows]`.
  virtual Tensor expected_log_density(const Latent& /*f*/, const Targets& /*y*/) const {
    return {};
  }
  /// log E[p(y | f)^power], `[draws, rows]`. Only for likelihoods whose shape is free of f.
  virtual Tensor log_expected_power(const Latent& /*f*/, const Targets& /*y*/,
                                    double /*power*/) const {
    return {};
  }
  /// The distribution of y with f integrated out.
  virtual ForecastPtr marginal(const Latent& /*f*/) const { return nullptr; }

  /// Its formulas, for the fused step. By default it has none.
  virtual detail::SymbolicLikelihoodPtr symbolic() const {
    return std::make_unique<detail::SymbolicLikelihood>();
  }
};

using Likelihood = Piece<LikelihoodBase>;

template <class Derived>
using LikelihoodModule = PieceModule<Derived, LikelihoodBase>;

}  // namespace gvi
