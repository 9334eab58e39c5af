#include "inference/mixed/precision.hpp"

#include "base/numerics.hpp"

namespace gvi::detail {

MixedPrecision::MixedPrecision(const MixedLayout& layout, const MixedRows& rows)
    : layout_(layout), rows_(rows) {
  std::tie(slots_, products_, counts_) = rows.pairs();
  std::vector<Tensor> all{slots_.flatten()};
  for (std::size_t t = 0; t < layout.groups.size(); ++t) {
    const Tensor own = torch::arange(layout.first_effect(t), layout.first_effect(t + 1))
                           .view({-1, layout.groups[t].width, 1});
    all.push_back(
        level_slots_.emplace_back(SparseGaussian::key(own, own.mT(), rows.effects)).flatten());
  }
  const auto [sorted, order] = torch::cat(all).sort();
  const auto [distinct, number, unused] =
      torch::unique_consecutive(sorted, /*return_inverse=*/true);
  keys = distinct;
  const Tensor places = torch::empty_like(order).index_copy_(0, order, number);
  std::int64_t first = 0;
  const auto place = [&](Tensor& part) {
    part = places.narrow(0, std::exchange(first, first + part.numel()), part.numel())
               .view(part.sizes());
  };
  place(slots_);
  std::ranges::for_each(level_slots_, place);
  sparse_ = std::make_unique<SparseGaussian>(rows.effects, keys);
}

Tensor MixedPrecision::entries(const Tensor& curvature, const std::vector<Tensor>& priors,
                               const MixedRows* other) const {
  const Tensor products = other != nullptr ? std::get<1>(other->pairs()) : products_;
  Tensor values = curvature.new_zeros({keys.size(0)});
  values.index_add_(0, slots_.flatten(), (products * curvature.unsqueeze(1)).flatten());
  for (std::size_t t = 0; t < level_slots_.size(); ++t)
    values.index_add_(0, level_slots_[t].flatten(),
                      priors[t].tril().expand_as(level_slots_[t]).flatten());
  return values;
}

void MixedPrecision::factor(const Tensor& curvature, const std::vector<Tensor>& priors,
                            const Tensor& dense_prior) {
  sparse_->factor(entries(curvature, priors));
  covariances_ = sparse_->covariance(keys);
  const Tensor weighted = rows_.x * curvature.unsqueeze(1);
  const Tensor across = rows_.gather(weighted);
  pull = sparse_->solve(across);
  const auto [lower, status] = torch::linalg_cholesky_ex(rows_.x.t().mm(weighted) -
                                                         across.t().mm(pull) + dense_prior.diag());
  if (status.item<int>() != 0)
    throw NumericalError("the coefficients' precision is not positive definite");
  dense_factor = solve_lower(lower, torch::eye(lower.size(0), lower.options())).t();
}

std::pair<Tensor, Tensor> MixedPrecision::solve(const Tensor& dense, const Tensor& effects) const {
  const Tensor first = dense_factor.mv(dense_factor.t().mv(dense - pull.t().mv(effects)));
  return {first, sparse_->solve(effects.unsqueeze(1)).squeeze(1) - pull.mv(first)};
}

Tensor MixedPrecision::row_variances() const {
  return ((products_ * covariances_.take(slots_)).mv(counts_) +
          (rows_.x - rows_.spread(pull)).mm(dense_factor).square().sum(1))
      .clamp_min(0);
}

Tensor MixedPrecision::level_covariances(std::size_t term) const {
  const auto [levels, width, is_correlated] = layout_.groups[term];
  const Tensor through = pull.narrow(0, layout_.first_effect(term), levels * width)
                             .mm(dense_factor)
                             .view({levels, width, 1, layout_.dense()});
  Tensor all = covariances_.take(level_slots_[term]);
  for (std::int64_t j = 0; j < width; ++j)
    all.select(2, j) += (through * through.narrow(1, j, 1)).sum({2, 3});
  return all;
}

double MixedPrecision::log_det() const {
  return sparse_->log_det_precision() - 2 * dense_factor.diagonal().log().sum().item<double>();
}

}  // namespace gvi::detail
