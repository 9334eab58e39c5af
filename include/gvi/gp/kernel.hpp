#pragma once

#include <cstdint>
#include <ostream>

#include "gvi/piece.hpp"

namespace gvi {

/// A covariance function.
class KernelBase {
 public:
  virtual ~KernelBase() = default;

  /// k(x, z) for `[rows, inputs]` and `[points, inputs]`, as `[rows, points]`.
  virtual Tensor forward(const Tensor& x, const Tensor& z) const = 0;
  /// k(x, x) for each row, `[rows]`.
  virtual Tensor diagonal(const Tensor& x) const = 0;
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

 private:
  double nu_;
};
TORCH_MODULE(MaternKernel);

}  // namespace gvi
