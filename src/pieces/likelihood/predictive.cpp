#include "gvi/likelihood/predictive.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/numerics.hpp"
#include "pieces/likelihood/mixture.hpp"
#include "pieces/likelihood/normal_mixture.hpp"

namespace gvi {
namespace {

Tensor entropy_of(const Tensor& probabilities) {
  const double least = probabilities.scalar_type() == torch::kFloat64 ? 1e-300 : 1e-37;
  return -(probabilities * probabilities.clamp_min(least).log_()).sum(-1);
}

/// Every part's draws together, if they are mixtures of Gaussians; else nothing. One that has fewer
/// than the others is filled up with Gaussians of no weight.
detail::Components components_of(const auto& parts) {
  std::vector<detail::Components> each;
  std::size_t most = 0;
  for (const auto& part : parts) {
    const auto* mixture = dynamic_cast<const detail::NormalMixture*>(part.forecast.get());
    if (mixture == nullptr) return {};
    most = std::max(most, each.emplace_back(mixture->components()).size());
  }
  if (each.size() == 1) return each[0];
  for (detail::Components& own : each)
    own.resize(most, {torch::full_like(own[0].mean, -INFINITY), own[0].mean, own[0].sd});
  using Component = detail::Component<Tensor>;
  detail::Components all(most);
  for (std::size_t k = 0; k < most; ++k) {
    for (const auto field : {&Component::log_weight, &Component::mean, &Component::sd}) {
      std::vector<Tensor> draws;
      draws.reserve(each.size());
      for (const detail::Components& own : each) draws.push_back(own[k].*field);
      all[k].*field = torch::cat(draws);
    }
  }
  return all;
}

}  // namespace

Predictive::Predictive(const LikelihoodBase& likelihood, const Latent& latent, std::int64_t draws)
    : targets_(likelihood.targets()),
      shift_(torch::zeros({}, latent.mean.options())),
      scale_(torch::ones({}, latent.mean.options())) {
  detail::require(latent.mean.size(2) == likelihood.outputs(), "gvi::Predictive",
                  "the number of model outputs", latent.mean.size(2),
                  detail::text("the likelihood's ", likelihood.outputs()));
  const ForecastPtr marginal = latent.covariance.defined() ? likelihood.marginal(latent) : nullptr;
  const std::int64_t count = detail::draws_for_each(latent.mean.size(0), draws);
  const Tensor f = marginal ? latent.mean : latent.sample(count, /*same_for_rows=*/true);
  const ForecastPtr given_f = likelihood.forecast(f);
  shape_ = {f.size(0), f.size(1), likelihood.predicted()};
  parts_.push_back(
      {.forecast = marginal ? marginal : given_f, .given_latent = given_f, .draws = f.size(0)});
}

Predictive Predictive::mixture(const std::vector<Predictive>& members) {
  if (members.empty()) detail::refuse("gvi::Predictive::mixture: there are no members");
  Predictive all = members.front();
  all.parts_.clear();
  for (const Predictive& member : members) {
    if (member.shape_ != all.shape_ || !member.shift_.equal(all.shift_) ||
        !member.scale_.equal(all.scale_)) {
      detail::refuse("gvi::Predictive::mixture: the members differ in rows, draws or scaling");
    }
    all.parts_.insert(all.parts_.end(), member.parts_.begin(), member.parts_.end());
  }
  all.shape_[0] *= std::ssize(members);
  return all;
}

Predictive Predictive::rescaled(const Tensor& shift, const Tensor& scale) const {
  Predictive result = *this;
  result.shift_ = shift + scale * shift_;
  result.scale_ = scale * scale_;
  return result;
}

Tensor Predictive::each(const std::function<Tensor(const Forecast&)>& method) const {
  std::vector<Tensor> results;
  results.reserve(parts_.size());
  for (const Part& part : parts_)
    results.push_back(method(*part.forecast).expand({part.draws, shape_[1], shape_[2]}));
  return results.size() == 1 ? results[0] : torch::cat(results);
}

Tensor Predictive::average(const std::function<Tensor(const Forecast&)>& method) const {
  Tensor total;
  for (const Part& part : parts_) {
    const Tensor values = method(*part.forecast).expand({part.draws, shape_[1], shape_[2]});
    const Tensor sum = part.draws == 1 ? values.squeeze(0) : values.sum(0);
    total = total.defined() ? total + sum : sum;
  }
  return total / static_cast<double>(shape_[0]);
}

Tensor Predictive::unscaled(const Tensor& y, std::int64_t columns) const {
  const Tensor cells = y.dim() == 1 ? y.unsqueeze(1) : y;
  if (cells.sizes() != at::IntArrayRef{shape_[1], columns}) {
    detail::refuse("gvi::Predictive: the targets' shape is ", y.sizes(), ", but must be ",
                   at::IntArrayRef{shape_[1], columns});
  }
  return (cells.to(shift_.options()) - shift_) / scale_;
}

Tensor Predictive::noise_variance() const {
  Tensor total = torch::zeros({}, shift_.options());
  for (const Part& part : parts_)
    total = total + part.given_latent->variance().expand({part.draws, shape_[1], shape_[2]}).sum(0);
  return total * scale_.square() / static_cast<double>(shape_[0]);
}

Tensor Predictive::model_variance() const {
  const Tensor means = each(&Forecast::mean);
  const Tensor between = (means - means.mean(0)).square().mean(0);
  const auto is_drawn = [](const Part& part) { return part.forecast == part.given_latent; };
  if (std::ranges::all_of(parts_, is_drawn)) return between * scale_.square();
  const Tensor total = between + average(&Forecast::variance);
  return (total * scale_.square() - noise_variance()).clamp_min(0);
}

Tensor Predictive::log_density(const Tensor& y) const {
  const Targets targets(unscaled(y, targets_), shift_.options());
  const auto own = [&](const Tensor& cells) { return cells.slice(-1, 0, shape_[2]); };
  const Tensor cells = each([&](const Forecast& p) { return own(p.log_density(targets.values)); });
  return detail::log_mean_exp(((cells - scale_.log()) * own(targets.observed)).sum(-1), 0);
}

Tensor Predictive::cdf(const Tensor& y) const {
  const Tensor t = unscaled(y, shape_[2]);
  return average([&](const Forecast& p) { return p.cdf(t); });
}

Tensor Predictive::quantile(double level) const {
  detail::probability("gvi::Predictive::quantile", "level", level);
  const auto own = [&] { return each([&](const Forecast& p) { return p.quantile(level); }); };
  if (shape_[0] == 1) return shift_ + scale_ * own()[0];

  const detail::Distribution mixture{
      .cdf = [&](const Tensor& t) { return average([&](const Forecast& p) { return p.cdf(t); }); },
      .density =
          [&](const Tensor& t) {
            return average([&](const Forecast& p) { return p.log_density(t).exp(); })
                .clamp_min(1e-30);
          }};
  if (const detail::Components all = components_of(parts_); !all.empty())
    return shift_ + scale_ * mixture_quantile(mixture, all, level, /*over_draws=*/true);
  const Tensor means = each(&Forecast::mean).detach();
  const Tensor variances = each(&Forecast::variance).detach();
  if (!predicts_targets() && !variances.any().item<bool>())  // each draw forecasts a chance
    return shift_ + scale_ * each(&Forecast::mean).quantile(level, 0);
  const Tensor mean = means.mean(0);
  const Tensor inner = variances.mean(0);
  const Tensor sd = (inner + (means - mean).square_().mean(0)).sqrt();
  const auto counts = [](const Part& part) {
    return dynamic_cast<const detail::CountForecast*>(part.forecast.get()) != nullptr;
  };
  if (std::ranges::all_of(parts_, counts))
    return shift_ + scale_ * whole_quantile(mixture, level, detail::count_bracket(mean, sd, level));

  // The search starts where it would end if the mixture had the shape of its draws' forecasts.
  const Tensor points = own();
  const Tensor draws = points.detach();
  detail::Bracket bracket{.low = draws.amin(0),
                          .high = draws.amax(0),
                          .start = mean + (draws.mean(0) - mean) * sd / inner.sqrt()};
  if (parts_[0].forecast->discrete()) {
    bracket.low = bracket.low - 1;
    return shift_ + scale_ * whole_quantile(mixture, level, bracket);
  }
  const Tensor least_sd = variances.amin(0).sqrt().nan_to_num(0, 0);
  const Tensor t = continuous_quantile(mixture, level, bracket, least_sd);
  return shift_ + scale_ * (points.requires_grad() ? with_implicit_gradient(mixture, t) : t);
}

std::pair<Tensor, Tensor> Predictive::interval(double level) const {
  detail::probability("gvi::Predictive::interval", "level", level);
  return {quantile((1 - level) / 2), quantile((1 + level) / 2)};
}

Tensor Predictive::pairwise(
    const std::function<Tensor(const Forecast&, const Tensor&)>& method) const {
  Tensor total = torch::zeros({}, shift_.options());
  std::vector<std::int64_t> sizes(parts_.size());
  std::ranges::transform(parts_, sizes.begin(), &Part::draws);
  for (const detail::Pairing& pairing : detail::pairings(shape_[0])) {
    const Tensor points = each([&](const Forecast& p) { return p.quantile(pairing.level); });
    for (const std::int64_t offset : pairing.offsets) {
      const std::vector<Tensor> partners = points.roll(offset, 0).split_with_sizes(sizes);
      std::size_t part = 0;
      const Tensor values = each([&](const Forecast& p) { return method(p, partners[part++]); });
      total = total + pairing.weight * values.mean(0);
    }
  }
  return total;
}

Tensor Predictive::crps(const Tensor& y) const {
  const Tensor t = unscaled(y, shape_[2]);
  const Tensor distance = each([&](const Forecast& p) { return p.distance(t); });
  const detail::Components all = components_of(parts_);
  const Tensor spread = !all.empty()            ? spread_over_draws(all)
                        : distance.size(0) == 1 ? each(&Forecast::spread)[0]
                                                : pairwise(&Forecast::distance);
  return scale_ * (distance.mean(0) - 0.5 * spread);
}

Tensor Predictive::square_integral() const {
  detail::require(shape_[2] == 1, "gvi::Predictive::square_integral", "the number of targets",
                  shape_[2], "1");
  if (parts_[0].forecast->discrete()) return probabilities().square().sum(-1);
  if (const detail::Components all = components_of(parts_); !all.empty())
    return (square_integral_over_draws(all) / scale_).squeeze(-1);
  const Tensor own = each([](const Forecast& p) { return p.log_power_integral(2); });
  const Tensor integral =
      own.size(0) == 1
          ? own[0].exp()
          : pairwise([](const Forecast& p, const Tensor& t) { return p.log_density(t).exp(); });
  return (integral / scale_).squeeze(-1);
}

Tensor Predictive::draw_probabilities() const {
  detail::require(shape_[2] == 1, "gvi::Predictive::probabilities", "the number of targets",
                  shape_[2], "1");
  std::vector<Tensor> all;
  all.reserve(parts_.size());
  for (const Part& part : parts_) all.push_back(part.forecast->probabilities().squeeze(2));
  return all.size() == 1 ? all[0] : torch::cat(all);
}

Tensor Predictive::entropy() const { return entropy_of(probabilities()); }

Tensor Predictive::mutual_information() const {
  const Tensor draws = draw_probabilities();
  return (entropy_of(draws.mean(0)) - entropy_of(draws).mean(0)).clamp_min(0);
}

}  // namespace gvi
