#pragma once

#include <typeinfo>

#include "gvi/symbol.hpp"

// Latent, Targets, Forecast and LikelihoodBase once more, with symbols in place of tensors and the
// same names, so that one template takes either. Whatever has no formula is undefined.
namespace gvi::detail {

struct SymbolicLatent {
  Symbol variance() const { return covariance; }
  Symbol sample(std::int64_t count, bool same_for_rows = false) const;

  Symbol mean;
  Symbol covariance = {};  // of independent outputs
};

struct SymbolicTargets {
  Symbol sum(const Symbol& cells) const { return (cells * observed).sum(-1); }

  Symbol values;
  Symbol observed;
};

class SymbolicForecast {
 public:
  virtual ~SymbolicForecast() = default;

  virtual Symbol log_density(const Symbol& /*y*/) const { return {}; }
  virtual Symbol mean() const { return {}; }
  virtual Symbol variance() const { return {}; }
  virtual Symbol log_power_integral(double /*power*/) const { return {}; }
  std::pair<Symbol, Symbol> power_terms(const Symbol& y, double power) const {
    return {log_density(y), log_power_integral(power)};
  }
  virtual Symbol cdf(const Symbol& /*y*/) const { return {}; }
  virtual Symbol quantile(double /*level*/) const { return {}; }
  virtual Symbol distance(const Symbol& /*y*/) const { return {}; }
  virtual Symbol spread() const { return {}; }
  virtual Symbol hyvarinen(const Symbol& /*y*/) const { return {}; }
  virtual Symbol sample() const { return {}; }
  /// How many classes there are, if it is a distribution of classes.
  virtual std::int64_t classes() const { return 0; }
};

using SymbolicForecastPtr = std::shared_ptr<const SymbolicForecast>;

class SymbolicLikelihood {
 public:
  virtual ~SymbolicLikelihood() = default;

  bool is_written() const { return typeid(*this) != typeid(SymbolicLikelihood); }
  virtual SymbolicForecastPtr forecast(const Symbol& /*f*/) const {
    return std::make_shared<SymbolicForecast>();
  }
  virtual Symbol expected_log_density(const SymbolicLatent& /*f*/,
                                      const SymbolicTargets& /*y*/) const {
    return {};
  }
  virtual Symbol log_expected_power(const SymbolicLatent& /*f*/, const SymbolicTargets& /*y*/,
                                    double /*power*/) const {
    return {};
  }
  virtual SymbolicForecastPtr marginal(const SymbolicLatent& /*f*/) const { return nullptr; }
};

using SymbolicLikelihoodPtr = std::unique_ptr<const SymbolicLikelihood>;

}  // namespace gvi::detail
