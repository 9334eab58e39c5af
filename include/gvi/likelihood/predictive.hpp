#pragma once

#include <functional>

#include "gvi/likelihood/likelihood.hpp"

namespace gvi {

/// The posterior predictive: an equal mixture, over draws, of the likelihood's forecasts. Results
/// are `[rows, targets]` unless stated, and differentiable where the latent is.
class Predictive {
 public:
  /// A Gaussian latent is integrated out exactly where the likelihood can. Otherwise about
  /// `draws` values are drawn from it, with the same noise for every row.
  Predictive(const LikelihoodBase& likelihood, const Latent& latent, std::int64_t draws = 128);

  /// An equal mixture of predictives that have the same rows, draws and scaling.
  static Predictive mixture(const std::vector<Predictive>& members);

  /// The distribution of shift + scale * y. Both broadcast to `[rows, targets]`.
  Predictive rescaled(const Tensor& shift, const Tensor& scale) const;

  /// For classes, this and the variances are those of the class index.
  Tensor mean() const { return shift_ + scale_ * average(&Forecast::mean); }
  /// model_variance() + noise_variance().
  Tensor variance() const { return model_variance() + noise_variance(); }
  /// What the posterior is unsure of, which more rows would shrink.
  Tensor model_variance() const;
  /// What the likelihood leaves unexplained.
  Tensor noise_variance() const;
  /// Their square roots.
  Tensor sd() const { return variance().sqrt(); }
  Tensor model_sd() const { return model_variance().sqrt(); }
  Tensor noise_sd() const { return noise_variance().sqrt(); }

  /// The log of the mean density, jointly over a row's observed targets: `[rows]`.
  Tensor log_density(const Tensor& y) const;
  /// Whether a row of y holds just the values that are predicted. If it holds more, as trials or
  /// the bounds of a time, then only log_density() can read it.
  bool predicts_targets() const { return targets_ == shape_[2]; }
  Tensor cdf(const Tensor& y) const;
  Tensor quantile(double level) const;
  /// The central interval's lower and upper ends.
  std::pair<Tensor, Tensor> interval(double level = 0.95) const;
  /// The continuous ranked probability score.
  Tensor crps(const Tensor& y) const;
  /// ∫ P², for one target: `[rows]`.
  Tensor square_integral() const;

  /// For one class-valued target: `[rows, classes]`.
  Tensor probabilities() const { return draw_probabilities().mean(0); }
  /// The entropy of probabilities(), in nats: `[rows]`.
  Tensor entropy() const;
  /// The part of the entropy that is due to the posterior: `[rows]`.
  Tensor mutual_information() const;

 private:
  struct Part {
    ForecastPtr forecast;
    ForecastPtr given_latent;  // the same, unless a Gaussian latent was integrated out
    std::int64_t draws;
  };

  /// Stacks each part's result into `[draws, rows, targets]`.
  Tensor each(const std::function<Tensor(const Forecast&)>& method) const;
  /// The mean over the draws of each().
  Tensor average(const std::function<Tensor(const Forecast&)>& method) const;
  /// The mean of method(forecast, y') over draws, with y' drawn from another draw's forecast.
  Tensor pairwise(const std::function<Tensor(const Forecast&, const Tensor&)>& method) const;
  Tensor unscaled(const Tensor& y, std::int64_t columns) const;
  Tensor draw_probabilities() const;

  std::vector<Part> parts_;
  std::vector<std::int64_t> shape_;  // the draws of all the parts, the rows and what is predicted
  std::int64_t targets_;             // the columns of y
  Tensor shift_;
  Tensor scale_;
};

}  // namespace gvi
