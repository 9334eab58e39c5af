#pragma once

#include <algorithm>
#include <vector>

#include "gvi/likelihood/symbolic.hpp"

namespace gvi::detail {

/// The values to draw around each of a latent's `means`, for a mixture of about `draws` in all.
constexpr std::int64_t draws_for_each(std::int64_t means, std::int64_t draws) {
  return std::max<std::int64_t>(2, draws / means);
}

/// One node of the mean over pairs of a mixture's draws: each draw meets this quantile of the draws
/// that lie these `offsets` before it.
struct Pairing {
  double level;
  double weight;  // of each offset
  std::vector<std::int64_t> offsets;
};
std::vector<Pairing> pairings(std::int64_t draws);

/// Predictive on symbols. Its results are undefined where they would need a search.
class SymbolicPredictive {
 public:
  SymbolicPredictive(const SymbolicLikelihood& likelihood, const SymbolicLatent& f,
                     std::int64_t draws);

  Symbol log_density(const SymbolicTargets& y) const;
  Symbol quantile(double level) const {
    return draws_ == 1 ? forecast_->quantile(level) : Symbol();
  }
  Symbol crps(const Symbol& y) const;
  Symbol square_integral() const;

 private:
  Symbol pairwise(const auto& method) const;

  SymbolicForecastPtr forecast_;
  std::int64_t draws_;
};

}  // namespace gvi::detail
