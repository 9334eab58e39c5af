#include "gvi/nn/bypass.hpp"

#include "base/error.hpp"
#include "layers/nn/copy.hpp"

namespace gvi {

BypassImpl::BypassImpl(torch::nn::Sequential body, const BypassOptions& options)
    : body_(register_module("body", std::move(body))), options_(options) {
  for (const auto& [name, count] : {std::pair("read", options.read), {"carried", options.carried}})
    detail::require(count >= 1 && count <= options.inputs, "gvi::Bypass", name, count,
                    detail::text("from 1 to ", options.inputs));
}

void BypassImpl::reset() {
  body_ = register_module(
      "body", std::static_pointer_cast<torch::nn::SequentialImpl>(detail::faithful_copy(*body_)));
}

Tensor BypassImpl::read(const Tensor& x) const {
  detail::require(x.dim() > 0 && x.size(-1) == options_.inputs, "gvi::Bypass", "the input's shape",
                  x.sizes(), detail::text("one that ends in ", options_.inputs));
  return x.narrow(-1, 0, options_.read);
}

Tensor BypassImpl::joined(const Tensor& h, const Tensor& x) const {
  std::vector<std::int64_t> shape = h.sizes().vec();
  shape.back() = options_.carried;
  return torch::cat({h, x.slice(-1, -options_.carried).expand(shape)}, -1);
}

}  // namespace gvi
