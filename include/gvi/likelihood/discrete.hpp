#pragma once

#include "gvi/likelihood/likelihood.hpp"

// Likelihoods for classes and counts. Each refuses a target that it could not have produced.
namespace gvi {

/// Each target is 0 or 1, and f is its logit.
class BernoulliLikelihoodImpl final : public LikelihoodModule<BernoulliLikelihoodImpl> {
 public:
  explicit BernoulliLikelihoodImpl(std::int64_t targets = 1);
  void pretty_print(std::ostream& out) const override { out << "gvi::BernoulliLikelihood()"; }

  ForecastPtr forecast(const Tensor& f) const override;
  std::int64_t targets() const override { return targets_; }
  void check(const Targets& y) const override;
  detail::SymbolicLikelihoodPtr symbolic() const override;

 private:
  std::int64_t targets_;
};
TORCH_MODULE(BernoulliLikelihood);

/// The target is a class index from 0, and f holds one logit per class.
class CategoricalLikelihoodImpl final : public LikelihoodModule<CategoricalLikelihoodImpl> {
 public:
  explicit CategoricalLikelihoodImpl(std::int64_t classes);
  void pretty_print(std::ostream& out) const override {
    out << "gvi::CategoricalLikelihood(classes=" << classes_ << ")";
  }

  ForecastPtr forecast(const Tensor& f) const override;
  std::int64_t targets() const override { return 1; }
  std::int64_t outputs() const override { return classes_; }
  bool has_means_first() const override { return true; }
  void check(const Targets& y) const override;
  detail::SymbolicLikelihoodPtr symbolic() const override;

 private:
  std::int64_t classes_;
};
TORCH_MODULE(CategoricalLikelihood);

/// The target is the index of an ordered class, from 0. It exceeds k with probability
/// sigmoid(f - cutpoint k), which is the proportional odds model (McCullagh 1980).
class OrderedLikelihoodImpl final : public LikelihoodModule<OrderedLikelihoodImpl> {
 public:
  explicit OrderedLikelihoodImpl(std::int64_t classes);
  void reset() override {
    if (log_gaps.defined()) own("log_gaps", log_gaps);
  }
  void pretty_print(std::ostream& out) const override {
    out << "gvi::OrderedLikelihood(classes=" << classes_ << ")";
  }

  ForecastPtr forecast(const Tensor& f) const override;
  std::int64_t targets() const override { return 1; }
  NamedTensors summary() const override { return {{"cutpoints", cutpoints()}}; }
  void check(const Targets& y) const override;

  /// `[classes - 1]`. Their mean is 0, so that the model's intercept places them.
  Tensor cutpoints() const;

  Tensor log_gaps;  // between the cutpoints; undefined for two classes

 private:
  std::int64_t classes_;
};
TORCH_MODULE(OrderedLikelihood);

/// The two targets are a number of successes and of trials, and f is the logit of each trial's
/// chance. That chance is what it predicts.
class BinomialLikelihoodImpl final : public LikelihoodModule<BinomialLikelihoodImpl> {
 public:
  void pretty_print(std::ostream& out) const override { out << "gvi::BinomialLikelihood()"; }

  ForecastPtr forecast(const Tensor& f) const override;
  std::int64_t targets() const override { return 2; }
  std::int64_t outputs() const override { return 1; }
  std::int64_t predicted() const override { return 1; }
  Tensor linked(const Targets& y) const override;
  void check(const Targets& y) const override;
};
TORCH_MODULE(BinomialLikelihood);

/// Each target is a count, and f is the log of its rate.
class PoissonLikelihoodImpl final : public LikelihoodModule<PoissonLikelihoodImpl> {
 public:
  explicit PoissonLikelihoodImpl(std::int64_t targets = 1);
  void pretty_print(std::ostream& out) const override { out << "gvi::PoissonLikelihood()"; }

  ForecastPtr forecast(const Tensor& f) const override;
  std::int64_t targets() const override { return targets_; }
  void check(const Targets& y) const override;
  detail::SymbolicLikelihoodPtr symbolic() const override;

 private:
  std::int64_t targets_;
};
TORCH_MODULE(PoissonLikelihood);

/// Counts that vary more than Poisson ones. f is the log of the mean m, and the variance is
/// m + m² / shape, with a learned shape for each target. A large shape gives the Poisson.
class NegativeBinomialLikelihoodImpl final
    : public LikelihoodModule<NegativeBinomialLikelihoodImpl> {
 public:
  explicit NegativeBinomialLikelihoodImpl(std::int64_t targets = 1, double shape = 4);
  void reset() override { own("log_shape", log_shape); }
  void pretty_print(std::ostream& out) const override {
    out << "gvi::NegativeBinomialLikelihood()";
  }

  ForecastPtr forecast(const Tensor& f) const override;
  std::int64_t targets() const override { return log_shape.size(0); }
  NamedTensors summary() const override { return {{"shape", log_shape.clamp(-5, 14).exp()}}; }
  void check(const Targets& y) const override;
  detail::SymbolicLikelihoodPtr symbolic() const override;

  Tensor log_shape;  // [targets]; it counts as the nearest value from -5 to 14
};
TORCH_MODULE(NegativeBinomialLikelihood);

}  // namespace gvi
