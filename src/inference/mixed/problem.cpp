#include "inference/mixed/problem.hpp"

#include "base/memory.hpp"
#include "base/messages.hpp"
#include "table/cell/text.hpp"

namespace gvi::detail {
namespace {

/// The map under which columns are uncorrelated and of size 1, and which of its columns are not 0.
std::pair<Tensor, Tensor> whitening(const Tensor& x, bool may_mix) {
  const Tensor sizes = x.square().mean(0).sqrt();
  const Tensor scale = torch::where(sizes > 0, 1 / sizes, 1);
  if (!may_mix || x.size(1) < 2) return {scale.diag(), sizes > 0};
  Tensor upper = x.new_zeros({x.size(1), x.size(1)});
  for (const Tensor& some : x.split(std::max<std::int64_t>(4 * x.size(1), 4096)))
    upper = std::get<1>(torch::linalg_qr(torch::cat({upper, some * scale}), "r"));
  const auto [left, values, right] = torch::linalg_svd(upper / std::sqrt(x.size(0)));
  const Tensor is_seen = values > 1e-9;
  return {scale.unsqueeze(1) * right.t() / torch::where(is_seen, values, 1), is_seen};
}

}  // namespace

MixedProblem::MixedProblem(MixedLayout shape, const Tensor& inputs, const Tensor& targets,
                           const Tensor& row_weights, Loss row_loss, MixedOptions given)
    : layout(std::move(shape)),
      options(std::move(given)),
      loss(std::move(row_loss)),
      y(targets),
      weights(row_weights.defined() ? row_weights : targets.new_ones({targets.size(0)})),
      losses(loss, y, weights, options.loss_weight, 16'384),
      rows(layout, whitened(inputs)) {
  linked = losses.linked(0) - (losses.kind.classes > 0 ? 0 : 1) * rows.offset;
  const auto centre = linked.median().item<double>();
  if (const auto sd = linked.std(false).item<double>(); !losses.kind.discrete && sd > 0) unit = sd;
  // The fixed terms' prior is the linear model's weak one, about the constant that suits the rows.
  const double sd = losses.can_separate() ? 10 * std::max(unit, 1.0) : 1000 * unit;
  prior_precision =
      torch::full_like(is_seen, 10 * unit, y.options()).masked_fill_(is_seen, sd).pow(-2);
  prior_mean = centre * rows.x.mean(0);
  prior_mean.slice(0, layout.fixed).zero_();

  const Tensor unseen = to_dense.narrow(0, 0, layout.fixed).narrow(1, 0, layout.fixed) * ~is_seen;
  const Tensor reach =
      unseen.norm(2, 1) * inputs.narrow(1, 0, layout.fixed).norm(2, 0).clamp_min(1);
  std::vector<std::string> tied;
  for (std::int64_t j = 0; j < std::ssize(options.names); ++j) {
    if (reach[j].item<double>() > 1e-4) tied.push_back(options.names[j]);
  }
  if (!tied.empty())
    findings.push_back(
        warning("collinear", "these terms are empty or exactly collinear: ", listed(tied),
                ". The data cannot tell their coefficients apart, so those come from "
                "the prior. To read them, leave a term out"));
}

Tensor MixedProblem::whitened(const Tensor& inputs) {
  const auto read = static_cast<double>(layout.width() - layout.dense());
  require_memory(static_cast<double>(inputs.size(0)) *
                         (40 * static_cast<double>(layout.width()) + 24 * read * read) +
                     40 * static_cast<double>(layout.effects() * layout.dense()),
                 "the group effects", "use fewer terms");
  Tensor all = inputs.clone();
  const Tensor fixed = all.narrow(1, 0, layout.fixed);
  Tensor map;
  std::tie(map, is_seen) = whitening(fixed, true);
  fixed.copy_(fixed.mm(map * is_seen));
  to_dense = torch::block_diag({map, torch::eye(layout.dense() - layout.fixed, map.options())});
  std::int64_t column = layout.dense() + 1;
  for (const GroupShape& group : layout.groups) {
    const Tensor values = all.narrow(1, column + 1, group.width);
    values.copy_(values.mm(to_group.emplace_back(whitening(values, group.is_correlated).first)));
    column += 1 + group.width;
  }
  return all;
}

void MixedProblem::settle(std::shared_ptr<MixedPosterior> own) {
  own->coefficients.copy_(own->coefficients.mm(to_dense.t()));
  if (!own->is_sampled()) {
    own->dense_factor.copy_(to_dense.mm(own->dense_factor));
    own->pull.copy_(own->pull.mm(to_dense.inverse()));
  }
  for (std::size_t t = 0; t < to_group.size(); ++t) {
    const auto [levels, width, is_correlated] = layout.groups[t];
    const Tensor effects = own->effects.narrow(1, layout.first_effect(t), levels * width);
    effects.copy_(effects.unflatten(1, {levels, width}).matmul(to_group[t].t()).flatten(1));
    own->factors[t].copy_(to_group[t].matmul(own->factors[t]));
    if (own->is_sampled()) continue;
    const Tensor pull = own->pull.narrow(0, layout.first_effect(t), levels * width);
    pull.copy_(to_group[t].matmul(pull.unflatten(0, {levels, width})).flatten(0, 1));
  }
  answer = std::move(own);
}

}  // namespace gvi::detail
