#pragma once

#include <optional>

#include "gvi/family/family.hpp"
#include "gvi/symbol.hpp"

namespace gvi {

/// A fixed distribution over a block. `like` has the block's shape, dtype and device.
class PriorBase {
 public:
  virtual ~PriorBase() = default;

  /// One term per independent factor: `[count, groups, size]` or `[count, groups, 1]`.
  virtual Tensor log_density(const Tensor& x) const = 0;
  /// `[count, groups, size]`.
  virtual Tensor sample(std::int64_t count, const Tensor& like) const = 0;
  virtual std::optional<Gaussian> gaussian(const Tensor& /*like*/) const { return std::nullopt; }
  /// log_density() for the fused step, if every coordinate has the same; else undefined.
  virtual Symbol symbolic(const Symbol& /*x*/) const { return {}; }
};

using Prior = Piece<PriorBase>;

template <class Derived>
using PriorModule = PieceModule<Derived, PriorBase>;

/// N(mean, scale²) on every coordinate.
class GaussianPriorImpl final : public PriorModule<GaussianPriorImpl> {
 public:
  explicit GaussianPriorImpl(double scale = 1, double mean = 0);
  void pretty_print(std::ostream& out) const override {
    out << "gvi::GaussianPrior(scale=" << scale_ << ", mean=" << mean_ << ")";
  }

  Tensor log_density(const Tensor& x) const override;
  Tensor sample(std::int64_t count, const Tensor& like) const override;
  std::optional<Gaussian> gaussian(const Tensor& like) const override;
  double scale() const { return scale_; }
  double mean() const { return mean_; }

 private:
  double scale_;
  double mean_;
};
TORCH_MODULE(GaussianPrior);

/// exp(-|θ| / scale) / (2 scale) on every coordinate, which favours sparse weights.
class LaplacePriorImpl final : public PriorModule<LaplacePriorImpl> {
 public:
  explicit LaplacePriorImpl(double scale = 1);
  void pretty_print(std::ostream& out) const override {
    out << "gvi::LaplacePrior(scale=" << scale_ << ")";
  }

  Tensor log_density(const Tensor& x) const override;
  Tensor sample(std::int64_t count, const Tensor& like) const override;
  Symbol symbolic(const Symbol& x) const override;

 private:
  double scale_;
};
TORCH_MODULE(LaplacePrior);

/// Student's t on every coordinate, which tolerates a few large weights. `dof` is a whole number
/// from 3 to 100.
class StudentTPriorImpl final : public PriorModule<StudentTPriorImpl> {
 public:
  explicit StudentTPriorImpl(double scale = 1, double dof = 4);
  void pretty_print(std::ostream& out) const override {
    out << "gvi::StudentTPrior(scale=" << scale_ << ", dof=" << dof_ << ")";
  }

  Tensor log_density(const Tensor& x) const override;
  Tensor sample(std::int64_t count, const Tensor& like) const override;
  Symbol symbolic(const Symbol& x) const override;

 private:
  double scale_;
  double dof_;
};
TORCH_MODULE(StudentTPrior);

/// share N(0, wide²) + (1 - share) N(0, narrow²) on every coordinate. Blundell et al. (2015).
class ScaleMixturePriorImpl final : public PriorModule<ScaleMixturePriorImpl> {
 public:
  explicit ScaleMixturePriorImpl(double wide = 1, double narrow = 0.1, double share = 0.5);
  void pretty_print(std::ostream& out) const override {
    out << "gvi::ScaleMixturePrior(wide=" << wide_ << ", narrow=" << narrow_ << ", share=" << share_
        << ")";
  }

  Tensor log_density(const Tensor& x) const override;
  Tensor sample(std::int64_t count, const Tensor& like) const override;
  Symbol symbolic(const Symbol& x) const override;

 private:
  double wide_;
  double narrow_;
  double share_;
};
TORCH_MODULE(ScaleMixturePrior);

struct LearnedScaleOptions {
  double scale = 1;
  bool per_input = true;  // or else the layer has only its own scale
  /// For each input, the number of the scale that it takes, from 0. By default, each has its own.
  std::vector<std::int64_t> groups = {};
  std::vector<double> factors = {};  // if given, what multiplies each input's sd
  /// If given, the weights' means, `[1, size]`. The biases' sd is then `scale`.
  Tensor centre = {};
};

/// For a BayesLinear with a bias: Gaussian weights, whose sds are learned (Neal 1996).
///
///     sd = scale · sqrt(2 / fan-in) · exp(a / 2 + b),   a, b ~ N(0, 1)
///
/// The layer has one a, and each group of inputs has a b; the fan-in counts groups. Biases have sd
/// 1. gvi::sample_network draws a and b with the weights, and gvi::fit takes their best values.
class LearnedScalePriorImpl final : public PriorModule<LearnedScalePriorImpl> {
 public:
  LearnedScalePriorImpl(std::int64_t inputs, std::int64_t outputs,
                        const LearnedScaleOptions& options = {});
  void reset() override { own("log_scales", log_scales); }
  void pretty_print(std::ostream& out) const override {
    out << "gvi::LearnedScalePrior(scale=" << options_.scale << ")";
  }

  Tensor log_density(const Tensor& x) const override { return given_scales(x).log_density(x); }
  Tensor sample(std::int64_t count, const Tensor& like) const override {
    return given_scales(like).sample(count);
  }
  std::optional<Gaussian> gaussian(const Tensor& like) const override { return given_scales(like); }
  /// Its `groups` are filled in, or else empty without `per_input`.
  const LearnedScaleOptions& options() const { return options_; }
  std::int64_t outputs() const { return outputs_; }

  Tensor log_scales;  // a, and then each b

 private:
  Gaussian given_scales(const Tensor& like) const;

  std::int64_t inputs_;
  std::int64_t outputs_;
  LearnedScaleOptions options_;
};
TORCH_MODULE(LearnedScalePrior);

/// A frozen copy of a fitted posterior, or any given Gaussian, as the next prior.
class FittedPriorImpl final : public PriorModule<FittedPriorImpl> {
 public:
  explicit FittedPriorImpl(const Family& posterior);
  explicit FittedPriorImpl(const Gaussian& gaussian);
  void reset() override { own("family", family_); }
  void pretty_print(std::ostream& out) const override { out << "gvi::FittedPrior()"; }

  Tensor log_density(const Tensor& x) const override { return family_for(x)->log_density(x); }
  Tensor sample(std::int64_t count, const Tensor& like) const override {
    return family_for(like)->sample(count);
  }
  std::optional<Gaussian> gaussian(const Tensor& like) const override {
    return family_for(like)->gaussian();
  }

 private:
  /// Refuses a block of another shape.
  const Family& family_for(const Tensor& like) const;

  Family family_;
  std::vector<std::int64_t> shape_;
};
TORCH_MODULE(FittedPrior);

}  // namespace gvi
