#include "gvi/oracle/regression.hpp"

#include <numbers>

#include "base/error.hpp"
#include "base/formulas.hpp"
#include "base/numerics.hpp"

namespace gvi::oracle {
namespace {

Tensor wide(const Tensor& t) { return t.detach().to(torch::kFloat64); }

void check_rows(const char* where, const Tensor& x, const Tensor& y) {
  if (x.dim() != 2 || y.numel() != x.size(0)) {
    detail::refuse(where, ": x is ", x.sizes(), " and y is ", y.sizes(),
                   ", but they must be [rows, inputs] and [rows]");
  }
  if (!x.isfinite().all().item<bool>() || !y.isfinite().all().item<bool>()) {
    detail::refuse(where, ": x and y must be finite");
  }
}

Tensor root_of(const char* where, const char* what, const Tensor& matrix, double ridge = 0) {
  const auto [root, status] =
      torch::linalg_cholesky_ex(matrix + ridge * torch::eye(matrix.size(0), matrix.options()));
  if (status.item<int>() != 0) detail::refuse(where, ": ", what, " is not positive definite");
  return root;
}

}  // namespace

LinearRegression::LinearRegression(const Tensor& x, const Tensor& y, const RegressionModel& model) {
  constexpr const char* where = "gvi::oracle::LinearRegression";
  check_rows(where, x, y);
  const double k = detail::positive(where, "loss_weight", model.loss_weight) /
                   detail::positive(where, "noise_variance", model.noise_variance);
  const Tensor a = wide(x);
  const std::int64_t size = a.size(1);
  const Tensor m0 = model.prior_mean.defined() ? wide(model.prior_mean) : a.new_zeros({size});
  const Tensor p0 =
      model.prior_precision.defined() ? wide(model.prior_precision) : torch::eye(size, a.options());
  if (m0.sizes() != at::IntArrayRef{size} || p0.sizes() != at::IntArrayRef{size, size}) {
    detail::refuse(where, ": the prior's shapes are ", m0.sizes(), " and ", p0.sizes(),
                   ", but there are ", size, " inputs");
  }
  precision_ = p0 + k * a.t().mm(a);
  const Tensor root = root_of(where, "the posterior precision", precision_);
  const Tensor residual = wide(y).flatten() - a.mv(m0);
  const Tensor pull = k * a.t().mv(residual);
  const Tensor shift = pull.unsqueeze(1).cholesky_solve(root).squeeze(1);
  mean_ = m0 + shift;
  const Tensor terms =
      p0.logdet() - precision_.logdet() + pull.dot(shift) - k * residual.dot(residual);
  log_evidence_ =
      0.5 * (terms.item<double>() - model.loss_weight * static_cast<double>(a.size(0)) *
                                        std::log(2 * std::numbers::pi * model.noise_variance));
}

double LinearRegression::log_evidence() const {
  if (!std::isfinite(log_evidence_)) {
    detail::refuse("gvi::oracle::LinearRegression: an improper prior has no evidence");
  }
  return log_evidence_;
}

GpRegression::GpRegression(const Kernel& kernel, const Tensor& x, const Tensor& y,
                           double noise_variance)
    : kernel_(kernel.clone()),
      x_(wide(x)),
      y_(wide(y).reshape({-1, 1})),
      noise_variance_(noise_variance) {
  constexpr const char* where = "gvi::oracle::GpRegression";
  check_rows(where, x, y);
  detail::positive(where, "noise_variance", noise_variance);
  root_ = root_of(where, "the kernel matrix", wide(kernel_->forward(x_, x_)), noise_variance);
  whitened_y_ = detail::solve_lower(root_, y_).squeeze(1);
}

Tensor GpRegression::solve(const Tensor& x) const {
  return detail::solve_lower(root_, wide(kernel_->forward(x_, wide(x))));
}

Tensor GpRegression::variance(const Tensor& x) const {
  return (wide(kernel_->diagonal(wide(x))) - solve(x).square().sum(0)).clamp_min(0);
}

double GpRegression::log_evidence() const {
  return -(0.5 * whitened_y_.square() + root_.diagonal().log() + formulas::half_log_two_pi)
              .sum()
              .item<double>();
}

Gaussian GpRegression::whitened_posterior(const Tensor& inducing, double jitter) const {
  const Tensor z = wide(inducing);
  const Tensor root = root_of("gvi::oracle::GpRegression", "the inducing points' kernel matrix",
                              wide(kernel_->forward(z, z)), jitter);
  const Tensor features = detail::solve_lower(root, wide(kernel_->forward(z, x_))).t();
  const LinearRegression posterior(features, y_, {.noise_variance = noise_variance_});
  return Gaussian::from_covariance(posterior.mean(), posterior.covariance());
}

}  // namespace gvi::oracle
