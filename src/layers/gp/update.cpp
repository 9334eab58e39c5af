// A fitted GP as the prior for new rows.

#include "base/error.hpp"
#include "base/numerics.hpp"
#include "gvi/gp/layer.hpp"
#include "gvi/nn/forward.hpp"
#include "layers/nn/mode.hpp"
#include "pieces/family/gaussian_family.hpp"

namespace gvi {
namespace {

constexpr std::int64_t most_candidates = 4000;
constexpr std::int64_t cheap_points = 100;
constexpr std::int64_t most_points = 1000;

/// Takes rows one by one, each time the row that the points so far explain least.
class PivotedCholesky {
 public:
  PivotedCholesky(const GpLayerImpl& layer, const Tensor& x)
      : kernel_(layer.kernel().clone()), x_(x.to(torch::kFloat64)), old_(layer.inducing().size(0)) {
    kernel_.ptr()->to(torch::kFloat64);
    const Tensor z = layer.inducing().to(torch::kFloat64);
    const Tensor prior = kernel_->diagonal(x_);
    negligible_ = 1e-6 * (2 + prior.mean().item<double>());
    const Tensor root = torch::linalg_cholesky(kernel_->forward(z, z) +
                                               negligible_ * torch::eye(old_, z.options()));
    // How well the old points explain each other is about how well they explained the old rows.
    usual_ = (1 / torch::cholesky_inverse(root).diagonal()).median().item<double>();
    explained_ = torch::linalg_solve_triangular(root, kernel_->forward(z, x_), /*upper=*/false);
    left_ = prior - explained_.square().sum(0);
  }

  /// A small model grows until it is exact, and a larger one until new rows fare as old ones did.
  bool wants_more() const {
    const std::int64_t points = explained_.size(0);
    if (points >= std::min(most_points, old_ + std::max(old_, cheap_points))) return false;
    if (left_.max().item<double>() < 2 * negligible_) return false;
    return points < cheap_points || left_.mean().item<double>() > std::max(usual_, 2 * negligible_);
  }

  Tensor first(std::int64_t count) {
    while (taken() < count) take();
    return x_.index_select(0, torch::tensor(pivots_, x_.options().dtype(torch::kLong)));
  }

  void take() {
    const auto row = pivots_.emplace_back(left_.argmax().item<std::int64_t>());
    const Tensor covariance = kernel_->forward(x_.narrow(0, row, 1), x_) -
                              explained_.narrow(1, row, 1).t().mm(explained_);
    const Tensor line = covariance / (left_[row].clamp_min(0) + negligible_).sqrt();
    explained_ = torch::cat({explained_, line});
    left_ = left_ - line[0].square();
  }

  std::int64_t taken() const { return std::ssize(pivots_); }

 private:
  Kernel kernel_;
  Tensor x_;
  std::int64_t old_;
  double negligible_ = 0;
  double usual_ = 0;
  Tensor explained_;  // [points, rows]
  Tensor left_;       // each row's prior variance, given the points
  std::vector<std::int64_t> pivots_;
};

}  // namespace

// The old points come first in the Cholesky factor, so their whitened values keep their meaning,
// and the new points' values are standard normal whatever the old rows said.
void GpLayerImpl::add_points(const Tensor& points) {
  detail::require(points.dim() == 2 && points.size(1) == inducing_.size(1) &&
                      points.isfinite().all().item<bool>(),
                  "gvi::GpLayer::carry_over", "the points' shape", points.sizes(),
                  detail::text("[points, ", inducing_.size(1), "], of finite values"));
  const auto* old = block->family().as<detail::GaussianFamily>();
  const std::int64_t more = points.size(0);
  const auto grown = [&](const Tensor& mean, double /*scale*/) -> Family {
    const bool is_low_rank = old->shape == detail::GaussianFamily::Shape::low_rank;
    const auto q = std::make_shared<detail::GaussianFamily>(mean, 1, old->shape,
                                                            is_low_rank ? old->mixing.size(2) : 0);
    q->log_variance.slice(1, 0, -more).copy_(old->log_variance);
    if (old->mixing.defined())
      q->mixing.zero_().slice(1, 0, -more).slice(2, 0, old->mixing.size(2)).copy_(old->mixing);
    return q;
  };
  const RandomTensor larger(torch::constant_pad_nd(old->location, {0, more}),
                            BlockOptions{.family = grown}, outputs_);
  larger.ptr()->train(is_training());
  replace_module("block", larger.ptr());
  block = larger;
  inducing_.set_data(torch::cat({inducing_, points.to(inducing_.options())}));
}

std::int64_t carry_over(const torch::nn::Sequential& network, const Tensor& x,
                        std::optional<std::int64_t> count) {
  detail::require(x.dim() > 1 && x.numel() > 0 && x.isfinite().all().item<bool>(),
                  "gvi::carry_over", "x's shape", x.sizes(), "[rows, ...], of finite values");
  detail::require(count.value_or(0) >= 0, "gvi::carry_over", "count", count.value_or(0),
                  "at least 0");
  const torch::NoGradGuard no_grad;
  const detail::ModeGuard evaluating(*network.ptr(), false);
  const Tensor some = detail::input_for(
      *network, x.slice(0, 0, std::nullopt, 1 + (x.size(0) - 1) / most_candidates));
  std::vector<std::pair<GpLayerImpl*, PivotedCholesky>> growing;
  torch::nn::Sequential before;
  for (const torch::nn::AnyModule& module : *network) {
    auto* layer = module.ptr()->as<GpLayerImpl>();
    if (layer != nullptr && layer->block->family().as<detail::GaussianFamily>() != nullptr) {
      const Tensor inputs =
          before->is_empty() ? some : forward(before, some, {.estimator = Estimator::mean}).mean[0];
      growing.emplace_back(layer, PivotedCholesky(*layer, inputs));
    }
    before->push_back(module);
  }
  std::int64_t added = growing.empty() ? 0 : count.value_or(0);
  for (auto& [layer, pivots] : growing) {
    while (!count && pivots.wants_more()) pivots.take();
    added = std::max(added, pivots.taken());
  }
  for (auto& [layer, pivots] : growing) {
    if (added > 0) layer->add_points(pivots.first(added));
  }

  for (const Tensor& parameter : network->parameters()) parameter.requires_grad_(false);
  for (auto& [name, block] : random_tensors(network)) {
    block->set_prior(FittedPrior(block->family()));
    for (const Tensor& parameter : block->family().ptr()->parameters())
      parameter.requires_grad_(true);
  }
  return added;
}

}  // namespace gvi
