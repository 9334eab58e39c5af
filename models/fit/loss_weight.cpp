#include "fit/loss_weight.hpp"

#include "base/round.hpp"
#include "catalogue/catalogue.hpp"
#include "choose/recipe.hpp"
#include "fit/fit.hpp"
#include "gvi/likelihood/continuous.hpp"
#include "gvi/models/names.hpp"
#include "gvi/random.hpp"

namespace gvi::detail {
namespace {

constexpr std::int64_t pilot_rows = 2000;

/// The noise's sd in scaled units, by a short fit of some rows. That ignores outliers if the loss
/// does.
double pilot_noise(const Settings& settings, const Dataset& data) {
  const bool discounts = losses().find(settings.loss).entry.traits.discounts;
  Dataset some = data.select(torch::arange(0, data.rows(), 1 + (data.rows() - 1) / pilot_rows));
  some.weights = Tensor();
  const Tensor is_wild = extent_of(some.y, Role::targets).is_wild(some.y).any(1);
  if (!discounts && 2 * is_wild.sum().item<std::int64_t>() < some.rows())
    some = some.select((~is_wild).nonzero().squeeze(1));
  const bool is_few = some.rows() < 150;
  const Settings pilot = resolve({.hidden = {is_few ? 4 : 50},
                                  .noise = settings.noise,
                                  .loss = discounts ? "gamma:1.25" : "nll",
                                  .prior = is_few ? "gaussian:0.2" : "gaussian:1",
                                  .family = "mean-field",
                                  .scaling = settings.scaling,
                                  .epochs = settings.noise ? 1 : 6000 / ((some.rows() + 31) / 32),
                                  .batch_size = 32,
                                  .seed = settings.seed,
                                  .features = usual_features(some, false, is_few)},
                                 some.encoding);
  try {
    const ModelState state = fit_members(prepare(some, pilot), pilot, {});
    const Tensor log_variance = state.members[0].likelihood->noise_log_variance();
    const double sd = std::exp(0.5 * log_variance.mean().item<double>());
    return settings.scaling == "none" ? sd : std::min(sd, 1.0);
  } catch (const NumericalError&) {  // most targets are tied
    return 1;
  }
}

/// The loss's expected second derivative in the mean, over the log loss's, under such noise.
double relative_curvature(const std::string& name, double sd, std::int64_t targets) {
  const torch::NoGradGuard no_grad;
  const RandomScope scope(0);
  const GaussianLikelihood noise(NoiseOptions{.scale = sd, .learn = false, .targets = targets});
  const Loss loss = make_loss(name, noise);
  const Tensor y = sd * normal({1 + 20'000 / targets, targets}, torch::kFloat64);
  const auto at = [&](double mean) {
    const RandomScope same_draws(1);
    const Tensor f =
        torch::full({std::max<std::int64_t>(loss->preferred_draws(), 1), y.size(0), targets},
                    mean * sd, y.options());
    return loss->per_row(f, y).mean().item<double>();
  };
  constexpr double step = 0.25;
  return (at(step) - 2 * at(0) + at(-step)) / (step * step * static_cast<double>(targets));
}

}  // namespace

double least_sound_noise(const Settings& settings, std::int64_t targets) {
  double log_sd = 0;
  for (int round = 0; round < 9; ++round) {  // bisection, from e^-8 to e^8
    const bool is_strong =
        settings.loss_weight * relative_curvature(settings.loss, std::exp(log_sd), targets) > 1;
    log_sd += (is_strong ? 4 : -4) * std::exp2(-round);
  }
  return std::exp(log_sd);
}

double weight_for_loss(const Settings& settings, const Dataset& data) {
  const bool is_gaussian = settings.likelihood == "gaussian" ||
                           (settings.loss == "crps" && settings.likelihood.starts_with("mixture"));
  if (settings.loss == "nll" || !is_gaussian || data.rows() < 2 ||
      !make_loss(settings.loss, GaussianLikelihood())->likelihood())
    return 1;
  const auto rows = static_cast<double>(data.rows());  // the fewer, the less the pilot knows
  const double weight =
      0.9 * rows / (rows + 6) /
      relative_curvature(settings.loss, pilot_noise(settings, data), data.y.size(1));
  return weight > 0 && std::isfinite(weight) ? coarsened(weight, weight) : 1;
}

}  // namespace gvi::detail
