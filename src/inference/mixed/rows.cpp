#include "inference/mixed/rows.hpp"

#include <numeric>

#include "base/error.hpp"
#include "inference/mixed/sparse_gaussian.hpp"

namespace gvi::detail {

std::int64_t MixedLayout::dense() const {
  return std::reduce(smooths.begin(), smooths.end(), fixed);
}

std::int64_t MixedLayout::first_effect(std::size_t term) const {
  std::int64_t count = 0;
  for (std::size_t t = 0; t < term; ++t) count += groups[t].levels * groups[t].width;
  return count;
}

std::int64_t MixedLayout::width() const {
  std::int64_t count = dense() + 1;
  for (const GroupShape& group : groups) count += 1 + group.width;
  return count;
}

MixedRows::MixedRows(const MixedLayout& layout, const Tensor& inputs)
    : x(inputs.narrow(1, 0, layout.dense())),
      offset(inputs.select(1, layout.dense())),
      effects(layout.effects()) {
  std::vector<Tensor> indices{torch::empty({x.size(0), 0}, torch::kLong)};
  std::vector<Tensor> amounts{x.new_empty({x.size(0), 0})};
  std::int64_t column = layout.dense() + 1;
  for (std::size_t t = 0; t < layout.groups.size(); ++t) {
    const auto [count, width, is_correlated] = layout.groups[t];
    const Tensor level =
        levels.emplace_back(inputs.select(1, column).to(torch::kLong)).unsqueeze(1);
    values.push_back(inputs.narrow(1, column + 1, width));
    indices.push_back(layout.first_effect(t) + width * level.clamp(0, count - 1) +
                      torch::arange(width));
    amounts.push_back(values.back() * (level >= 0));
    column += 1 + width;
  }
  index = torch::cat(indices, 1);
  loadings = torch::cat(amounts, 1);
}

Tensor MixedRows::spread(const Tensor& all) const {
  Tensor sum = all.new_zeros({index.size(0), all.size(1)});
  for (std::int64_t j = 0; j < index.size(1); ++j)
    sum = sum.addcmul(all.index_select(0, index.select(1, j)), loadings.narrow(1, j, 1));
  return sum;
}

// index_add_ is quick only in one dimension.
Tensor MixedRows::gather(const Tensor& rows) const {
  const Tensor sum = rows.new_zeros({rows.size(1), effects});
  for (std::int64_t k = 0; k < rows.size(1); ++k)
    sum[k].index_add_(0, index.flatten(), (loadings * rows.narrow(1, k, 1)).flatten());
  return sum.t();
}

std::tuple<Tensor, Tensor, Tensor> MixedRows::pairs() const {
  const Tensor both = torch::tril_indices(index.size(1), index.size(1), 0, torch::kLong);
  const auto side = [&](const Tensor& all, int k) { return all.index_select(1, both[k]); };
  return {SparseGaussian::key(side(index, 0), side(index, 1), effects),
          side(loadings, 0) * side(loadings, 1), 1 + (both[0] != both[1]).to(torch::kFloat64)};
}

}  // namespace gvi::detail
