// A mixed model as a black-box one, which is recorded and replayed as any other is. Its effects are
// non-centred, and its coordinates are measured from the Gaussian fit, so that chains start near
// it.

#include "base/numerics.hpp"
#include "gvi/blackbox/fit.hpp"
#include "gvi/blackbox/named.hpp"
#include "inference/mixed/problem.hpp"
#include "layers/step.hpp"

namespace gvi::detail {
namespace {

/// A unit of a scale's coordinate, or of the noise's, moves its log by this much.
constexpr double log_unit = 0.25;

std::string plain_name(const std::string& name) { return name.substr(name.rfind('.') + 1); }

Tensor standard_normals(Parameters& p, const std::string& name, std::int64_t count, double sd = 1) {
  return p.add(name, dist::normal(0, sd), count).flatten();
}

/// A covariance's factor: sds times the rows (z, 1) / |(z, 1)|. The prior is LearnedCovariance's,
/// as a density over the sds' logs and the correlations.
Tensor declare_factor(Parameters& p, const std::string& name, const LearnedCovariance& fitted) {
  const std::int64_t width = fitted.factor.size(0);
  const Tensor below = torch::tril_indices(width, width, -1, torch::kLong);
  const Tensor places =
      (below[0] * width + below[1]).slice(0, 0, fitted.is_correlated ? width * width : 0);
  const Tensor start = fitted.factor / fitted.factor.diagonal().unsqueeze(1);
  const auto map = [&](const Tensor& theta) -> std::pair<Tensor, Tensor> {
    const Tensor free = log_unit * theta.flatten();
    const Tensor log_sds = fitted.factor.norm(2, 1).log() + free.narrow(0, 0, width);
    const Tensor rows =
        start.flatten().index_add(0, places, free.slice(0, width)).view({width, width});
    const Tensor log_lengths = 0.5 * rows.square().sum(1).log();
    const Tensor log_prior =
        LearnedCovariance::power * log_sds - (log_sds.exp() / fitted.bound).square() / 2 -
        (static_cast<double>(width) + 1 + LearnedCovariance::power) * log_lengths;
    return {(rows * (log_sds - log_lengths).exp().unsqueeze(1)).view({1, -1}),
            log_prior.unsqueeze(0)};
  };
  return p.add(name, width + places.size(0), map).view({width, width});
}

/// A copy of the loss whose own parameters are drawn, under a wide prior about their fitted values.
Loss declare_loss(Parameters& p, const Loss& fitted) {
  Loss loss = fitted.clone();
  for (const auto& [name, value] : trainable_parameters(*loss.ptr())) {
    const Tensor shift =
        standard_normals(p, plain_name(name) + "_shift", value.numel(), 3 / log_unit);
    value.requires_grad_(false);
    value.copy_(p.derive(plain_name(name), (value.flatten() + log_unit * shift).unsqueeze(0))
                    .view_as(value));
  }
  return loss;
}

RowTerms define(Parameters& p, const MixedProblem& problem) {
  const MixedLayout& layout = problem.layout;
  std::vector<Tensor> dense{problem.y.new_empty({0})};
  if (layout.fixed > 0) {
    const Tensor rows = problem.dense_factor.narrow(0, 0, layout.fixed);
    const Tensor factor = torch::linalg_cholesky(rows.mm(rows.t()));
    const auto map = [&](const Tensor& theta) -> std::pair<Tensor, Tensor> {
      const Tensor values = problem.coefficients.narrow(0, 0, layout.fixed) + theta.mm(factor.t());
      return {values, -0.5 * problem.prior_precision *
                          (values - problem.prior_mean.narrow(0, 0, layout.fixed)).square()};
    };
    dense.push_back(p.add("fixed", layout.fixed, map).flatten());
  }
  std::vector<Tensor> effects{problem.y.new_empty({0})};
  for (std::size_t t = 0; t < problem.scales.size(); ++t) {
    const bool is_group = t < layout.groups.size();
    const Tensor factor = declare_factor(p, text("scale_", t), problem.scales[t]);
    const std::int64_t count = is_group ? layout.groups[t].levels * layout.groups[t].width
                                        : layout.smooths[t - layout.groups.size()];
    const Tensor standard = standard_normals(p, text("standard_", t), count);
    (is_group ? effects : dense)
        .push_back(standard.view({-1, factor.size(0)}).mm(factor.t()).flatten());
  }
  const Tensor coefficients = torch::cat(dense);
  const Tensor all = torch::cat(effects);
  p.derive("values", torch::cat({coefficients, all}).unsqueeze(0));
  const MixedRows& rows = problem.rows;
  const Tensor f =
      rows.spread(all.unsqueeze(1)) + (rows.x.mv(coefficients) + rows.offset).unsqueeze(1);
  const Loss loss = declare_loss(p, problem.loss);
  return {problem.losses.weights * loss->expectation(f, {problem.y, problem.y.options()})};
}

}  // namespace

Problem& MixedProblem::sampled() {
  if (!sampled_)
    sampled_ = make_problem(one_draw_model([this](Parameters& p) { return define(p, *this); }), {});
  return *sampled_;
}

std::unique_ptr<Energy> MixedProblem::energy() { return sampled().energy(); }
Posterior MixedProblem::drawn(const Tensor& theta) { return sampled().drawn(theta); }
void MixedProblem::check_draws(FitSummary& summary) { sampled().check_draws(summary); }

NamedTensors MixedProblem::keep_draws(const Posterior& posterior, std::int64_t stride) {
  const auto draws_of = [&](const std::string& name) {
    return posterior[name].slice(1, 0, std::nullopt, stride).flatten(0, 1);
  };
  const Tensor values = draws_of("values");
  const auto own = std::make_shared<MixedPosterior>(layout, values.size(0), 0);
  own->coefficients.copy_(values.slice(1, 0, layout.dense()));
  own->effects.copy_(values.slice(1, layout.dense()));
  own->smooth_freedom.copy_(answer->smooth_freedom);
  for (std::size_t t = 0; t < own->factors.size(); ++t)
    own->factors[t].copy_(draws_of(text("scale_", t)).view_as(own->factors[t]));
  settle(own);
  NamedTensors noise = trainable_parameters(*loss.ptr());
  for (auto& [name, value] : noise) {
    value.detach().copy_(draws_of(plain_name(name)).mean(0).view_as(value));
    value = draws_of(plain_name(name)).unflatten(1, value.sizes());
  }
  return noise;
}

}  // namespace gvi::detail
