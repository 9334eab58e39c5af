#pragma once

#include "gvi/train/joint.hpp"
#include "gvi/train/sample.hpp"

namespace gvi::detail {

/// One posterior's share of a Joint's functions.
class FunctionSource {
 public:
  /// `sampled` is empty for a fitted posterior. Outputs are multiplied by `logit_factor`.
  FunctionSource(const Network& network, const Likelihood& likelihood, const NetworkDraws& sampled,
                 const JointOptions& options, double logit_factor = 1);

  /// For functions that no network gives. `drawn` holds the likelihood's draws, if it has any.
  FunctionSource(std::function<Tensor(const Tensor&)> functions, const Likelihood& likelihood,
                 const NamedTensors& drawn, const JointOptions& options);

  /// What `use` makes of each likelihood and the outputs that go with it, joined by draw.
  Tensor by_draw(const Tensor& x,
                 const std::function<Tensor(const Likelihood&, const Tensor& f)>& use) const;
  /// Each is `[draws, rows, targets]`, but for the noise's variance, whose draws are averaged.
  Tensor function(const Tensor& x) const;
  Tensor targets(const Tensor& x) const;
  Tensor noise_variance(const Tensor& x) const;
  /// The function's means given each draw, and the mean of its covariances given them, which is
  /// undefined if the draws settle it.
  std::pair<Tensor, Tensor> moments(const Tensor& x) const;

  /// What the network is given for a Joint's rows.
  std::function<Tensor(const Tensor&)> inputs = std::identity();

 private:
  Tensor outputs(const Network& network, const Tensor& x, std::int64_t draws) const;
  Tensor forecasts(const Tensor& x, const std::function<Tensor(const Forecast&)>& method) const;

  void take_likelihood(const Likelihood& likelihood);

  Network network_;
  std::function<Tensor(const Tensor&)> functions_;  // in its place
  std::vector<Likelihood> likelihoods_;             // none, one, or one for each draw
  NetworkDraws sampled_;
  JointOptions options_;
  double logit_factor_;
  bool has_classes_;
};

struct JointState {
  std::vector<FunctionSource> sources;  // the draws take turns among them
  std::uint64_t seed = 0;
  /// Values become shift + scale * value.
  Tensor shift = torch::zeros({1}, torch::kFloat64);
  Tensor scale = torch::ones({1}, torch::kFloat64);
  /// If given, they are then stretched about what `centre` makes of the rows.
  Tensor stretch = {};
  std::function<Tensor(const Tensor&)> centre = {};
};

}  // namespace gvi::detail
