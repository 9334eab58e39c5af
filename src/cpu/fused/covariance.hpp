#pragma once

#include <functional>

#include "cpu/formula/match.hpp"

/// The parts of a GP layer's step whose cost does not grow with the rows.
namespace gvi::fused {

/// Returns the Cholesky factor of a matrix plus some constant.
using Factorise = std::function<Tensor(const Tensor&)>;

/// The inverse of factorise(gram), differentiable in `gram`.
Tensor inverse_root(const Tensor& gram, const Factorise& factorise);

/// A' (S - I) A for each group's covariance S under a Gaussian family, where A is `inverse`. Its
/// gradient is taken to be symmetric, as that of a quadratic form is.
Tensor quadratic_forms(const Tensor& inverse, const Family& family);

/// Whether it is the built-in full-covariance family.
bool has_full_covariance(const Family& family);

/// KL for a block that has that family, unweighted, without forming its factor.
Attempt<Tensor> full_covariance_kl(const ObjectiveImpl::Block& block);

}  // namespace gvi::fused
