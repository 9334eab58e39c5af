#include "gvi/nn/linear.hpp"

#include "base/error.hpp"
#include "gvi/random.hpp"
#include "layers/nn/pass.hpp"
#include "pieces/family/gaussian_algebra.hpp"
#include "pieces/family/gaussian_family.hpp"

namespace gvi {

BayesLinearImpl::BayesLinearImpl(std::int64_t inputs, std::int64_t outputs,
                                 const BlockOptions& options)
    : BayesLinearImpl(torch::nn::LinearOptions(inputs, outputs), options) {}

BayesLinearImpl::BayesLinearImpl(const torch::nn::LinearOptions& shape, const BlockOptions& options)
    : inputs_(detail::positive("gvi::BayesLinear", "inputs", shape.in_features())),
      outputs_(detail::positive("gvi::BayesLinear", "outputs", shape.out_features())),
      has_bias_(shape.bias()) {
  const double scale = std::min(0.1, 1 / std::sqrt(static_cast<double>(inputs_)));
  adopt(RandomTensor(scale * normal({inputs_ + (has_bias_ ? 1 : 0), outputs_}), options));
}

BayesLinearImpl::BayesLinearImpl(const torch::nn::Linear& trained, const BlockOptions& options)
    : inputs_(trained->weight.size(1)),
      outputs_(trained->weight.size(0)),
      has_bias_(trained->bias.defined()) {
  const Tensor weight = trained->weight.t();
  adopt(
      RandomTensor(has_bias_ ? torch::cat({weight, trained->bias.unsqueeze(0)}) : weight, options));
}

void BayesLinearImpl::pretty_print(std::ostream& out) const {
  out << "gvi::BayesLinear(inputs=" << inputs_ << ", outputs=" << outputs_
      << ", bias=" << (has_bias_ ? "true" : "false") << ")";
}

Tensor BayesLinearImpl::weight_mean() const { return block->mean().narrow(0, 0, inputs_).t(); }

Tensor BayesLinearImpl::weight_variance() const {
  const auto q = block->family()->gaussian();
  if (!q) detail::refuse("gvi::BayesLinear::weight_variance: the family is not Gaussian");
  return q->variance().view({-1, outputs_}).narrow(0, 0, inputs_).t();
}

Tensor BayesLinearImpl::bias_mean() const { return has_bias_ ? block->mean()[inputs_] : Tensor(); }

bool BayesLinearImpl::marginalises() const {
  const auto shape = detail::gaussian_shape(block->family());
  return shape && (shape == detail::GaussianFamily::Shape::diagonal || outputs_ == 1);
}

bool BayesLinearImpl::shift_outputs(const Tensor& offsets) {
  const auto parameters = block->family().ptr()->named_parameters(/*recurse=*/false);
  const Tensor* mean = parameters.find("mean");
  if (mean == nullptr || !has_bias_) return false;
  mean->detach().view({-1, outputs_})[inputs_].add_(offsets.to(mean->options()));
  return true;
}

Tensor BayesLinearImpl::affine(const Tensor& h, const Tensor& values) const {
  detail::require(h.dtype() == values.dtype(), "gvi::BayesLinear", "the input's dtype", h.dtype(),
                  "that of the layer");
  const std::int64_t draws = std::max(h.size(0), values.size(0));
  std::vector<std::int64_t> shape = h.sizes().vec();
  shape.front() = draws;
  shape.back() = outputs_;
  // With one set of weights, the inputs' draws are just more rows.
  const std::int64_t batch = values.size(0);
  const Tensor in = h.reshape({batch == 1 ? 1 : h.size(0), -1, inputs_}).expand({batch, -1, -1});
  if (!has_bias_) return in.bmm(values).view(shape);
  const std::vector<Tensor> parts = values.split_with_sizes({inputs_, 1}, 1);
  return parts[1].baddbmm(in, parts[0]).view(shape);
}

detail::Activation BayesLinearImpl::propagate(const Tensor& h, detail::Pass& pass) const {
  if (h.dim() < 2 || h.size(-1) != inputs_) {
    detail::refuse("gvi::BayesLinear: the input's shape is ", h.sizes().slice(1),
                   ", but must end in ", inputs_);
  }
  const auto as_matrix = [&](const Tensor& t) { return t.reshape({t.size(0), -1, outputs_}); };
  const auto q =
      h.dim() == 3 && pass.claim_local(*block) ? block->family()->gaussian() : std::nullopt;
  if (!q || (!q->diagonal() && outputs_ > 1)) return {affine(h, as_matrix(pass.weights(*block)))};

  const Tensor mean = affine(h, as_matrix(q->mean));
  if (q->diagonal())
    return {.mean = mean, .variance = affine(h.square(), as_matrix(q->variance()))};
  const Tensor rows = torch::constant_pad_nd(h.flatten(0, 1), {0, has_bias_ ? 1 : 0}, 1);
  return {.mean = mean, .variance = detail::variance_along(*q, rows).view_as(mean)};
}

}  // namespace gvi
