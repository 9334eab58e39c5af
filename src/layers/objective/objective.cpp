#include "gvi/objective.hpp"

#include <utility>

#include "base/error.hpp"
#include "base/numerics.hpp"
#include "gvi/random.hpp"
#include "layers/nn/copy.hpp"
#include "layers/objective/terms.hpp"

namespace gvi {
namespace {

template <class Value>
const Value& for_block(const std::vector<Value>& values, std::size_t index, std::size_t blocks,
                       const char* what) {
  if (values.size() != 1 && values.size() != blocks) {
    detail::refuse("gvi::Objective: there are ", values.size(), " ", what, ", but the network has ",
                   blocks, " Bayesian layers; give one, or one for each");
  }
  return values[values.size() == 1 ? 0 : index];
}

}  // namespace

ObjectiveImpl::ObjectiveImpl(std::shared_ptr<torch::nn::Module> network, Loss loss,
                             std::vector<Divergence> divergences, ObjectiveOptions options)
    : network_(std::move(network)),
      loss_(std::move(loss)),
      divergences_(std::move(divergences)),
      options_(std::move(options)) {
  constexpr const char* where = "gvi::Objective";
  detail::positive(where, "rows", options_.rows);
  detail::positive(where, "loss_weight", options_.loss_weight);
  for (const double weight : options_.divergence_weight) {
    detail::positive(where, "a divergence weight", weight);
  }
  if (!network_ || !loss_) detail::refuse(where, ": the network or the loss is empty");
  const std::vector<Block> all = blocks();
  if (all.empty()) detail::refuse(where, ": the network has no Bayesian layer");

  const torch::NoGradGuard no_grad;
  const RandomScope scope(0);
  for (const auto& [name, tensor, divergence, weight] : all) {
    detail::refuse_half_precision({name, tensor, divergence, weight});
    const Pair pair(tensor, options_.divergence_draws);
    try {
      divergence->evaluate(pair);
    } catch (const std::invalid_argument& error) {
      detail::refuse(divergence.describe(), " cannot work with ", tensor->family().describe(),
                     " and ", tensor->prior().describe(), " in block \"", name,
                     "\": ", error.what());
    }
    if (tensor.get() == all.back().tensor.get()) {
      detail::move_beside(pair.like(), *loss_.ptr());
    }
  }
  register_module("network", network_);
  register_module("loss", loss_.ptr());
  for (std::size_t i = 0; i < divergences_.size(); ++i) {
    register_module(detail::text("divergence", i), divergences_[i].ptr());
  }
  project();
}

void ObjectiveImpl::reset() {}  // clone() does not need it

std::shared_ptr<torch::nn::Module> ObjectiveImpl::clone(
    const std::optional<torch::Device>& device) const {
  const auto copy = std::make_shared<ObjectiveImpl>(*this);
  const auto copy_piece = [&](const std::string& name, auto& piece) {
    piece = piece.clone();
    if (device) piece.ptr()->to(*device);
    copy->replace_module(name, piece.ptr());
  };
  copy->network_ = copy->replace_module("network", detail::faithful_copy(*network_, device));
  copy_piece("loss", copy->loss_);
  for (std::size_t i = 0; i < divergences_.size(); ++i)
    copy_piece(detail::text("divergence", i), copy->divergences_[i]);
  detail::copy_flags(*this, *copy);
  return copy;
}

void ObjectiveImpl::pretty_print(std::ostream& out) const {
  out << "gvi::Objective(rows=" << options_.rows << ")";
}

std::vector<ObjectiveImpl::Block> ObjectiveImpl::blocks() const {
  auto found = random_tensors(network_);
  std::vector<Block> all;
  all.reserve(found.size());
  for (auto& [name, tensor] : found) {
    const std::size_t i = all.size();
    all.push_back(
        {.name = std::move(name),
         .tensor = std::move(tensor),
         .divergence = for_block(divergences_, i, found.size(), "divergences"),
         .weight = for_block(options_.divergence_weight, i, found.size(), "divergence weights")});
  }
  return all;
}

std::vector<Tensor> ObjectiveImpl::parameters(bool recurse) const {
  std::vector<Tensor> all;
  for (auto& [name, tensor] : detail::trainable_parameters(*this, recurse))
    all.push_back(std::move(tensor));
  return all;
}

Tensor ObjectiveImpl::divergence() const {
  return detail::divergence_term(*this, detail::backend_for(options_.fused));
}

Terms ObjectiveImpl::forward(const Latent& output, const Tensor& y) const {
  return detail::terms(*this, output, y, detail::backend_for(options_.fused));
}

Terms ObjectiveImpl::weighted(const Latent& output, const Tensor& y, const Tensor& weights) const {
  const Tensor each = loss_->per_row(output, y);
  detail::require(weights.sizes() == each.sizes(), "gvi::Objective", "the weights' shape",
                  weights.sizes(), detail::text(each.sizes()));
  const Tensor loss = options_.loss_weight * (each * detail::beside(each, weights)).mean();
  const Tensor penalty = divergence();
  return {.total = loss + penalty, .loss = loss, .divergence = penalty};
}

void ObjectiveImpl::project() const {
  if (loss_->likelihood()) loss_->likelihood()->project();
  const auto unbounded = [](const Divergence& d) { return std::isinf(d->variance_limit()); };
  if (std::ranges::all_of(divergences_, unbounded)) return;
  for (const Block& block : blocks()) block.divergence->project(block.tensor);
}

}  // namespace gvi
