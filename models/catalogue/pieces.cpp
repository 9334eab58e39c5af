// The built-in pieces, by name.

#include <numbers>

#include "catalogue/catalogue.hpp"
#include "gvi/blackbox/hmc.hpp"
#include "gvi/divergence/classical.hpp"
#include "gvi/divergence/power.hpp"
#include "gvi/likelihood/continuous.hpp"
#include "gvi/likelihood/discrete.hpp"
#include "gvi/likelihood/times.hpp"
#include "gvi/loss/density.hpp"
#include "gvi/loss/residual.hpp"
#include "gvi/loss/scores.hpp"
#include "gvi/train/sample.hpp"

namespace gvi::detail {
namespace {

/// Makes a piece from as many of an entry's arguments as its constructor takes: all of them, all
/// but the parameter, the parameter alone, or none.
template <class Holder>
struct Construct {
  using Impl = Holder::ContainedType;

  Holder operator()([[maybe_unused]] double parameter) const {
    if constexpr (std::constructible_from<Impl, double>) {
      return Holder(parameter);
    } else {
      return Holder();
    }
  }
  Holder operator()([[maybe_unused]] const Likelihood& likelihood,
                    [[maybe_unused]] double parameter) const {
    if constexpr (std::constructible_from<Impl, Likelihood, double>) {
      return Holder(likelihood, parameter);
    } else if constexpr (std::constructible_from<Impl, Likelihood>) {
      return Holder(likelihood);
    } else {
      return (*this)(parameter);
    }
  }
};

NoiseOptions noise_for(const LikelihoodSetup& setup, double scale_per_sd) {
  return {.scale = setup.fixed_sd ? *setup.fixed_sd * scale_per_sd : 1,
          .learn = !setup.fixed_sd,
          .targets = setup.targets,
          .floor = setup.least_sd};
}

std::int64_t whole_parameter(const char* where, double value) {
  require(value == std::floor(value) && std::abs(value) < 1e9, where, "the parameter", value,
          "a small whole number");
  return static_cast<std::int64_t>(value);
}

TimeOptions times_for(const char* where, const LikelihoodSetup& setup) {
  require(setup.targets <= 2, where, "the number of targets", setup.targets,
          "1, or 2 for a time's bounds");
  return {.censored = setup.targets == 2};
}

auto matern(double nu) {
  return [nu](std::int64_t inputs, const KernelOptions& options, double) {
    return MaternKernel(inputs, nu, options);
  };
}

}  // namespace

Registry<LossEntry>& losses() {
  constexpr LossTraits smooth{.is_smooth = true};
  static Registry<LossEntry> registry(
      "loss",
      {
          {"nll",
           "the log loss of standard VI",
           Construct<NllLoss>(),
           {},
           {.robust = false, .is_smooth = true}},
          {"beta:B",
           "ignores outliers",
           Construct<BetaLoss>(),
           1.25,
           {.discounts = true, .is_smooth = true}},
          {"gamma:G",
           "ignores outliers, with less bias in the noise",
           Construct<GammaLoss>(),
           1.25,
           {.discounts = true, .is_smooth = true}},
          {"crps", "the continuous ranked probability score", Construct<CrpsLoss>(), {}, smooth},
          {"energy", "the CRPS over all targets together", Construct<EnergyLoss>()},
          {"brier", "the quadratic score", Construct<BrierLoss>(), {}, smooth},
          {"spherical", "the spherical score", Construct<SphericalLoss>(), {}, smooth},
          {"interval:A", "scores the central 1 - A interval", Construct<IntervalLoss>(), 0.1},
          {"hyvarinen",
           "the Hyvarinen score",
           Construct<HyvarinenLoss>(),
           {},
           {.robust = false, .is_smooth = true}},
          {"absolute", "fits the median", Construct<AbsoluteLoss>(), {}, smooth},
          {"huber:D", "squared up to D, and then absolute", Construct<HuberLoss>(), 1, smooth},
          {"quantile:T", "fits the T quantile", Construct<QuantileLoss>(), 0.5, smooth},
      });
  return registry;
}

Registry<DivergenceEntry>& divergences() {
  constexpr DivergenceTraits like_kl{.suits_weak_prior = true};
  static Registry<DivergenceEntry> registry(
      "divergence",
      {
          {"kl", "that of Bayes' rule", Construct<KlDivergence>(), {}, like_kl},
          {"renyi:A",
           "the textbook's divided by A; wider below 1",
           Construct<RenyiDivergence>(),
           {},
           like_kl},
          {"beta:B", "summed over coordinates; wider below 1", Construct<BetaDivergence>()},
          {"gamma:G", "wider below 1", Construct<GammaDivergence>(), {}, like_kl},
          {"alpha:A", "summed over coordinates; bounded below 1", Construct<AlphaDivergence>()},
          {"joint-beta:B", "for small blocks",
           [](double b) { return BetaDivergence(b, Form::joint); }},
          {"joint-alpha:A", "for small blocks",
           [](double a) { return AlphaDivergence(a, Form::joint); }},
          {"reverse-kl", "very wide", Construct<ReverseKlDivergence>()},
          {"jeffreys", "KL both ways", Construct<JeffreysDivergence>()},
          {"fisher", "very wide", Construct<FisherDivergence>()},
          {"wasserstein", "very narrow", Construct<WassersteinDivergence>()},
      });
  return registry;
}

Registry<LikelihoodEntry>& likelihoods() {
  using Setup = const LikelihoodSetup&;
  static Registry<LikelihoodEntry> registry(
      "likelihood",
      {
          {"gaussian",
           "constant noise",
           [](Setup s, double) { return GaussianLikelihood(noise_for(s, 1)); },
           {},
           {.is_smooth = true}},
          {"heteroscedastic",
           "noise that depends on the inputs",
           [](Setup s, double) { return HeteroscedasticLikelihood(s.targets); },
           {},
           {.is_smooth = true}},
          {"mixture:K",
           "K Gaussians, whose weights, means and scales depend on the inputs",
           [](Setup s, double k) {
             return MixtureLikelihood(whole_parameter("likelihood mixture", k), s.targets);
           },
           3,
           {.fits_tails = true}},
          {"student-t:DOF",
           "heavy-tailed noise",
           [](Setup s, double dof) {
             return StudentTLikelihood(dof, noise_for(s, std::sqrt(1 - 2 / dof)));
           },
           4,
           {.robust = true, .is_smooth = true}},
          {"laplace", "noise with exponential tails",
           [](Setup s, double) {
             return LaplaceLikelihood(noise_for(s, 1 / std::numbers::sqrt2));
           }},
          {"bernoulli",
           "two classes",
           [](Setup s, double) {
             require(s.classes == 2, "likelihood bernoulli", "the number of classes", s.classes,
                     "2");
             return BernoulliLikelihood();
           },
           {},
           {.outcome = Outcome::classes, .is_smooth = true}},
          {"categorical",
           "any number of classes",
           [](Setup s, double) { return CategoricalLikelihood(s.classes); },
           {},
           {.outcome = Outcome::classes, .is_smooth = true}},
          {"ordered",
           "classes that have an order, such as ratings",
           [](Setup s, double) { return OrderedLikelihood(s.classes); },
           {},
           {.outcome = Outcome::classes, .is_smooth = true}},
          {"binomial",
           "successes out of trials, as two targets",
           [](Setup s, double) {
             require(s.targets == 2, "likelihood binomial", "the number of targets", s.targets,
                     "2: the successes, and then the trials");
             return BinomialLikelihood();
           },
           {},
           {.outcome = Outcome::amounts, .fits_tails = true, .is_smooth = true}},
          {"log-normal",
           "a positive time, or as two targets its bounds",
           [](Setup s, double) {
             return LogNormalLikelihood(times_for("likelihood log-normal", s));
           },
           {},
           {.outcome = Outcome::amounts, .fits_tails = true, .is_smooth = true}},
          {"weibull",
           "the same, with a hazard that is a power of the time",
           [](Setup s, double) { return WeibullLikelihood(times_for("likelihood weibull", s)); },
           {},
           {.outcome = Outcome::amounts, .fits_tails = true, .is_smooth = true}},
          {"poisson",
           "counts",
           [](Setup s, double) { return PoissonLikelihood(s.targets); },
           {},
           {.outcome = Outcome::counts, .is_smooth = true}},
          {"negative-binomial",
           "counts that vary more than Poisson ones",
           [](Setup s, double) { return NegativeBinomialLikelihood(s.targets); },
           {},
           {.outcome = Outcome::counts, .is_smooth = true}},
      });
  return registry;
}

Registry<PriorEntry>& priors() {
  static Registry<PriorEntry> registry(
      "prior",
      {
          {"gaussian:SCALE", "centred on 0", Construct<GaussianPrior>(), 1},
          {"weak", "leaves a linear model's coefficients to the data",
           [](double) { return GaussianPrior(10); }},
          {"laplace:SCALE", "favours sparse weights", Construct<LaplacePrior>(), 1},
          {"student-t:SCALE", "tolerates a few large weights", Construct<StudentTPrior>(), 1},
          {"mixture:SCALE", "half at SCALE, and half at a tenth of it",
           [](double s) { return ScaleMixturePrior(s, s / 10); }, 1},
          {"learned:SCALE", "with a learned scale for each input column and each layer",
           [](double s) { return LearnedScalePrior(1, 1, LearnedScaleOptions{.scale = s}); }, 1},
      });
  return registry;
}

Registry<KernelEntry>& kernels() {
  static Registry<KernelEntry> registry(
      "kernel",
      {
          {"rbf", "very smooth",
           [](std::int64_t inputs, const KernelOptions& options, double) {
             return RbfKernel(inputs, options);
           }},
          {"matern12", "rough", matern(0.5)},
          {"matern32", "with one derivative", matern(1.5)},
          {"matern52", "with two derivatives", matern(2.5)},
          {"rational-quadratic", "smooth, at many scales",
           [](std::int64_t inputs, const KernelOptions& options, double) {
             return RationalQuadraticKernel(inputs, 1, options);
           }},
          {"linear", "a plane",
           [](std::int64_t inputs, const KernelOptions& options, double) {
             return LinearKernel(inputs, options);
           }},
          {"periodic:P", "repeats every P of the input's units; with 0, the data suggests P",
           [](std::int64_t inputs, const KernelOptions& options, double period) {
             return PeriodicKernel(inputs, period == 0 ? 1 : period, options);
           },
           0},
      });
  return registry;
}

Registry<FamilyEntry>& families() {
  static Registry<FamilyEntry> registry(
      "family", {
                    {"mean-field",
                     "independent Gaussians",
                     [](double) { return mean_field(); },
                     {},
                     {[](double size, double) { return 2 * size; }}},
                    {"full",
                     "a Gaussian with any covariance",
                     [](double) { return full_covariance(); },
                     {},
                     {[](double size, double) { return size * (size + 2); }}},
                    {"low-rank:R",
                     "keeps the R strongest correlations",
                     [](double r) { return low_rank(whole_parameter("family low-rank", r)); },
                     4,
                     {[](double size, double rank) { return size * (2 + std::min(rank, size)); }}},
                    {"flow:DEPTH",
                     "for curved posteriors",
                     [](double d) { return flow(whole_parameter("family flow", d)); },
                     4,
                     {[](double size, double depth) { return size * (2 + 96 * depth); }}},
                    {"unrestricted:CHAINS",
                     "any distribution, through a sampler",
                     [](double) { return mean_field(); },
                     4,
                     {[](double size, double) { return 2 * size; }, true}},
                });
  return registry;
}

Registry<AlgorithmEntry>& algorithms() {
  using Setup = const AlgorithmSetup&;
  const auto make_langevin = [](Setup s, double) {
    return langevin({.chains = s.chains,
                     .draws = s.draws,
                     .batch_size = s.fit.batch_size,
                     .learning_rate = s.fit.learning_rate,
                     .seed = s.fit.seed,
                     .epochs = s.fit.epochs});
  };
  const auto make_nuts = [](Setup s, double) {
    return nuts({.chains = s.chains,
                 .warmup = s.fit.epochs > 0 ? s.fit.epochs : NutsOptions().warmup,
                 .draws = s.draws,
                 .seed = s.fit.seed});
  };
  static Registry<AlgorithmEntry> registry(
      "algorithm",
      {
          {"stochastic",
           "fits the family by steps on minibatches",
           [](Setup s, double) { return stochastic_vi(s.fit); },
           {},
           {.samples = false}},
          {"deterministic",
           "fits a linear model exactly, by Newton's steps on every row",
           [](Setup s, double) { return deterministic(s.linear); },
           {},
           {.samples = false}},
          {"langevin", "samples by Langevin chains, which suit networks", make_langevin},
          {"nuts", "samples small models exactly; --epochs sets its warm-up", make_nuts},
      });
  return registry;
}

Found<AlgorithmEntry> algorithm_of(const Settings& settings) {
  if (settings.algorithm != "auto") return algorithms().find(settings.algorithm);
  return algorithms().find(chains_of(settings) > 0 ? "langevin" : "stochastic");
}

std::int64_t chains_of(const Settings& settings) {
  const bool is_open = settings.family == "auto";
  if (is_open && (settings.algorithm == "auto" || !algorithm_of(settings).entry.traits.samples))
    return 0;
  const auto family = families().find(is_open ? "unrestricted" : settings.family);
  if (!family.entry.traits.sampled) return 0;
  const std::int64_t chains = whole_parameter("family unrestricted", family.parameter);
  return require(chains >= 1 && chains <= 256, "family unrestricted", "the number of chains",
                 chains, "from 1 to 256");
}

}  // namespace gvi::detail
