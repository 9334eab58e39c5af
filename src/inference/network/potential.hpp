#pragma once

#include <span>

#include "inference/network/sample.hpp"
#include "inference/predict/rows.hpp"
#include "inference/problem/autograd_step.hpp"

namespace gvi::detail {

using Numbers = std::span<double>;

/// Minus the log density of an objective's unrestricted posterior, over one flat vector.
///
/// A weight under an independent Gaussian prior is measured in that prior's sds from its mean. If
/// the sd is learned, that removes the funnel between it and its weights.
class Potential {
 public:
  /// It writes to the network's and the loss's parameters.
  Potential(const Network& network, const Objective& objective, const Rows& rows);

  /// Of a position. A small model's is padded with standard normal coordinates.
  std::int64_t size() const { return std::ssize(precision_); }
  std::int64_t rows() const { return rows_; }
  const std::vector<Decision>& decisions() const { return decisions_; }
  /// Each coordinate's prior precision, or 0 if it is not known.
  std::span<const double> precision() const { return precision_; }
  /// The change in each parameter's value for a unit of its coordinate, when this was made.
  std::span<const double> unit() const { return unit_; }

  /// The position when this was made. With `afresh`, each block is drawn anew with its mean and sd.
  void start(Numbers position, bool afresh) const;
  /// The loss on `batch`, scaled up to all the rows, and minus the log prior; and their gradient.
  StepValue evaluate(std::span<const double> position, std::span<const std::int64_t> batch,
                     Numbers gradient);
  /// The values of sampled_parameters() at the last evaluation, one after another.
  std::span<const double> values() const { return values_; }

 private:
  /// One parameter's coordinates.
  struct Span {
    Tensor parameter;
    Tensor gradient;
    std::int64_t first = 0;
    std::int64_t size = 0;
    bool is_block = false;
    Prior by_autograd = {};
    const LearnedScalePriorImpl* learned = nullptr;
    std::int64_t scales = -1;  // the first coordinate of its log scales, unless they are frozen
  };

  void make_step(const Network& network, const Rows& rows);
  void add_span(const Tensor& parameter);
  void write(std::span<const double> position);
  double add_prior(const Span& span, Numbers gradient) const;

  Objective objective_;
  std::int64_t rows_;
  double loss_factor_;
  std::vector<Decision> decisions_;
  std::unique_ptr<Step> step_;
  std::unique_ptr<AttachedGradients> attached_;
  std::vector<Span> spans_;
  // A value is centre + sd * its coordinate. Unless the sd is learned, it is the unit.
  std::vector<double> centre_, unit_, sd_, precision_, values_, start_;
};

}  // namespace gvi::detail
