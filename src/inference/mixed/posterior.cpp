#include "inference/mixed/posterior.hpp"

#include "base/memory.hpp"
#include "base/seed.hpp"
#include "gvi/random.hpp"

namespace gvi::detail {
namespace {

Tensor some_of(const Tensor& draws, const Tensor& chosen) {
  return chosen.defined() ? draws.index_select(0, chosen) : draws;
}

}  // namespace

MixedPosterior::MixedPosterior(MixedLayout shape, std::int64_t draws, std::int64_t entries)
    : layout(std::move(shape)) {
  const auto blank = [](at::IntArrayRef sizes) { return torch::empty(sizes, torch::kFloat64); };
  const std::int64_t count = std::max<std::int64_t>(draws, 1);
  coefficients = blank({count, layout.dense()});
  effects = blank({count, layout.effects()});
  for (const GroupShape& group : layout.groups)
    factors.push_back(blank({count, group.width, group.width}));
  smooth_freedom = blank({std::ssize(layout.smooths)});
  if (draws > 0) return;
  dense_factor = blank({layout.dense(), layout.dense()});
  pull = blank({layout.effects(), layout.dense()});
  precision = blank({entries, 2});
  freedom = blank({layout.dense()});
}

NamedTensors MixedPosterior::named() const {
  NamedTensors all{
      {"coefficients", coefficients}, {"effects", effects}, {"smooth_freedom", smooth_freedom}};
  for (std::size_t t = 0; t < factors.size(); ++t)
    all.emplace_back(text("factors.", t), factors[t]);
  if (is_sampled()) return all;
  all.insert(all.end(), {{"dense_factor", dense_factor},
                         {"pull", pull},
                         {"precision", precision},
                         {"freedom", freedom}});
  return all;
}

void MixedPosterior::check() const {
  if (is_sampled()) return;
  const std::int64_t size = layout.effects();
  const Tensor keys = precision.select(1, 0).clamp(-1, 4e18).to(torch::kLong);
  const Tensor row = keys.floor_divide(std::max<std::int64_t>(size, 1));
  const Tensor column = keys - row * size;
  if (!((keys >= 0) & (row < size) & (column <= row)).all().item<bool>() ||
      (row == column).sum().item<std::int64_t>() != size || !(keys.diff() > 0).all().item<bool>() ||
      !(freedom >= 1).all().item<bool>())
    refuse("its group effects' precision is impossible");
}

const SparseGaussian& MixedPosterior::given_coefficients() const {
  const std::scoped_lock lock(mutex_);
  if (sparse_) return *sparse_;
  auto fresh = std::make_unique<SparseGaussian>(
      layout.effects(), precision.select(1, 0).to(torch::kLong).contiguous());
  try {
    fresh->factor(precision.select(1, 1));
  } catch (const NumericalError& error) {
    refuse("the model is not valid: ", error.what());
  }
  return *(sparse_ = std::move(fresh));
}

Tensor MixedPosterior::means(const Tensor& inputs, const Tensor& chosen) const {
  const MixedRows rows(layout, inputs);
  return (rows.x.mm(some_of(coefficients, chosen).t()) + rows.spread(some_of(effects, chosen).t()))
             .t() +
         rows.offset;
}

Latent MixedPosterior::latent(const Tensor& inputs, const Tensor& chosen) const {
  const MixedRows rows(layout, inputs);
  const Tensor mean = means(inputs, chosen);
  Tensor variance = torch::zeros_like(mean);
  for (std::size_t t = 0; t < factors.size(); ++t) {
    const Tensor is_new = rows.levels[t] < 0;
    if (is_new.any().item<bool>())
      variance =
          variance + rows.values[t].matmul(some_of(factors[t], chosen)).square().sum(2) * is_new;
  }
  if (!is_sampled()) {
    const auto [keys, products, counts] = rows.pairs();
    variance = variance + (rows.x - rows.spread(pull)).mm(dense_factor).square().sum(1) +
               (products * given_coefficients().covariance(keys)).mv(counts);
  }
  return {mean.unsqueeze(2), variance.clamp_min(0).unsqueeze(2)};
}

std::pair<std::shared_ptr<const MixedPosterior>, Tensor> MixedPosterior::drawn(
    std::int64_t count) const {
  require_memory(40 * static_cast<double>(count) * static_cast<double>(layout.effects()),
                 text(count, " draws of every group's effects"), "ask for fewer");
  const auto all = std::make_shared<MixedPosterior>(layout, count, 0);
  const std::int64_t kept = coefficients.size(0);
  const Tensor chosen = normal({kept}).argsort().take(torch::arange(count) % kept);
  all->coefficients.copy_(coefficients.index_select(0, chosen));
  all->effects.copy_(effects.index_select(0, chosen));
  for (std::size_t t = 0; t < factors.size(); ++t)
    all->factors[t].copy_(factors[t].index_select(0, chosen));
  if (is_sampled()) return {all, chosen};
  const Tensor shift = dense_factor.mm(normal({layout.dense(), count}, torch::kFloat64));
  const Tensor own = given_coefficients().draw(normal({layout.effects(), count}, torch::kFloat64));
  all->coefficients += shift.t();
  all->effects += (own - pull.mm(shift)).t();
  return {all, chosen};
}

Tensor MixedPosterior::functions(const Tensor& inputs, std::uint64_t seed) const {
  const MixedRows rows(layout, inputs);
  Tensor f = means(inputs).t();
  for (std::size_t t = 0; t < factors.size(); ++t) {
    const auto [levels, place] = at::_unique(rows.levels[t].clamp_max(0), true, true);
    std::vector<Tensor> noise;
    for (const Tensor& level : levels.unbind()) {
      const RandomScope scope(mix(mix(seed, t), -level.item<std::int64_t>()));
      noise.push_back(normal({f.size(1), factors[t].size(1)}, torch::kFloat64) * (level < 0));
    }
    const Tensor own = torch::einsum("dij,ldj->ldi", {factors[t], torch::stack(noise)});
    f = f + own.index_select(0, place).bmm(rows.values[t].unsqueeze(2)).squeeze(2);
  }
  return f.t().unsqueeze(2);
}

Tensor MixedPosterior::effect_variances() const {
  if (is_sampled()) return effects.var(0, /*unbiased=*/false);
  const Tensor all = torch::arange(layout.effects());
  return given_coefficients().covariance(SparseGaussian::key(all, all, layout.effects())) +
         pull.mm(dense_factor).square().sum(1);
}

}  // namespace gvi::detail
