#pragma once

#include <cstdint>
#include <ostream>
#include <vector>

#include "gvi/piece.hpp"

/// Kernels for GP layers. Each is a cloneable module, whose parameters train with its layer.
namespace gvi {

/// A covariance function.
class KernelBase {
 public:
  virtual ~KernelBase() = default;

  /// k(x, z) for `[rows, inputs]` and `[points, inputs]`, as `[rows, points]`.
  virtual Tensor forward(const Tensor& x, const Tensor& z) const = 0;
  /// k(x, x) for each row, `[rows]`.
  virtual Tensor diagonal(const Tensor& x) const = 0;
  /// For each draw, `count` fresh, independent random functions with mean 0 and this covariance:
  /// from `[draws, rows, inputs]` to `[draws, rows, count]`. They come from gvi::normal, in shapes
  /// that do not depend on the rows. Only draws of whole functions need them.
  virtual Tensor random_features(const Tensor& /*x*/, std::int64_t /*count*/) const { return {}; }
};

using Kernel = Piece<KernelBase>;

template <class Derived>
using KernelModule = PieceModule<Derived, KernelBase>;

struct KernelOptions {
  double lengthscale = 1;  // the start, for every input
  double variance = 1;
  bool learn = true;
};

/// A function of r, the distance in units of one lengthscale per input. Parameters are float64.
class StationaryKernel : public KernelBase {
 public:
  Tensor diagonal(const Tensor& x) const final;

  Tensor log_lengthscale;  // [inputs]
  Tensor log_variance;

 protected:
  void initialise(const char* where, std::int64_t inputs, const KernelOptions& options);
  /// offset - r²/2, in float64, from one matrix product.
  Tensor exponent(const Tensor& x, const Tensor& z, const Tensor& offset) const;
};

/// variance · exp(-r²/2), for very smooth functions.
class RbfKernelImpl final : public PieceModule<RbfKernelImpl, StationaryKernel> {
 public:
  explicit RbfKernelImpl(std::int64_t inputs, const KernelOptions& options = {});
  void reset() override;
  void pretty_print(std::ostream& out) const override { out << "gvi::RbfKernel()"; }

  Tensor forward(const Tensor& x, const Tensor& z) const override;
  Tensor random_features(const Tensor& x, std::int64_t count) const override;
};
TORCH_MODULE(RbfKernel);

/// The Matérn kernel with ν of 0.5, 1.5 or 2.5, for functions with 0, 1 or 2 derivatives.
/// Rasmussen and Williams (2006), section 4.2.
class MaternKernelImpl final : public PieceModule<MaternKernelImpl, StationaryKernel> {
 public:
  MaternKernelImpl(std::int64_t inputs, double nu, const KernelOptions& options = {});
  void reset() override;
  void pretty_print(std::ostream& out) const override {
    out << "gvi::MaternKernel(nu=" << nu_ << ")";
  }

  Tensor forward(const Tensor& x, const Tensor& z) const override;
  Tensor random_features(const Tensor& x, std::int64_t count) const override;

 private:
  double nu_;
};
TORCH_MODULE(MaternKernel);

/// variance · (1 + r²/(2α))^-α, a mixture of RBFs of many lengthscales. α is learned with the rest.
class RationalQuadraticKernelImpl final
    : public PieceModule<RationalQuadraticKernelImpl, StationaryKernel> {
 public:
  explicit RationalQuadraticKernelImpl(std::int64_t inputs, double alpha = 1,
                                       const KernelOptions& options = {});
  void reset() override;
  void pretty_print(std::ostream& out) const override { out << "gvi::RationalQuadraticKernel()"; }

  Tensor forward(const Tensor& x, const Tensor& z) const override;
  Tensor random_features(const Tensor& x, std::int64_t count) const override;

  Tensor log_alpha;
};
TORCH_MODULE(RationalQuadraticKernel);

/// variance · exp(-2 Σ sin²(π (x - z) / period) / lengthscale²), with a period for each input. A
/// fit can only refine a period, so start it within a few percent.
class PeriodicKernelImpl final : public PieceModule<PeriodicKernelImpl, StationaryKernel> {
 public:
  PeriodicKernelImpl(std::int64_t inputs, double period, const KernelOptions& options = {});
  void reset() override;
  void pretty_print(std::ostream& out) const override { out << "gvi::PeriodicKernel()"; }

  Tensor forward(const Tensor& x, const Tensor& z) const override;
  Tensor random_features(const Tensor& x, std::int64_t count) const override;
  Tensor period() const { return first_period * (period_change / 100).exp(); }

  Tensor first_period;   // [inputs], a buffer
  Tensor period_change;  // in percent, since a larger step would lose the phase

 private:
  /// Each input as a point on a circle, in lengthscales.
  Tensor on_circles(const Tensor& x) const;
};
TORCH_MODULE(PeriodicKernel);

/// variance · (1 + Σ x z / lengthscale²), for planes.
class LinearKernelImpl final : public KernelModule<LinearKernelImpl> {
 public:
  explicit LinearKernelImpl(std::int64_t inputs, const KernelOptions& options = {});
  void reset() override;
  void pretty_print(std::ostream& out) const override { out << "gvi::LinearKernel()"; }

  Tensor forward(const Tensor& x, const Tensor& z) const override;
  Tensor diagonal(const Tensor& x) const override;
  Tensor random_features(const Tensor& x, std::int64_t count) const override;

  Tensor log_lengthscale;  // [inputs]
  Tensor log_variance;

 private:
  Tensor basis(const Tensor& x) const;
};
TORCH_MODULE(LinearKernel);

// These share their parts, which train with them.
Kernel operator+(const Kernel& a, const Kernel& b);
Kernel operator*(const Kernel& a, const Kernel& b);
/// `kernel` on these of the inputs, counted from 0.
Kernel on_columns(const Kernel& kernel, std::vector<std::int64_t> columns);

}  // namespace gvi
