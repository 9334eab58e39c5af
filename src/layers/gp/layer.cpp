#include "gvi/gp/layer.hpp"

#include "base/error.hpp"
#include "base/messages.hpp"
#include "layers/nn/pass.hpp"
#include "pieces/family/gaussian_algebra.hpp"
#include "pieces/family/gaussian_family.hpp"

namespace gvi {

GpLayerImpl::GpLayerImpl(const Tensor& inducing, std::int64_t outputs,
                         const GpLayerOptions& options)
    : kernel_(options.kernel),
      inducing_(inducing.detach().contiguous()),
      outputs_(detail::positive("gvi::GpLayer", "outputs", outputs)),
      jitter_(detail::positive("gvi::GpLayer", "jitter", options.jitter)) {
  detail::require(inducing.dim() == 2 && inducing.numel() > 0 && inducing.is_floating_point(),
                  "gvi::GpLayer", "the inducing points' shape", inducing.sizes(),
                  "[points, inputs], with a floating dtype");
  inducing_.requires_grad_(options.learn_inducing);
  if (options.mean_weights.defined()) {
    const std::vector<std::int64_t> shape{inducing.size(1), outputs};
    detail::require(options.mean_weights.sizes() == shape, "gvi::GpLayer", "mean_weights' shape",
                    options.mean_weights.sizes(), "[inputs, outputs]");
    mean_weights_ = options.mean_weights.detach().to(inducing_.device(), inducing_.scalar_type());
  }
  if (!kernel_) kernel_ = RbfKernel(inducing.size(1));
  register_module("kernel", kernel_.ptr())->to(inducing.device(), inducing.scalar_type());
  adopt(RandomTensor(
      inducing_.new_zeros({outputs, inducing.size(0)}),
      BlockOptions{
          .family = options.family, .prior = options.prior, .initial_scale = options.initial_scale},
      outputs));
  register_tensors();
}

void GpLayerImpl::reset() {
  own("kernel", kernel_);
  LayerModule::reset();
  register_tensors();
}

void GpLayerImpl::register_tensors() {
  own("inducing", inducing_);
  if (mean_weights_.defined())
    mean_weights_ = register_buffer("mean_weights", mean_weights_.clone());
  if (mean_offsets_.defined())
    mean_offsets_ = register_buffer("mean_offsets", mean_offsets_.clone());
  raised_jitter_ = std::make_shared<std::atomic<double>>(0);
}

void GpLayerImpl::pretty_print(std::ostream& out) const {
  out << "gvi::GpLayer(inputs=" << inducing_.size(1) << ", outputs=" << outputs_
      << ", inducing=" << inducing_.size(0) << ")";
}

bool GpLayerImpl::marginalises() const {
  return detail::gaussian_shape(block->family()).has_value();
}

bool GpLayerImpl::shift_outputs(const Tensor& offsets) {
  if (!mean_offsets_.defined())
    mean_offsets_ = register_buffer("mean_offsets", inducing_.new_zeros({outputs_}));
  mean_offsets_.add_(offsets.to(mean_offsets_.options()));
  return true;
}

detail::Workload GpLayerImpl::workload() const {
  const auto points = static_cast<double>(inducing_.size(0));
  const double per_row = static_cast<double>(outputs_) * points * points;
  return {.per_row = per_row,
          .per_step = 3 * points * per_row,
          .outputs = static_cast<double>(outputs_ + 1) * points / 4,
          .covariances = outputs_};
}

std::optional<Message> GpLayerImpl::remark(std::int64_t number) const {
  if (raised_jitter() == 0) return note;
  return detail::info("jitter", "GP layer ", number, " needed a jitter of ", raised_jitter(),
                      " to factorise its kernel matrix");
}

Tensor GpLayerImpl::factorise(const Tensor& gram) const {
  constexpr double largest_jitter = 1e-2;
  const Tensor identity = torch::eye(gram.size(0), gram.options());
  double jitter = jitter_;
  while (true) {
    const auto [factor, status] = torch::linalg_cholesky_ex(gram + jitter * identity);
    if (status.item<int>() == 0 && factor.diagonal().isfinite().all().item<bool>()) {
      if (jitter > jitter_ && jitter > *raised_jitter_) *raised_jitter_ = jitter;
      return factor;
    }
    if (jitter * 10 > largest_jitter * 1.5) break;
    jitter *= 10;
  }
  throw NumericalError(detail::text(
      "gvi::GpLayer: the inducing points' kernel matrix has no Cholesky factor with jitter up to ",
      jitter,
      gram.isfinite().all().item<bool>() ? "; check that the kernel is positive definite"
                                         : "; it holds values that are not finite"));
}

Tensor GpLayerImpl::with_prior_mean(const Tensor& values, const Tensor& x) const {
  const Tensor sloped = mean_weights_.defined() ? values + x.matmul(mean_weights_) : values;
  return mean_offsets_.defined() ? sloped + mean_offsets_ : sloped;
}

detail::Activation GpLayerImpl::propagate(const Tensor& h, detail::Pass& pass) const {
  if (h.dim() != 3 || h.size(2) != inducing_.size(1)) {
    detail::refuse("gvi::GpLayer: the input's shape is ", h.sizes().slice(1),
                   ", but must be [rows, ", inducing_.size(1), "]");
  }
  if (pass.options().functions) return {.mean = function_values(h.to(inducing_.dtype()), pass)};
  const Tensor x = h.flatten(0, 1).to(inducing_.dtype());
  const bool local = pass.claim_local(*block) && marginalises();
  const auto by_draw = [&](const Tensor& t) { return t.unflatten(0, h.sizes().slice(0, 2)); };

  Tensor mean;
  Tensor change;  // in the prior's variance
  const detail::Backend& backend = pass.backend();
  const auto factor = [this](const Tensor& gram) { return factorise(gram); };
  const auto moments =
      local ? backend.take("a GP layer", backend.conditional({kernel_, x, inducing_,
                                                              block->family(), jitter_, factor}))
            : std::nullopt;
  if (moments) {
    mean = by_draw(moments->mean);
    change = by_draw(moments->variance);
  } else {
    const auto q = local ? block->family()->gaussian() : std::nullopt;
    const Tensor root = factorise(kernel_->forward(inducing_, inducing_));
    const Tensor cross = kernel_->forward(x, inducing_);  // [rows, points]
    const Tensor a = torch::linalg_solve_triangular(root, cross.t(), /*upper=*/false).t();
    const Tensor explained = a.square().sum(1, true);
    mean = q ? by_draw(a.mm(q->mean.t())) : by_draw(a).matmul(pass.weights(*block).mT());
    change = by_draw(q ? detail::variance_along(*q, a) - explained : -explained);
  }
  mean = with_prior_mean(mean, by_draw(x));
  const Tensor variance = (by_draw(kernel_->diagonal(x).unsqueeze(1)) + change).clamp_min(0);
  return {.mean = mean, .variance = variance.expand_as(mean)};
}

}  // namespace gvi
