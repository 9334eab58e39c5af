#pragma once

#include <algorithm>
#include <iomanip>

#include "base/messages.hpp"
#include "gvi/train/variational_adam.hpp"

namespace gvi::detail {

/// How VariationalAdam's divergence weight and paces follow from the data, the model and the run.
class WeightSchedule {
 public:
  explicit WeightSchedule(const VariationalAdamOptions& options)
      : rows_(static_cast<double>(positive("gvi::VariationalAdam", "rows", options.rows))),
        steps_(static_cast<double>(options.steps)),
        given_(options.divergence_weight) {
    require(options.steps >= 0, "gvi::VariationalAdam", "steps", options.steps, "at least 0");
    if (given_) positive("gvi::VariationalAdam", "divergence_weight", *given_);
    const auto batch =
        static_cast<double>(positive("gvi::VariationalAdam", "batch_size", options.batch_size));
    const double usual = warm_up_epochs * std::max(rows_ / batch, 1.0);
    warm_up_ = options.warm_up ? static_cast<double>(*options.warm_up)
               : given_        ? std::min(usual, options.steps > 0 ? steps_ / 4 : 200)
                               : usual;
    require(warm_up_ >= 0, "gvi::VariationalAdam", "warm_up", warm_up_, "at least 0");
  }

  /// The weight in step `step`, from 1, for a model of `size` weights. A draw raises the summed
  /// loss by about half the weight times the number of them that the data have `pinned`.
  Tensor weight(double step, const Tensor& pinned, double size) const {
    const auto risen = [&](double length) { return std::pow(std::min(step / length, 1.0), 2); };
    if (given_) return torch::full_like(pinned, *given_ * std::max(risen(warm_up_), 1e-4));
    // Even a run of one epoch ends with a little noise.
    const double share = std::max({risen(warm_up_), 0.01 * risen(200), 1e-4});
    // A greater weight unpins more, which must not raise it without end.
    const double least_pinned = std::max(std::min(size / 4, 3 * rows_), 1.0);
    return (share * 2 * std::max(noise_cost * rows_, least_cost) / pinned.clamp_min(least_pinned))
        .clamp_max(1);
  }

  /// What multiplies a rate that no scheduler has changed. A draw's gradient never vanishes, so the
  /// means settle only as the rate falls.
  double settling(double step) const {
    return step > steps_ ? 1 : std::min((1 - (step - 1) / steps_) / settling_share, 1.0);
  }

  double pace(double step) const {
    return std::min(std::max(steps_ > 0 ? 3 / steps_ : 0, 1 / (step + 100)), 0.05);
  }
  double square_pace(double step) const { return std::max({pace(step), 0.01, 1 / (step + 4)}); }
  bool is_last(double step) const { return step == steps_; }
  /// Whether to say what the weight is after this step.
  bool is_worth_telling(double step) const {
    return step == (steps_ > 0 ? steps_ : std::ceil(warm_up_));
  }

  Message before() const {
    return info("divergence-weight", "the divergence's weight rises over ", std::ceil(warm_up_),
                " steps, to ",
                given_ ? text(*given_)
                       : text("1, or to where the noise costs ", noise_cost, " nats a row"));
  }
  static Message after(double step, double weight) {
    return info("divergence-weight", "after ", step, " steps the divergence's weight is ",
                std::setprecision(3), weight);
  }

 private:
  // These were chosen on validation rows of Fashion-MNIST and of the digits.
  static constexpr double noise_cost = 0.05;  // in nats a row
  static constexpr double least_cost = 50;    // in nats over all the rows
  static constexpr double warm_up_epochs = 40;
  static constexpr double settling_share = 0.3;  // of the steps

  double rows_;
  double steps_;
  std::optional<double> given_;
  double warm_up_;
};

}  // namespace gvi::detail
