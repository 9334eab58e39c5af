#pragma once

#include "gvi/train/loader.hpp"
#include "gvi/train/sample.hpp"
#include "inference/network/review.hpp"
#include "inference/predict/rows.hpp"

namespace gvi::detail {

/// A loader, with what one pass over it showed.
struct Stream {
  Batches batches = {};
  std::int64_t steps = 0;       // in an epoch
  std::int64_t batch_size = 0;  // the largest
};

/// A network or a GP, with its objective and its rows.
class NetworkProblem final : public Problem {
 public:
  /// It checks the rows, on all the `cluster`'s ranks together. Errors start with `where`.
  NetworkProblem(Network network, Objective objective, const Data& data, const Tensor& weights,
                 std::int64_t output_dim, const Cluster& cluster, const char* where = "gvi::fit");

  std::unique_ptr<Energy> energy() override;
  Posterior drawn(const Tensor& theta) override;
  /// It also leaves the network at the first chain's last draw.
  void check_draws(FitSummary& summary) override;
  std::unique_ptr<Descent> descent(const FitOptions& options) override;
  std::unique_ptr<LinearModel> linear() override;
  Posterior fitted() override;

  Rows checked(const Data& data, const Tensor& weights, std::string_view what) const;
  /// These rows as the checks after a fit see them. `draws` is empty for a family.
  Fitted judged(const NetworkDraws& draws = {}) const;

  Network network;
  Objective objective;
  std::int64_t output_dim;
  Rows rows;
  Stream stream;  // if there is one, `rows` are only a subset
  /// How much of the check after a fit to run. A caller that asks for less must do the rest itself.
  enum class Review : std::uint8_t { none, noise, all } review = Review::all;
};

/// Names the columns of `theta`, `[draws, size]`.
NetworkDraws named_draws(const Objective& objective, const Tensor& theta);

}  // namespace gvi::detail
