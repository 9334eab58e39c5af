#include "gvi/family/random_tensor.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "pieces/family/draws.hpp"

namespace gvi {
namespace {

void collect_blocks(const std::shared_ptr<torch::nn::Module>& module, const std::string& path,
                    std::vector<std::pair<std::string, RandomTensor>>& found) {
  if (auto block = std::dynamic_pointer_cast<RandomTensorImpl>(module)) {
    const auto same = [&](const auto& entry) { return entry.second.get() == block.get(); };
    if (std::ranges::none_of(found, same)) found.emplace_back(path, std::move(block));
    return;
  }
  for (const auto& child : module->named_children()) {
    collect_blocks(child.value(), path.empty() ? child.key() : path + "." + child.key(), found);
  }
}

}  // namespace

RandomTensorImpl::RandomTensorImpl(const Tensor& mean, const BlockOptions& options,
                                   std::int64_t groups)
    : shape_(mean.sizes().vec()), prior_(options.prior) {
  constexpr const char* where = "gvi::RandomTensor";
  detail::require(mean.is_floating_point() && mean.numel() > 0, where, "the mean's shape",
                  mean.sizes(), "non-empty, with a floating dtype");
  detail::require(groups > 0 && mean.numel() % groups == 0, where, "groups", groups,
                  "a divisor of the number of coordinates");
  if (!options.family || !prior_) detail::refuse(where, ": the family or the prior is empty");
  family_ = options.family(mean.detach().reshape({groups, -1}),
                           detail::positive(where, "initial_scale", options.initial_scale));
  reset();
  prior_.ptr()->to(mean.device(), mean.scalar_type());
}

void RandomTensorImpl::reset() {
  family_ = family_.clone();
  prior_ = prior_.clone();
  register_module("family", family_.ptr());
  register_module("prior", prior_.ptr());
}

void RandomTensorImpl::set_prior(const Prior& prior) {
  const Tensor like = family_->mean().detach();
  const Prior copy = prior.clone();
  copy->gaussian(like);  // refuses an empty prior, or one of another shape
  copy.ptr()->to(like.device(), like.scalar_type());
  replace_module("prior", copy.ptr());
  prior_ = copy;
}

Tensor RandomTensorImpl::forward() const {
  detail::BlockDraws* draws = detail::BlockDraws::current();
  return (draws != nullptr ? draws->of(*this) : family_->sample(1)).reshape(shape_);
}

Tensor RandomTensorImpl::sample(std::int64_t count) const {
  std::vector<std::int64_t> shape = shape_;
  shape.insert(shape.begin(), detail::positive("gvi::RandomTensor::sample", "count", count));
  return family_->sample(count).reshape(shape);
}

std::vector<std::pair<std::string, RandomTensor>> random_tensors(
    const std::shared_ptr<torch::nn::Module>& module) {
  std::vector<std::pair<std::string, RandomTensor>> found;
  collect_blocks(module, "", found);
  return found;
}

}  // namespace gvi
